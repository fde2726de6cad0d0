// The problems that lesson 17 puts to cuDNN: one for each mask, and the inputs that break
// attention.
#pragma once

#include "../cases/attention_problem.h"

namespace course {

struct AttentionCase {
  std::string name;
  AttentionShape shape;
  cudnnDataType_t type;
  Array bias = {};
  cudnnDataType_t biasType = type;
  std::optional<cudnnDataType_t> statsType = CUDNN_DATA_FLOAT;  // nothing: they are not wanted
  bool lowScores = false;                                       // all near -120
  bool keysInnermost = false;                                   // K packed as (B, H, D, Skv)
  const char* refusedFor = nullptr;  // a part of the guard's reason; without one, it must run

  AttentionInputs values() const;

  // Each row is rounded up to 8 elements, so that the next one is aligned for any number of keys.
  Layout biasLayout() const;

  // In BHSD.
  AttentionTensors tensors(Lesson& lesson) const;

  DeviceTensor lengths(Lesson& lesson, const std::string& what, const Dims& each) const;
};

AttentionShape withCausal(AttentionShape shape, Causal causal, int64_t window = 0);

// The first sequence is whole, and each later one is shorter.
AttentionShape withPadding(AttentionShape shape);

AttentionShape withGroupedHeads(AttentionShape shape);

std::vector<AttentionCase> maskCases(const AttentionShape& shape, cudnnDataType_t type,
                                     int64_t window);

// A boolean mask as a bias: 0 to keep a key and -∞ to drop it. It drops every third key.
Array additiveMask(const AttentionShape& shape, std::optional<int64_t> emptyRow = {});

std::vector<AttentionCase> edgeCases(cudnnDataType_t type);

}  // namespace course

#ifndef COURSE_COMPILED
#include "attention_cases-inl.h"
#endif
