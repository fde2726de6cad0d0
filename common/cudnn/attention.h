// The stages of the composite graph that cuDNN recognises as flash attention. In order:
// scaledScores, maskedScores, softmaxWithStats, weightedValues.
// Written out in lesson 17.
#pragma once

#include "attention_masks.h"
#include "reduction.h"

namespace course {

// c = a·b. With padding, M ends at each sequence's last query, and the size that `keysAre` names
// (N or K) at its last key, so the kernel skips the tiles beyond.
inline Descriptor paddedMatmul(const Descriptor& a, const Descriptor& b, const Descriptor& c,
                               const Padding& padding, Descriptor::Name keysAre) {
  Descriptor math(CUDNN_BACKEND_MATMUL_DESCRIPTOR);
  math.set(CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_DATA_FLOAT);
  math.finalize();
  Descriptor operation(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_MATMUL_DESC, math);
  operation.set(CUDNN_ATTR_OPERATION_MATMUL_ADESC, a);
  operation.set(CUDNN_ATTR_OPERATION_MATMUL_BDESC, b);
  operation.set(CUDNN_ATTR_OPERATION_MATMUL_CDESC, c);
  if (padding) {
    operation.set(CUDNN_ATTR_OPERATION_MATMUL_GEMM_M_OVERRIDE_DESC, padding->queries);
    operation.set(keysAre, padding->keys);
  }
  operation.finalize();
  return operation;
}

// S = scale·Q·Kᵀ: (B, H, Sq, D) by (B, Hkv, D, Skv) gives (B, H, Sq, Skv). Hkv < H is all that
// grouped-query attention takes.
inline Descriptor scaledScores(AttentionGraph& graph, const Descriptor& q, const Descriptor& kT,
                               const Padding& padding) {
  const bool isPacked = q.settings().contains(CUDNN_ATTR_TENSOR_RAGGED_OFFSET_DESC);
  if (!isPacked && std::ranges::count(graph.shape.queryLengths, 0) > 0)
    throw NoEngine("only a packed sequence may be empty: of a padded one, O is left unwritten");
  const Descriptor products = graph.edge(CUDNN_DATA_FLOAT, graph.shape.scores());
  graph.operations.push_back(
      paddedMatmul(q, kT, products, padding, CUDNN_ATTR_OPERATION_MATMUL_GEMM_N_OVERRIDE_DESC));
  return graph.apply(CUDNN_POINTWISE_MUL, {products, graph.constant(graph.shape.scale())});
}

// P = exp(S - max) / Σ and stats = max + log Σ, along each row. The engine wants the statistics'
// branch even when `stats` is virtual, and P in the 16-bit `type` that the next matmul reads.
inline Descriptor softmaxWithStats(AttentionGraph& graph, const Descriptor& s,
                                   const Descriptor& stats, cudnnDataType_t type) {
  const auto perRow = [&] { return graph.edge(CUDNN_DATA_FLOAT, graph.shape.stats()); };
  const Descriptor top = perRow(), sum = perRow(), logSum = perRow();  // (B, H, Sq, 1)
  graph.operations.push_back(reduction(CUDNN_REDUCE_TENSOR_MAX, s, top));
  const Descriptor weights =
      graph.apply(CUDNN_POINTWISE_EXP, {graph.apply(CUDNN_POINTWISE_SUB, {s, top})});
  graph.operations.push_back(reduction(CUDNN_REDUCE_TENSOR_ADD, weights, sum));
  graph.operations.push_back(pointwise(CUDNN_POINTWISE_LOG, sum, logSum));
  graph.operations.push_back(pointwise(CUDNN_POINTWISE_ADD, top, logSum, stats));
  return graph.append(pointwiseMath(CUDNN_POINTWISE_DIV), {weights, sum}, type);
}

// O = P·V: (B, H, Sq, Skv) by (B, Hkv, Skv, D) gives (B, H, Sq, D).
inline void weightedValues(AttentionGraph& graph, const Descriptor& p, const Descriptor& v,
                           const Descriptor& o, const Padding& padding) {
  graph.operations.push_back(
      paddedMatmul(p, v, o, padding, CUDNN_ATTR_OPERATION_MATMUL_GEMM_K_OVERRIDE_DESC));
}

}  // namespace course
