// The backward pass of attention over packed sequences. Lesson 27 uses it.
#pragma once

#include "attention.h"
#include "attention_backward_stages.h"
#include "attention_score_gradients.h"

namespace course {

struct PackedBackwardTensors {
  Descriptor q, kT, vT, o, dO;  // ragged; K and V are described transposed
  Descriptor dQ, dK, dV;        // ragged
  Descriptor stats;             // padded: (B, H, Sq, 1)
  Descriptor r, accumulator;    // padded fp32 scratch: (B, H, Sq, 1) and (B, H, Sq, D)
  SequenceLengths lengths;
  Descriptor keyOffsets;
};

// sumOverQueries, for sequences that end early. The rows of this product are the keys.
inline void sumOverRealQueries(AttentionGraph& graph, cudnnDataType_t type, const Descriptor& w,
                               const Descriptor& x, const Descriptor& gradient,
                               const SequenceLengths& lengths) {
  const AttentionShape& shape = graph.shape;
  const bool grouped = shape.kvHeads < shape.heads;
  const Descriptor wT =
      virtualTensor(graph.nextUid++, type, transposed(packed(shape.scores()), 2, 3));
  const Descriptor shares =
      grouped ? graph.edge(type, {shape.batch, shape.heads, shape.keys, shape.dim}) : gradient;
  const SequenceLengths exchanged = {lengths.keys, lengths.queries};
  graph.operations.push_back(reshape(w, wT));
  graph.operations.push_back(
      paddedMatmul(wT, x, shares, exchanged, CUDNN_ATTR_OPERATION_MATMUL_GEMM_K_OVERRIDE_DESC));
  if (grouped) graph.operations.push_back(reduction(CUDNN_REDUCE_TENSOR_ADD, shares, gradient));
}

// Lesson 18's graph in its accumulating form. All five matmuls get the lengths, and so does a mask.
inline void packedBackward(AttentionGraph& graph, cudnnDataType_t type,
                           const PackedBackwardTensors& tensors) {
  const auto& [q, kT, vT, o, dO, dQ, dK, dV, stats, r, accumulator, lengths, keyOffsets] = tensors;
  rowSums(graph, dO, o, r);

  Descriptor s = paddingMask(graph, scaledScores(graph, q, kT, lengths), lengths);
  s = graph.apply(CUDNN_POINTWISE_SUB, {s, stats});
  if (graph.shape.causal != Causal::kNone) s = causalMask(graph, s, lengths);
  if (graph.shape.window > 0) s = windowMask(graph, s, lengths);
  const Descriptor p = graph.apply(CUDNN_POINTWISE_EXP, {s});
  sumOverRealQueries(graph, type, p, dO, dV, lengths);  // dV = Pᵀ·dO

  const Descriptor dP = graph.edge(CUDNN_DATA_FLOAT, graph.shape.scores());
  graph.operations.push_back(
      paddedMatmul(dO, vT, dP, lengths, CUDNN_ATTR_OPERATION_MATMUL_GEMM_N_OVERRIDE_DESC));
  Descriptor dS = graph.apply(CUDNN_POINTWISE_SUB, {dP, r});
  dS = graph.apply(CUDNN_POINTWISE_MUL, {dS, p});
  dS = graph.apply(CUDNN_POINTWISE_MUL, {dS, graph.constant(graph.shape.scale())});
  sumOverRealQueries(graph, type, dS, q, dK, lengths);  // dK = dSᵀ·Q

  Descriptor k = unfinishedTensor(graph.nextUid++, CUDNN_DATA_FLOAT, bshd(graph.shape.kv()));
  k.set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, true);
  k.set(CUDNN_ATTR_TENSOR_RAGGED_OFFSET_DESC, keyOffsets);  // a view of K is ragged too
  k.finalize();
  graph.operations.push_back(reshape(kT, k));
  weightedValues(graph, dS, k, accumulator, lengths);  // dQ = dS·K
  graph.operations.push_back(pointwise(CUDNN_POINTWISE_IDENTITY, accumulator, dQ));
}

}  // namespace course
