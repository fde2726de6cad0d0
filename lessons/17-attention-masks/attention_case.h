// One problem for the walk, as the tour, the flags, the edge cases and the sweep all describe it.
#pragma once

#include <array>

#include "../../common/cases/attention_problem.h"

namespace course {

struct AttentionCase {
  std::string name;
  AttentionShape shape;  // with the masks
  cudnnDataType_t type;
  Array bias = {};
  cudnnDataType_t biasType = type;
  std::optional<cudnnDataType_t> statsType = CUDNN_DATA_FLOAT;  // nothing: they are not wanted
  Layout kLayout = packed(shape.kv());
  AttentionInputs (*values)(const AttentionShape&) = randomAttention;
};

// As --mask spells them, in the order of Causal.
inline constexpr std::array<const char*, 3> kCausalNames = {"none", "top-left", "bottom-right"};

inline AttentionShape withCausal(AttentionShape shape, Causal causal, int64_t window = 0) {
  shape.causal = causal;
  shape.window = window;
  return shape;
}

// The first sequence is whole, and each later one is shorter.
inline AttentionShape withPadding(AttentionShape shape) {
  for (int64_t i = 0; i < shape.batch; ++i) {
    shape.queryLengths.push_back(shape.queries - shape.queries * 5 * i / (7 * shape.batch));
    shape.keyLengths.push_back(shape.keys - shape.keys * 5 * i / (7 * shape.batch));
  }
  return shape;
}

// Shared by the sequences of the batch.
inline Array randomBias(const AttentionShape& shape) {
  return uniform({1, shape.heads, shape.queries, shape.keys}, 2, 2);
}

}  // namespace course
