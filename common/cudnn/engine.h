// The descriptors of an engine and of its configuration, by index and knobs. Written out in lesson
// 03.
#pragma once

#include "guard/guard.h"
#include "target.h"

namespace course::by_hand {

// Throws CudnnError for a refusal, whose reason a RefusalLog can catch.
inline Descriptor makeEngine(const Target& target, const Descriptor& graph, int64_t index) {
  Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  engine.set(CUDNN_ATTR_ENGINE_OPERATION_GRAPH, graph);
  engine.set(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, index);
  if (target.profile()) engine.set(CUDNN_ATTR_ENGINE_DEVICEPROP, *target.profile());
  engine.finalize();
  return engine;
}

// No plan is built from it until the guard has seen it, as in makeConfig.
inline Descriptor configDescriptor(const Descriptor& engine, const Knobs& knobs) {
  std::vector<Descriptor> choices;
  for (const auto& [type, value] : knobs) {
    Descriptor& choice = choices.emplace_back(CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR);
    choice.set(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, type);
    choice.set(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, value);
    choice.finalize();
  }
  Descriptor config(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
  config.set(CUDNN_ATTR_ENGINECFG_ENGINE, engine);
  if (!choices.empty()) config.set(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, choices);
  config.finalize();
  return config;
}

}  // namespace course::by_hand
