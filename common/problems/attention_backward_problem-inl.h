// The definitions for attention_backward_problem.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "attention_backward_problem.h"

namespace course {

COURSE_INLINE AttentionShape backwardShapeFlags(Flags& flags) {
  const Dims q = shapeFlag(flags, "q", {2, 4, 256, 64}, "queries B,H,S,D");
  AttentionShape shape = {q[0], q[1], q[2], q[2], q[3]};
  shape.keys = flags.integer("keys", q[2], 1, kMaxElements, "length of K and V");
  shape.kvHeads = flags.integer("kv-heads", q[1] / (2 - q[1] % 2), 1, q[1], "heads of K and V");
  if (!flags.toggle("no-mask", "let every query see every key")) shape.causal = Causal::kTopLeft;
  if (shape.heads % shape.kvHeads != 0) throw Invalid("--kv-heads must divide the heads in --q");
  requireFits("--q and --keys: K", shape.kv());
  requireFits("--q and --keys: the scores", shape.scores());
  requireAffordable("--q and --keys", 2.5 * shape.flops());
  // Each operand has a gradient, and the reference keeps P and dS, with bounds, for each key head.
  const double group = double(shape.heads) / double(shape.kvHeads);
  requireWithinLimits("--q and --keys", shape,
                      {.operand = 72, .score = 32 / group, .replayedScore = 64});
  return shape;
}

COURSE_INLINE BackwardTensors backwardTensors(Lesson& lesson, const BackwardProblem& problem) {
  const AttentionBackward& spec = problem.spec;
  const auto named = [&](const char* what, const Layout& layout) {
    return lesson.output(problem.name + " " + what, spec.type, layout);
  };
  BackwardTensors layer = {
      .in = {named("q", spec.q), named("k", spec.kv), named("v", spec.kv), named("dO", spec.dO)},
      .o = lesson.output("o", spec.type, spec.q),
      .stats = lesson.output("stats", CUDNN_DATA_FLOAT, packed(spec.shape.stats())),
      .dq = lesson.output("dq", spec.type, spec.q),
      .dk = lesson.output("dk", spec.type, spec.kv),
      .dv = lesson.output("dv", spec.type, spec.kv)};
  if (spec.biased) layer.bias = lesson.output("bias", spec.type, spec.bias());
  return layer;
}

COURSE_INLINE BackwardTruth fillFromReference(Lesson& lesson, const BackwardProblem& problem,
                                              const BackwardTensors& layer) {
  const AttentionBackward& spec = problem.spec;
  const BackwardInputs& in = layer.in;
  in.fill(lesson, problem.lowLogits);
  const bool causal = spec.biased || spec.shape.causal != Causal::kNone;  // as the bias is
  BackwardTruth truth = {in.q.read(), in.k.read(), in.v.read(), in.dO.read(), causal};
  truth.expected = AttentionGradientsReference(truth.q, truth.k, truth.v, truth.dO,
                                               spec.shape.scale(), causal, spec.type)
                       .compute();
  layer.o.write(truth.expected.o);
  layer.stats.write(truth.expected.stats);
  if (layer.bias) layer.bias->write(causalBias(layer.bias->dims()));
  return truth;
}

}  // namespace course
