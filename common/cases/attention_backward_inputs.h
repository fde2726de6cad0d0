// The tensors of attention's backward pass, with seeded inputs and the float64 reference for them.
#pragma once

#include "../cudnn/attention_backward_spec.h"
#include "../reference/attention_gradients.h"
#include "attention_problem.h"

namespace course {

// Still full of NaN, so that a refused problem costs no reference.
inline AttentionBackwardTensors backwardTensors(Lesson& lesson, const std::string& name,
                                                const AttentionBackward& spec) {
  AttentionBackwardTensors layer = {
      .q = lesson.output(name + " q", spec.type, spec.q),
      .k = lesson.output(name + " k", spec.type, spec.kv),
      .v = lesson.output(name + " v", spec.type, spec.kv),
      .dO = lesson.output(name + " dO", spec.type, spec.dO),
      .o = lesson.output("o", spec.type, spec.q),
      .stats = lesson.output("stats", CUDNN_DATA_FLOAT, packed(spec.shape.stats())),
      .dq = lesson.output("dq", spec.type, spec.q),
      .dk = lesson.output("dk", spec.type, spec.kv),
      .dv = lesson.output("dv", spec.type, spec.kv)};
  if (spec.biased) layer.bias = lesson.output("bias", spec.type, spec.bias());
  return layer;
}

// The causal mask as numbers to add, (1, 1, Sq, Skv): how frameworks pass an arbitrary mask.
inline Array causalBias(const Dims& dims) {
  Array bias(dims);
  for (int64_t i = 0; i < bias.size(); ++i) {
    if (i % dims[3] > i / dims[3]) bias[i] = -std::numeric_limits<double>::infinity();
  }
  return bias;
}

// The inputs as they are stored, and what follows from them in float64.
struct BackwardTruth {
  Array q, k, v, dO;
  bool causal;
  AttentionGradients expected = {};
};

// Fills the inputs. O and stats come from the reference, so an error is the backward pass's own.
inline BackwardTruth fillFromReference(Lesson& lesson, const AttentionShape& shape,
                                       const AttentionBackwardTensors& layer,
                                       AttentionInputs values) {
  layer.q.write(values.q);
  layer.k.write(values.k);
  layer.v.write(values.v);
  values = {};  // the reference needs the room
  layer.dO.write(uniform(shape.q(), 2));
  if (layer.bias) layer.bias->write(causalBias(layer.bias->dims()));
  for (const DeviceTensor& input : {layer.q, layer.k, layer.v, layer.dO})
    lesson.printOnce(inputLine(input));

  const bool causal = layer.bias || shape.causal != Causal::kNone;  // as the bias is
  BackwardTruth truth = {layer.q.read(), layer.k.read(), layer.v.read(), layer.dO.read(), causal};
  truth.expected = AttentionGradientsReference(truth.q, truth.k, truth.v, truth.dO, shape.scale(),
                                               causal, layer.q.type())
                       .compute();
  layer.o.write(truth.expected.o);
  layer.stats.write(truth.expected.stats);
  return truth;
}

}  // namespace course
