// The graph that cuDNN recognises as flash attention's backward pass, in its accumulating and its
// deterministic form, as a step. Lesson 18 builds the same graph from the same stages.
#pragma once

#include "attention_backward_spec.h"
#include "attention_backward_stages.h"
#include "attention_score_gradients.h"

namespace course {

// Not yet planned. The step has fp32 scratch of its own, which the target allocates.
inline Step attentionBackward(const Target& target, const AttentionShape& shape, DqSum dqSum,
                              const AttentionBackwardTensors& layer) {
  if (shape.padded()) throw NoEngine("this graph takes no sequence lengths: see packedBackward");
  const auto scratch = [&](const std::string& name, const Dims& dims) {
    return DeviceTensor(target, name, CUDNN_DATA_FLOAT, packed(dims));
  };

  Step step("attention's backward pass");
  const Descriptor q = step.reads('q', layer.q);
  const Descriptor kT = step.reads('k', layer.k.transposed());
  const Descriptor vT = step.reads('v', layer.v.transposed());
  const Descriptor o = step.reads('o', layer.o);
  const Descriptor dO = step.reads('g', layer.dO);
  const Descriptor stats = step.reads('l', layer.stats);
  const Descriptor dQ = step.writes('Q', layer.dq);
  const Descriptor dK = step.writes('K', layer.dk);
  const Descriptor dV = step.writes('V', layer.dv);
  const Descriptor r = step.writes('r', scratch("row sums", shape.stats()));
  std::optional<Descriptor> bias, accumulator;
  if (layer.bias) bias = step.reads('b', *layer.bias);
  if (dqSum == DqSum::kAccumulating)
    accumulator = step.writes('a', scratch("accumulator", shape.q()));

  AttentionGraph graph{shape};
  rowSums(graph, dO, o, r);
  const Descriptor scale = graph.constant(shape.scale());
  const Descriptor p = rebuiltProbabilities(graph, q, kT, scale, bias, stats);
  sumOverQueries(graph, layer.q.type(), p, dO, dV);  // dV = Pᵀ·dO
  const Descriptor dS = scoreGradients(graph, p, r, dO, vT, scale);
  sumOverQueries(graph, layer.q.type(), dS, q, dK);  // dK = dSᵀ·Q
  sumOverKeys(graph, dS, kT, layer.k.layout(), accumulator, dQ);
  graph.addTo(step);
  return step;
}

}  // namespace course
