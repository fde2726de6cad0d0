// A whole Llama decoder layer in float64, with no rounding between its steps.
#pragma once

#include "../../common/reference/attention.h"

namespace course {

struct LlamaShape {
  int64_t batch, length, width, heads, kvHeads, hidden;

  int64_t tokens() const { return batch * length; }
  int64_t dim() const { return width / heads; }
  Dims turned() const { return {tokens(), heads + kvHeads, dim()}; }  // the heads of Q and K
  AttentionShape attention() const {
    return {batch, heads, length, length, dim(), kvHeads, Causal::kTopLeft};
  }
};

inline constexpr float kLlamaEpsilon = 1e-5F;
inline constexpr double kRotaryBase = 500'000;

// By which the `pair`-th pair of a head is turned, at a position in its sequence.
double rotaryAngle(int64_t position, int64_t pair, int64_t dim);

// A matrix is (1, inputs, outputs). The columns of `qkv` are the heads of Q, then of K, then of V.
struct LlamaWeights {
  Array scale1, qkv, out, scale2, gate, up, down;
};

// For x of (1, tokens, width). The sample is up to 64 tokens of the last sequence, its ends
// included.
Expected llamaReference(const LlamaShape& shape, const Array& x, const LlamaWeights& weights,
                        cudnnDataType_t type);

}  // namespace course

#ifndef COURSE_COMPILED
#include "llama-inl.h"
#endif
