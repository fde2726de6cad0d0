// The definitions for layers.h.
#pragma once

#include "../cudnn/attention.h"
#include "../cudnn/core/inline.h"
#include "../cudnn/matmul.h"
#include "../cudnn/norm.h"
#include "layer_checks.h"
#include "layers.h"

namespace course::gpt2 {

inline Descriptor edgeLike(int64_t uid, const DeviceTensor& c) {
  return virtualTensor(uid, CUDNN_DATA_FLOAT, c.layout());
}

// c = a·b + bias, and then the residual or GELU.
inline std::vector<Descriptor> layerOperations(Wiring& wiring, const DeviceTensor& a,
                                               const DeviceTensor& b, const DeviceTensor& c,
                                               const Epilogue& epilogue) {
  const Descriptor first = wiring.reads('a', a), second = wiring.reads('b', b);
  const Descriptor bias = wiring.reads('s', epilogue.bias.value()), output = wiring.writes('c', c);
  const Descriptor sums = edgeLike(1, c);
  Descriptor biased = epilogue.residual || epilogue.gelu ? edgeLike(2, c) : output;
  if (epilogue.beforeGelu) biased = wiring.writes('p', *epilogue.beforeGelu);

  std::vector<Descriptor> operations = {matmul(first, second, sums),
                                        pointwise(CUDNN_POINTWISE_ADD, sums, bias, biased)};
  if (epilogue.residual) {
    const Descriptor residual = wiring.reads('r', *epilogue.residual);
    operations.push_back(pointwise(CUDNN_POINTWISE_ADD, biased, residual, output));
  } else if (epilogue.gelu) {
    operations.push_back(pointwise(CUDNN_POINTWISE_GELU_APPROX_TANH_FWD, biased, output));
  }
  return operations;
}

// The same layer over the same UIDs, spelled for cuDNN 9.19's cuBLASLt engine. That takes a bias
// only in the transposed product (lesson 11), and a residual only as α·product + β·residual + bias.
inline std::vector<Descriptor> cublasLtOperations(const DeviceTensor& a, const DeviceTensor& b,
                                                  const DeviceTensor& c, const Epilogue& epilogue) {
  const DeviceTensor cT = transposedView(c);
  const Descriptor output = describeTransposed('c', c);
  Descriptor sums = edgeLike(1, cT);
  std::vector<Descriptor> operations = {
      matmul(describeTransposed('b', b), describeTransposed('a', a), sums)};
  if (epilogue.residual) {
    const Descriptor residual = describeTransposed('r', *epilogue.residual);
    const Descriptor left = edgeLike(2, cT), right = edgeLike(3, cT), joined = edgeLike(4, cT);
    operations.push_back(pointwise(CUDNN_POINTWISE_MUL, sums, scalarTensor('A', 3), left));
    operations.push_back(pointwise(CUDNN_POINTWISE_MUL, residual, scalarTensor('B', 3), right));
    operations.push_back(pointwise(CUDNN_POINTWISE_ADD, left, right, joined));
    sums = joined;
  }
  Descriptor biased = epilogue.gelu ? edgeLike(5, cT) : output;
  if (epilogue.beforeGelu) biased = describeTransposed('p', *epilogue.beforeGelu);
  const Descriptor bias = describeTransposed('s', epilogue.bias.value());
  operations.push_back(pointwise(CUDNN_POINTWISE_ADD, sums, bias, biased));
  // The engine knows only GELU_FWD, for which it computes the tanh formula: GPT-2's.
  if (epilogue.gelu) operations.push_back(pointwise(CUDNN_POINTWISE_GELU_FWD, biased, output));
  return operations;
}

// All but the operations.
inline Step productStep(const std::string& name, const DeviceTensor& a, const DeviceTensor& b,
                        const DeviceTensor& c, const Epilogue& epilogue) {
  Step step = {.name = name, .flops = productFlops(a, c)};
  step.verify = [=](const NumericalNotes& notes) {
    return verifyProduct(a, b, c, epilogue, notes);
  };
  return step;
}

COURSE_INLINE Step product(const std::string& name, const DeviceTensor& a, const DeviceTensor& b,
                           const DeviceTensor& c) {
  Step step = productStep(name, a, b, c, {});
  const Descriptor first = step.wiring.reads('a', a), second = step.wiring.reads('b', b);
  step.operations = step.forCublasLt = {matmul(first, second, step.wiring.writes('c', c))};
  return step;
}

COURSE_INLINE Step linear(const std::string& name, const DeviceTensor& x, const Parameters& layer,
                          const DeviceTensor& y, Epilogue epilogue) {
  epilogue.bias = layer.bias;
  const DeviceTensor wT = transposedView(layer.weights);
  Step step = productStep(name, x, wT, y, epilogue);
  step.operations = layerOperations(step.wiring, x, wT, y, epilogue);
  step.forCublasLt = cublasLtOperations(x, wT, y, epilogue);
  if (epilogue.residual) {
    const auto one = std::make_shared<float>(1);
    step.constants = {one};
    step.cublasLtScalars = {{'A', one.get()}, {'B', one.get()}};
  }
  return step;
}

COURSE_INLINE DeviceTensor asNormRows(const DeviceTensor& matrix) {
  return matrix.view(matrix.name(), packed({rowsOf(matrix), columnsOf(matrix), 1, 1}));
}

COURSE_INLINE Step layerNorm(const DeviceTensor& x, const Parameters& layer, const DeviceTensor& y,
                             const std::optional<NormStatistics>& statistics) {
  const auto epsilon = std::make_shared<float>(kNormEpsilon);
  Step step = {.name = "layer norm", .constants = {epsilon}};
  Wiring& wiring = step.wiring;
  NormForwardTensors tensors = {.x = wiring.reads('x', asNormRows(x)),
                                .scale = wiring.reads('g', asNormRows(layer.weights)),
                                .y = wiring.writes('y', asNormRows(y)),
                                .bias = wiring.reads('b', asNormRows(layer.bias)),
                                .epsilon = wiring.scalar('e', 4, *epsilon)};
  if (statistics) {
    tensors.mean = wiring.writes('m', statistics->mean);
    tensors.invStd = wiring.writes('i', statistics->invStd);
  }
  const auto phase = statistics ? CUDNN_NORM_FWD_TRAINING : CUDNN_NORM_FWD_INFERENCE;
  step.operations = {normForward(CUDNN_LAYER_NORM, phase, tensors)};
  step.verify = [=](const NumericalNotes&) { return verifyNorm(x, layer, y); };
  return step;
}

COURSE_INLINE AttentionShape causalShape(const Shape& model, int64_t batch, int64_t length) {
  return {.batch = batch,
          .heads = model.heads,
          .queries = length,
          .keys = length,
          .dim = model.width / model.heads,
          .causal = Causal::kTopLeft};
}

COURSE_INLINE Step attentionStep(const std::string& name, const AttentionGraph& graph,
                                 Wiring wiring) {
  wiring.scalars = graph.constants;
  const double visible = graph.shape.causal == Causal::kNone ? 1 : 0.5;
  return {.name = name,
          .wiring = std::move(wiring),
          .operations = graph.operations,
          .constants = graph.values,
          .flops = visible * graph.shape.flops()};
}

COURSE_INLINE Step causalAttention(const AttentionShape& shape, const DeviceTensor& qkv,
                                   const DeviceTensor& o,
                                   const std::optional<DeviceTensor>& stats) {
  Wiring wiring;
  const Descriptor q = wiring.reads('q', headsOf(qkv, shape.q(), kQ));
  const Descriptor kT = wiring.readsTransposed('k', headsOf(qkv, shape.kv(), kK));
  const Descriptor v = wiring.reads('v', headsOf(qkv, shape.kv(), kV));
  AttentionGraph graph{shape};
  const Descriptor s = causalMask(graph, scaledScores(graph, q, kT, {}), {});
  const Descriptor logSums =
      stats ? wiring.writes('l', *stats) : graph.edge(CUDNN_DATA_FLOAT, shape.stats());
  const Descriptor p = softmaxWithStats(graph, s, logSums, kType);
  weightedValues(graph, p, v, wiring.writes('o', headsOf(o, shape.q())), {});
  Step step = attentionStep("attention", graph, wiring);
  step.verify = [=](const NumericalNotes&) { return verifyAttention(shape, qkv, qkv, o); };
  return step;
}

}  // namespace course::gpt2
