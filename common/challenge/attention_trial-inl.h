// The definitions for attention_trial.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "attention_trial.h"

namespace course {

COURSE_INLINE AttentionTrial::AttentionTrial(ChallengeTrial& trial, const AttentionShape& shape)
    : trial_(trial),
      graph_{shape},
      q_(trial.input('q', kType, packed(shape.q()), 2)),
      k_(trial.input('k', kType, packed(shape.kv()), 2)),
      v_(trial.input('v', kType, packed(shape.kv()))),
      o_(trial.output('o', kType, packed(shape.q()))),
      scores_(startGraph()) {}

COURSE_INLINE Descriptor AttentionTrial::startGraph() {
  trial_.lesson().needs(kAmpere, "fused attention needs Ampere");
  const Descriptor kT = tensor(k_.uid, kType, transposed(k_.layout, 2, 3));
  return scaledScores(graph_, describe(q_), kT, {});
}

COURSE_INLINE void AttentionTrial::run(const Descriptor& changedScores) {
  const Descriptor stats = graph_.edge(CUDNN_DATA_FLOAT, graph_.shape.stats());
  const Descriptor p = softmaxWithStats(graph_, changedScores, stats, kType);
  weightedValues(graph_, p, describe(v_), describe(o_), {});
  trial_.run(graph_.operations, graph_.constants);
}

COURSE_INLINE void AttentionTrial::check(const Array& bias, const std::string& operation) {
  const AttentionInputs inputs = {trial_.values(q_), trial_.values(k_), trial_.values(v_), bias};
  trial_.check(attentionReference(graph_.shape, inputs, kType).o, operation,
               {{"scale", graph_.shape.scale()}});
}

}  // namespace course
