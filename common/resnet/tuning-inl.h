// The definitions for tuning.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "tuning.h"

namespace course::resnet {

COURSE_INLINE LayerCandidates layerCandidates(const Target& target, const Descriptor& graph,
                                              const PlanPolicy& policy) {
  LayerCandidates candidates;
  for (const EngineConfig& config : configsUnder(target, graph, policy)) {
    if (!sumsProducts(config)) continue;  // Winograd and FFT have no derived bound
    const bool compiled = config.has(CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION);
    (compiled ? candidates.compiled : candidates.precompiled).push_back(config);
  }
  return candidates;
}

COURSE_INLINE Tuning firstRound(const Target& target, const LayerCandidates& candidates,
                                const Measure& measure) {
  const TuningLimits limits = {kLayerPolicy.candidates, 400, kLayerPolicy.workspaceBytes};
  try {
    return autotune(target, candidates.precompiled, limits, measure);
  } catch (const NoEngine&) {
    return autotune(target, candidates.compiled, limits, measure);
  }
}

COURSE_INLINE Plan winnerOfFinals(const Tuning& tuning, const Judge& judge) {
  const auto isRight = [&](const Plan& plan) { return judge.agree(plan, tuning.heuristic); };
  return holdFinals(tuning, judge.measure, isRight).winner;
}

COURSE_INLINE Plan tunedFurther(const Target& target, const Descriptor& graph, const Plan& tuned,
                                double floorMicroseconds, const Judge& judge) {
  const Measure& measure = judge.measure;
  const std::optional<double> microseconds = measure(tuned);
  if (!microseconds) return tuned;
  const int64_t cap = kLayerPolicy.workspaceBytes;

  // Every layer gets mode B's favourites, and one step along each knob.
  const LayerCandidates modeB = layerCandidates(target, graph, {.modes = {CUDNN_HEUR_MODE_B}});
  Tuning tuning = {tuned, {{tuned, *microseconds}}};
  tuning = withMoreTrials(target, tuning, modeB.precompiled, {8, 50, cap}, measure);
  tuning = withNeighbours(target, graph, tuning, {32, 100, cap}, measure);

  // One far from its floor also gets the whole ranked list, a second step and the compiler.
  if (*microseconds > 2 * floorMicroseconds) {
    const LayerCandidates all = layerCandidates(target, graph, kLayerPolicy);
    tuning = withMoreTrials(target, tuning, all.precompiled, {128, 400, cap}, measure);
    tuning = withNeighbours(target, graph, tuning, {128, 400, cap}, measure);
    tuning = withMoreTrials(target, tuning, all.compiled, {3, 800, cap}, measure);
  }
  return winnerOfFinals(tuning, judge);
}

}  // namespace course::resnet
