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
  const Layout rows = matrixLayout(elementCount(shape.stats()), shape.keys);  // one for each query
  const Steps described = {
      scoresStep(layer, s),
      softmaxSteps(lesson.target(), s.view("scores", rows), p.view("probabilities", rows)),
      valuesStep(layer, p)};
  const Steps path = planned(lesson.target(), described);
  run(lesson, path);
  judge.check(lesson, label);
  return timeOf(lesson, label, path);
}

}  // namespace course
