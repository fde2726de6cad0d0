// An attention layer's tensors: its flags, its check and its dump.
#pragma once

#include <utility>

#include "../reference/attention.h"
#include "../run/dump_attributes.h"
#include "../run/lesson.h"
#include "shape_flags.h"

namespace course {

// --q and --keys. The limit is on one head's scores, since the cross-check goes head by head.
AttentionShape attentionFlags(Flags& flags, const AttentionShape& fallback);

// Q and K give scaled scores with a deviation of 4/3, so that the softmax is far from flat.
AttentionInputs randomAttention(const AttentionShape& shape);

struct AttentionTensors {
  AttentionShape shape;
  DeviceTensor q, k, v, o;
  std::optional<DeviceTensor> stats = {}, bias = {};

  AttentionInputs read() const;
};

// The reference for the inputs as they are stored now, to judge any number of kernels by.
struct AttentionJudge {
  explicit AttentionJudge(const AttentionTensors& tensors);

  // Checks and dumps O, and the statistics if there are any.
  void check(Lesson& lesson, const std::string& label) const;

  void dump(Lesson& lesson, const std::vector<DumpedOutput>& outputs) const;

  AttentionTensors tensors;
  AttentionInputs inputs;
  AttentionExpected expected;
};

}  // namespace course

#ifndef COURSE_COMPILED
#include "attention_problem-inl.h"
#endif
