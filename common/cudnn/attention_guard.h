// Refuses attention that cuDNN would crash on, get wrong, or decline without a readable reason.
// Call it before any descriptor is made. Lesson 17's --edges shows it at work.
#pragma once

#include <optional>

#include "../attention_shape.h"
#include "../status.h"

namespace course {

struct Operand {
  cudnnDataType_t type;
  Layout layout;
};

// K is (B, Hkv, Skv, D) here, like V, whichever way the graph will describe it.
struct AttentionOperands {
  Operand q, k, v, o;
  std::optional<Operand> stats = {}, bias = {};
};

inline void refuseUnless(bool held, const std::string& rule) {
  if (!held) throw NoEngine(rule);
}

// The kernels load 16 bytes at a time along the last dimension.
inline void requireVectorRows(const std::string& name, const Layout& layout) {
  refuseUnless(layout.strides[3] == 1, name + " must have stride 1 in its last dimension");
  for (size_t axis = 0; axis < 3; ++axis) {
    refuseUnless(layout.dims[axis] == 1 || layout.strides[axis] % 8 == 0,
                 "each row of " + name + " must start at a multiple of 16 bytes");
  }
}

inline void requireFusableShape(const AttentionShape& shape) {
  refuseUnless(shape.dim % 8 == 0 && shape.dim <= 256,
               "the head dimension must be a multiple of 8, and at most 256");
  refuseUnless(shape.kvHeads > 0 && shape.heads % shape.kvHeads == 0,
               "the heads of K and V must divide those of Q");
  refuseUnless(shape.keys > 1, "one key needs no attention: O is V");
  refuseUnless(shape.window == 0 || shape.causal != Causal::kNone, "a window needs a causal mask");
  refuseUnless(
      shape.queries <= shape.keys || (shape.causal != Causal::kBottomRight && shape.window == 0),
      "a window or a bottom-right mask needs at least as many keys as queries");

  // The kernel reads the lengths on the GPU, where cuDNN cannot check them.
  const auto fits = [&](const Dims& lengths, int64_t most) {
    return std::ssize(lengths) == (shape.padded() ? shape.batch : 0) &&
           std::ranges::all_of(lengths, [&](int64_t n) { return 1 <= n && n <= most; });
  };
  refuseUnless(fits(shape.queryLengths, shape.queries) && fits(shape.keyLengths, shape.keys),
               "each sequence needs two lengths, from 1 to the padded size");
}

// Throws NoEngine with the rule that is broken. `capability` is major·10 + minor.
inline void requireFusable(const AttentionShape& shape, const AttentionOperands& operands,
                           int capability) {
  const auto& [q, k, v, o, stats, bias] = operands;
  refuseUnless(capability >= 80, "fused attention needs Ampere (compute capability 8.0) or newer");
  refuseUnless(cudnnGetVersion() != 91000 && cudnnGetVersion() != 91001,
               "attention has known bugs in cuDNN 9.10.0 and 9.10.1");
  refuseUnless(q.type == CUDNN_DATA_HALF || q.type == CUDNN_DATA_BFLOAT16,
               "fused attention takes fp16 or bf16");
  requireFusableShape(shape);

  const auto requireLikeQ = [&](const std::string& name, const Operand& each, const Dims& dims) {
    refuseUnless(each.type == operands.q.type, name + " must have the type of Q");
    refuseUnless(each.layout.dims == dims, name + " must have dimensions " + toString(dims));
    requireVectorRows(name, each.layout);
  };
  requireLikeQ("Q", q, shape.q());
  requireLikeQ("K", k, shape.kv());  // packed as (B, H, D, S), it has crashed the heuristics
  requireLikeQ("V", v, shape.kv());
  requireLikeQ("O", o, shape.q());

  // The kernel writes four bytes for each row, whatever the descriptor says.
  refuseUnless(!stats || (stats->type == CUDNN_DATA_FLOAT && stats->layout.dims == shape.stats()),
               "the statistics must be fp32, one for each query");
  if (!bias) return;
  refuseUnless(bias->type != CUDNN_DATA_BOOLEAN,
               "a bias is added, so true would mean +1: convert the mask to 0 and -inf");
  refuseUnless(shape.causal != Causal::kBottomRight, "a bottom-right mask cannot take a bias");
  Dims dims = shape.scores();
  for (const size_t axis : {0, 1}) {
    if (bias->layout.dims.at(axis) == 1) dims[axis] = 1;  // shared by sequences, or by heads
  }
  requireLikeQ("the bias", *bias, dims);
}

}  // namespace course
