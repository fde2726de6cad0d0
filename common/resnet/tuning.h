// Chooses a layer's plan by measuring. A Judge does the measuring, so this needs no GPU.
#pragma once

#include "../cudnn/finals.h"
#include "../cudnn/plan_policy.h"

namespace course::resnet {

inline const PlanPolicy kLayerPolicy = {.candidates = 32, .workspaceBytes = 256 << 20};

// For a plan's key. Files outlive programs: when the way of tuning changes, so must these.
inline constexpr const char* kTuned = "tuned with finals";
inline constexpr const char* kTunedThoroughly = "tuned thoroughly with finals";

struct Judge {
  Measure measure;
  std::function<bool(const Plan& plan, const Plan& trusted)> agree;
};

// A precompiled candidate costs milliseconds to try, and a compiled one up to a second.
struct LayerCandidates {
  std::vector<EngineConfig> precompiled, compiled;
};

LayerCandidates layerCandidates(const Target& target, const Descriptor& graph,
                                const PlanPolicy& policy);

// Times the precompiled candidates once each, or the compiled ones if there is no other way.
Tuning firstRound(const Target& target, const LayerCandidates& candidates, const Measure& measure);

// The best trials are timed again in turns. The tuning's first plan stays unless one of them is
// clearly faster, and agrees with it.
Plan winnerOfFinals(const Tuning& tuning, const Judge& judge);

// Searches on from a tuned plan, which is returned unless another beats it in the finals.
Plan tunedFurther(const Target& target, const Descriptor& graph, const Plan& tuned,
                  double floorMicroseconds, const Judge& judge);

}  // namespace course::resnet

#ifndef COURSE_COMPILED
#include "tuning-inl.h"
#endif
