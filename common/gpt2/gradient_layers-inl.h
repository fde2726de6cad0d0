// The definitions for gradient_layers.h.
#pragma once

#include "../cudnn/attention_backward_stages.h"
#include "../cudnn/attention_score_gradients.h"
#include "../cudnn/core/inline.h"
#include "../cudnn/matmul.h"
#include "../cudnn/norm.h"
#include "../cudnn/pointwise_parameters.h"
#include "gradient_layers.h"

namespace course::gpt2 {

COURSE_INLINE Step normGradient(const DeviceTensor& dy, const DeviceTensor& x,
                                const NormStatistics& statistics, const Parameters& layer,
                                const Parameters& gradients, const DeviceTensor& dx) {
  Step step = {.name = "layer norm's gradient"};
  Wiring& wiring = step.wiring;
  step.operations = {
      normBackward(CUDNN_LAYER_NORM, {.x = wiring.reads('x', asNormRows(x)),
                                      .dy = wiring.reads('y', asNormRows(dy)),
                                      .scale = wiring.reads('g', asNormRows(layer.weights)),
                                      .mean = wiring.reads('m', statistics.mean),
                                      .invStd = wiring.reads('i', statistics.invStd),
                                      .dx = wiring.writes('X', asNormRows(dx)),
                                      .dscale = wiring.writes('G', asNormRows(gradients.weights)),
                                      .dbias = wiring.writes('B', asNormRows(gradients.bias))})};
  return step;
}

COURSE_INLINE Step productAndGeluGradient(const DeviceTensor& dy, const DeviceTensor& w,
                                          const DeviceTensor& x, const DeviceTensor& dx) {
  Step step = {.name = "down: data gradient and GELU's", .flops = productFlops(dy, dx)};
  Wiring& wiring = step.wiring;
  const Descriptor a = wiring.reads('a', dy), b = wiring.reads('b', w);
  const Descriptor input = wiring.reads('x', x), output = wiring.writes('c', dx);
  const Descriptor sums = virtualTensor('s', CUDNN_DATA_FLOAT, dx.layout());
  step.operations = {
      matmul(a, b, sums),
      activationBackward({.mode = CUDNN_POINTWISE_GELU_APPROX_TANH_BWD}, input, sums, output)};

  // As in the forward pass: the transposed product, and GELU by the name of the other formula.
  const Descriptor sumsT = virtualTensor('s', CUDNN_DATA_FLOAT, transposedView(dx).layout());
  step.forCublasLt = {
      matmul(describeTransposed('b', w), describeTransposed('a', dy), sumsT),
      activationBackward({.mode = CUDNN_POINTWISE_GELU_BWD}, describeTransposed('x', x), sumsT,
                         describeTransposed('c', dx))};
  return step;
}

COURSE_INLINE Step geluGradient(const DeviceTensor& dy, const DeviceTensor& x,
                                const DeviceTensor& dx) {
  Step step = {.name = "GELU's gradient"};
  const Descriptor input = step.wiring.reads('x', x), gradient = step.wiring.reads('y', dy);
  step.operations = {activationBackward({.mode = CUDNN_POINTWISE_GELU_APPROX_TANH_BWD}, input,
                                        gradient, step.wiring.writes('X', dx))};
  return step;
}

COURSE_INLINE Step attentionGradient(const AttentionShape& shape, const DeviceTensor& dO,
                                     const DeviceTensor& qkv, const DeviceTensor& o,
                                     const DeviceTensor& stats, const AttentionScratch& scratch,
                                     const DeviceTensor& dQkv) {
  const Dims dims = shape.q();
  const DeviceTensor k = headsOf(qkv, dims, kK);
  Wiring wiring;
  const Descriptor q = wiring.reads('q', headsOf(qkv, dims, kQ));
  const Descriptor kT = wiring.readsTransposed('k', k);
  const Descriptor vT = wiring.readsTransposed('v', headsOf(qkv, dims, kV));
  const Descriptor g = wiring.reads('g', headsOf(dO, dims));
  const Descriptor dQ = wiring.writes('Q', headsOf(dQkv, dims, kQ));
  const Descriptor dK = wiring.writes('K', headsOf(dQkv, dims, kK));
  const Descriptor dV = wiring.writes('V', headsOf(dQkv, dims, kV));

  // The scratch is listed with the inputs, since what it holds afterwards is no result.
  const Descriptor r = wiring.reads('r', scratch.rowSums);
  std::optional<Descriptor> accumulator;
  if (scratch.accumulator) accumulator = wiring.reads('a', *scratch.accumulator);

  AttentionGraph graph{shape};
  rowSums(graph, g, wiring.reads('o', headsOf(o, dims)), r);
  const Descriptor scale = graph.constant(shape.scale());
  const Descriptor p = rebuiltProbabilities(graph, q, kT, scale, {}, wiring.reads('l', stats));
  sumOverQueries(graph, kType, p, g, dV);
  const Descriptor dS = scoreGradients(graph, p, r, g, vT, scale);
  sumOverQueries(graph, kType, dS, q, dK);
  sumOverKeys(graph, dS, kT, k.layout(), accumulator, dQ);
  Step step = attentionStep("attention's gradient", graph, wiring);
  step.flops *= 2.5;  // five matmuls to the forward pass's two
  return step;
}

}  // namespace course::gpt2
