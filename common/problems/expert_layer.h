// One matmul of a mixture of experts: its flags, a router's choices, its memory and its reference.
#pragma once

#include "../cases/shape_flags.h"
#include "../reference/grouped_matmul.h"
#include "../run/bound_plan.h"

namespace course {

struct ExpertOptions {
  MatmulShape shape;  // M counts tokens
  int64_t experts, topK;
  bool tune;
};

ExpertOptions expertFlags(Flags& flags);

// For each token, its `topK` different experts. Low numbers are chosen more often. Where there are
// experts to spare, no token chooses expert 1, and only the first chooses the last.
std::vector<Dims> unevenChoices(const ExpertOptions& options);

struct SortedRows {
  Dims tokens;     // for each row
  Dims firstRows;  // for each expert
};

// All that any of the plans says of its arithmetic.
NumericalNotes notesOf(const std::vector<BoundPlan>& plans);

// In bf16.
class ExpertLayer {
 public:
  ExpertLayer(Lesson& lesson, const ExpertOptions& options, const std::vector<Dims>& choices,
              const SortedRows& sorted);

  // From the choices alone, so that a mistake in `sorted` shows.
  Expected expected(const NumericalNotes& notes) const;

  void dump(Lesson& lesson, const Checked& checked) const;

  MatmulShape shape;  // M counts rows: tokens times topK
  SortedRows sorted;
  DeviceTensor tokens, sortedTokens;
  DeviceTensor weights;  // (E, K, N), each matrix column-major, as PyTorch keeps a linear layer's
  DeviceTensor firstRows;
  DeviceTensor tokenIndex;  // int64 (1, R, 1)
  DeviceTensor output;

 private:
  Array choices_;  // (tokens, topK)
  DotProducts sums_;
};

}  // namespace course

#ifndef COURSE_COMPILED
#include "expert_layer-inl.h"
#endif
