// Engines and configurations made by hand, without the heuristics. Written out in lesson 03.
#pragma once

#include "heuristics.h"

namespace course {

using by_hand::configDescriptor;
using by_hand::makeEngine;

struct KnobRange {
  cudnnBackendKnobType_t type;
  int64_t least;
  int64_t most;
  int64_t step;
};

inline Knobs knobsOf(const EngineConfig& config) {
  Knobs knobs;
  for (const Descriptor& choice :
       config.descriptor.get(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES,
                             CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR, CUDNN_KNOB_TYPE_COUNTS)) {
    knobs[choice.get<cudnnBackendKnobType_t>(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE)] =
        choice.get<int64_t>(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE);
  }
  return knobs;
}

// Needs no plan.
inline int64_t workspaceOf(const EngineConfig& config) {
  return config.descriptor.get<int64_t>(CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE);
}

inline std::vector<KnobRange> knobRanges(const Descriptor& engine) {
  std::vector<KnobRange> ranges;
  for (const Descriptor& info :
       engine.get(CUDNN_ATTR_ENGINE_KNOB_INFO, CUDNN_BACKEND_KNOB_INFO_DESCRIPTOR,
                  CUDNN_KNOB_TYPE_COUNTS)) {
    ranges.push_back({info.get<cudnnBackendKnobType_t>(CUDNN_ATTR_KNOB_INFO_TYPE),
                      info.get<int64_t>(CUDNN_ATTR_KNOB_INFO_MINIMUM_VALUE),
                      info.get<int64_t>(CUDNN_ATTR_KNOB_INFO_MAXIMUM_VALUE),
                      info.get<int64_t>(CUDNN_ATTR_KNOB_INFO_STRIDE)});
  }
  return ranges;
}

// Knobs that are left out take their defaults. Throws CudnnError if the engine refuses the values,
// and NoEngine if the guard refuses the engine.
inline EngineConfig makeConfig(const Descriptor& engine, const Knobs& knobs,
                               const PlanPolicy& policy = {}) {
  return inspect(configDescriptor(engine, knobs), policy);
}

}  // namespace course
