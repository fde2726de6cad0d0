// The definitions for attention_problem.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "attention_problem.h"

namespace course {

COURSE_INLINE AttentionShape attentionFlags(Flags& flags, const AttentionShape& fallback) {
  const Dims q = shapeFlag(flags, "q", fallback.q(), "queries B,H,S,D");
  const int64_t keys = flags.integer("keys", flags.has("q") ? q[2] : fallback.keys, 1, kMaxElements,
                                     "length of K and V; S if only --q is given");
  AttentionShape shape = {q[0], q[1], q[2], keys, q[3]};
  requireFits("--q and --keys: K", shape.kv());
  requireFits("--q and --keys: one head's scores", {shape.queries, shape.keys});
  if (shape.flops() > 0x1p40) {
    throw Invalid(
        formatted("--q and --keys ask for %.3g FLOP, past the limit of 2^40", shape.flops()));
  }
  return shape;
}

COURSE_INLINE AttentionInputs randomAttention(const AttentionShape& shape) {
  return {uniform(shape.q(), kInputSeed, 2), uniform(shape.kv(), kWeightSeed, 2),
          uniform(shape.kv(), 1)};
}

COURSE_INLINE AttentionInputs AttentionTensors::read() const {
  return {q.read(), k.read(), v.read(), bias ? bias->read() : Array()};
}

COURSE_INLINE AttentionJudge::AttentionJudge(const AttentionTensors& tensors)
    : tensors(tensors),
      inputs(tensors.read()),
      expected(attentionReference(tensors.shape, inputs, tensors.q.type())) {}

COURSE_INLINE void AttentionJudge::check(Lesson& lesson, const std::string& label) const {
  const Checked o = lesson.check(label, tensors.o, expected.o);
  if (!tensors.stats) return dump(lesson, {{"o", o}});
  const Checked stats = lesson.check(label + ", statistics", *tensors.stats, expected.stats);
  dump(lesson, {{"o", o}, {"stats", stats}});
}

COURSE_INLINE void AttentionJudge::dump(Lesson& lesson,
                                        const std::vector<DumpedOutput>& outputs) const {
  Attributes attributes = attributesOf(tensors.shape);
  attributes.emplace_back("with_stats", tensors.stats.has_value());
  lesson.dump("attention", attributes, dumpedInputs(inputs), outputs);
}

}  // namespace course
