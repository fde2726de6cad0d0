// The graph that cuDNN recognises as flash attention's backward pass, in its accumulating and its
// deterministic form, with fixed UIDs. Lesson 18 builds the same graph from the same stages.
#pragma once

#include "attention.h"
#include "attention_backward_spec.h"
#include "attention_backward_stages.h"
#include "attention_score_gradients.h"
#include "workspace_capped_plan.h"

namespace course {

// Into the scratch tensor 'r', which is returned.
inline Descriptor rowSums(AttentionGraph& graph, const Descriptor& dO, const Descriptor& o) {
  Descriptor r = tensor('r', CUDNN_DATA_FLOAT, packed(graph.shape.stats()));
  rowSums(graph, dO, o, r);
  return r;
}

// From the statistics 'l' and, if biased, the bias 'b'.
inline Descriptor rebuiltProbabilities(AttentionGraph& graph, const AttentionBackward& spec,
                                       const Descriptor& q, const Descriptor& kT,
                                       const Descriptor& scale) {
  const auto bias = spec.biased ? std::optional(tensor('b', spec.type, spec.bias())) : std::nullopt;
  return rebuiltProbabilities(graph, q, kT, scale, bias,
                              tensor('l', CUDNN_DATA_FLOAT, packed(spec.shape.stats())));
}

// If accumulating, through the scratch tensor 'a'.
inline void sumOverKeys(AttentionGraph& graph, const AttentionBackward& spec, const Descriptor& dS,
                        const Descriptor& kT, const Descriptor& dQ) {
  if (spec.dqSum == DqSum::kDirect) return sumOverKeys(graph, dS, kT, spec.kv, std::nullopt, dQ);
  sumOverKeys(graph, dS, kT, spec.kv, tensor('a', CUDNN_DATA_FLOAT, packed(spec.shape.q())), dQ);
}

// Bind the inputs q, k, v, o, g (dO), l (stats) and, if biased, b; the outputs Q, K and V; the fp32
// scratch r and, if accumulating, a; and the graph's constants.
inline AttentionGraph attentionBackward(const AttentionBackward& spec) {
  const auto& [shape, type, dqSum, biased, qLayout, kv, dOLayout] = spec;
  if (shape.padded()) throw NoEngine("this graph takes no sequence lengths: see packedBackward");

  const Descriptor q = tensor('q', type, qLayout), dO = tensor('g', type, dOLayout);
  const Descriptor kT = tensor('k', type, transposed(kv, 2, 3));  // both are read transposed
  const Descriptor vT = tensor('v', type, transposed(kv, 2, 3));
  AttentionGraph graph{shape};
  const Descriptor r = rowSums(graph, dO, tensor('o', type, qLayout));
  const Descriptor scale = graph.constant(shape.scale());
  const Descriptor p = rebuiltProbabilities(graph, spec, q, kT, scale);
  sumOverQueries(graph, type, p, dO, tensor('V', type, kv));  // dV = Pᵀ·dO
  const Descriptor dS = scoreGradients(graph, p, r, dO, vT, scale);
  sumOverQueries(graph, type, dS, q, tensor('K', type, kv));  // dK = dSᵀ·Q
  sumOverKeys(graph, spec, dS, kT, tensor('Q', type, qLayout));
  return graph;
}

}  // namespace course
