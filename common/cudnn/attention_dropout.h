// Dropout in attention's composite graphs, forward and backward. Written out in lesson 28.
#pragma once

#include "attention_graph.h"
#include "descriptor.h"
#include "reduction.h"

namespace course {

// Each element of `mask` is 1 with probability `keep`, and otherwise 0. It follows from the seed,
// the offset and the element's place alone. Both are int64, (1, 1, 1, 1).
inline Descriptor randomMask(double keep, const Descriptor& seed, const Descriptor& offset,
                             const Descriptor& mask) {
  Descriptor math(CUDNN_BACKEND_RNG_DESCRIPTOR);
  math.set(CUDNN_ATTR_RNG_DISTRIBUTION, CUDNN_RNG_DISTRIBUTION_BERNOULLI);
  math.set(CUDNN_ATTR_RNG_BERNOULLI_DIST_PROBABILITY, keep);  // of a 1: not the rate of dropout
  math.finalize();

  Descriptor operation(CUDNN_BACKEND_OPERATION_RNG_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_RNG_DESC, math);
  operation.set(CUDNN_ATTR_OPERATION_RNG_SEED, seed);
  operation.set(CUDNN_ATTR_OPERATION_RNG_OFFSET_DESC, offset);
  operation.set(CUDNN_ATTR_OPERATION_RNG_YDESC, mask);
  operation.finalize();
  return operation;
}

// P·mask / keep, in `type`. The survivors grow, so that O keeps its expected value.
inline Descriptor dropped(AttentionGraph& graph, const Descriptor& p, const Descriptor& mask,
                          double keep, cudnnDataType_t type) {
  const Descriptor survivors = graph.apply(CUDNN_POINTWISE_MUL, {p, mask});
  const Descriptor growth = graph.constant(float(1 / keep));
  return graph.append(pointwiseMath(CUDNN_POINTWISE_MUL), {survivors, growth}, type);
}

// r = keep·Σ dO·O. The factor lets dS take 1 / keep out of its bracket.
inline void keptRowSums(AttentionGraph& graph, const Descriptor& dO, const Descriptor& o,
                        double keep, const Descriptor& r) {
  const Descriptor products = graph.edge(CUDNN_DATA_FLOAT, graph.shape.q());
  const Descriptor sums = graph.edge(CUDNN_DATA_FLOAT, graph.shape.stats());
  graph.operations.push_back(pointwise(CUDNN_POINTWISE_MUL, dO, o, products));
  graph.operations.push_back(reduction(CUDNN_REDUCE_TENSOR_ADD, products, sums));
  graph.operations.push_back(pointwise(CUDNN_POINTWISE_MUL, sums, graph.constant(float(keep)), r));
}

// dS = scale·P·(dP·mask - r) / keep, where dP = dO·Vᵀ and P is the softmax before dropout.
inline Descriptor droppedScoreGradients(AttentionGraph& graph, const Descriptor& p,
                                        const Descriptor& dP, const Descriptor& mask,
                                        const Descriptor& r, double keep, const Descriptor& scale) {
  Descriptor dS = graph.apply(CUDNN_POINTWISE_MUL, {dP, mask});
  dS = graph.apply(CUDNN_POINTWISE_SUB, {dS, r});
  dS = graph.apply(CUDNN_POINTWISE_MUL, {dS, p});
  dS = graph.apply(CUDNN_POINTWISE_MUL, {dS, graph.constant(float(1 / keep))});
  return graph.apply(CUDNN_POINTWISE_MUL, {dS, scale});
}

}  // namespace course
