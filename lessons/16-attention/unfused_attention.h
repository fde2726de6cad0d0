// Attention where no fused kernel takes it: five graphs, with three Sq × Skv matrices for each head
// in memory between them.
#pragma once

#include "../../common/cases/attention_limits.h"
#include "../../common/cases/attention_problem.h"
#include "../../common/cudnn/matmul.h"
#include "../../common/cudnn/softmax.h"
#include "../../common/run/steps.h"

namespace course {

// Throws Invalid if the scores are too many to store.
inline void requireRoomForScores(const AttentionShape& shape) {
  requireFits("--q and --keys: the unfused path's scores", shape.scores());
  requireWithinLimits("--q and --keys, unfused,", shape,
                      {.operand = 32, .score = 10, .replayedScore = 48});
}

// Packed BHSD as a batch of B·H matrices.
inline DeviceTensor headMatrices(const DeviceTensor& tensor) {
  const Dims& dims = tensor.dims();
  return tensor.reshaped({dims[0] * dims[1], dims[2], dims[3]});
}

// S = scale·Q·Kᵀ: (B·H, Sq, D) by (B·H, D, Skv), kept in fp32.
inline Step scoresStep(const AttentionTensors& layer, const DeviceTensor& scores) {
  Step step("scores");
  const Descriptor q = step.reads('q', headMatrices(layer.q));
  const Descriptor kT = step.reads('k', headMatrices(layer.k).transposed());
  const Descriptor scale = step.scalar('a', layer.shape.scale(), 3);
  const Descriptor s = step.writes('s', headMatrices(scores));
  const Descriptor products = Step::edge('t', headMatrices(scores).layout());
  step.add(matmul(q, kT, products));
  step.add(pointwise(CUDNN_POINTWISE_MUL, products, scale, s));
  return step;
}

// P = softmax(S), by lesson 09's three graphs. Each query's scores are a row of one matrix.
inline Steps probabilitySteps(Lesson& lesson, const AttentionShape& shape,
                              const DeviceTensor& scores, const DeviceTensor& probabilities) {
  const int64_t rows = elementCount(shape.stats());
  const Layout matrix = matrixLayout(rows, shape.keys), perRow = matrixLayout(rows, 1);
  const DeviceTensor x = scores.view("scores", matrix);
  const DeviceTensor exponentials = lesson.output("exponentials", CUDNN_DATA_FLOAT, matrix);
  const DeviceTensor maxima = lesson.output("maxima", CUDNN_DATA_FLOAT, perRow);
  const DeviceTensor sums = lesson.output("sums", CUDNN_DATA_FLOAT, perRow);

  Step maximum("maximum");
  maximum.add(
      reduction(CUDNN_REDUCE_TENSOR_MAX, maximum.reads('x', x), maximum.writes('m', maxima)));

  Step exponential("exponential");
  const Descriptor shifted = Step::edge('d', matrix), e = exponential.writes('e', exponentials);
  exponential.add(pointwise(CUDNN_POINTWISE_SUB, exponential.reads('x', x),
                            exponential.reads('m', maxima), shifted));
  exponential.add(pointwise(CUDNN_POINTWISE_EXP, shifted, e));
  exponential.add(reduction(CUDNN_REDUCE_TENSOR_ADD, e, exponential.writes('s', sums)));

  Step division("division");
  division.add(pointwise(CUDNN_POINTWISE_DIV, division.reads('e', exponentials),
                         division.reads('s', sums),
                         division.writes('y', probabilities.view("probabilities", matrix))));
  return {maximum, exponential, division};
}

// O = P·V: (B·H, Sq, Skv) by (B·H, Skv, D).
inline Step valuesStep(const AttentionTensors& layer, const DeviceTensor& probabilities) {
  Step step("values");
  const Descriptor p = step.reads('p', headMatrices(probabilities));
  const Descriptor v = step.reads('v', headMatrices(layer.v));
  step.add(matmul(p, v, step.writes('o', headMatrices(layer.o))));
  return step;
}

// Runs, checks and times those graphs on packed BHSD tensors.
inline std::optional<double> runUnfusedAttention(Lesson& lesson, const std::string& label,
                                                 const AttentionJudge& judge) {
  const AttentionTensors& layer = judge.tensors;
  const AttentionShape& shape = layer.shape;
  requireRoomForScores(shape);
  const DeviceTensor s = lesson.output("scores", CUDNN_DATA_FLOAT, packed(shape.scores()));
  const DeviceTensor p = lesson.output("probabilities", layer.q.type(), packed(shape.scores()));
  const Steps described = {scoresStep(layer, s), probabilitySteps(lesson, shape, s, p),
                           valuesStep(layer, p)};
  const Steps path = planned(lesson.target(), described);
  run(lesson, path);
  judge.check(lesson, label);
  return timeOf(lesson, label, path);
}

}  // namespace course
