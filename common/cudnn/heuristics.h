// Step 3 of the walk: engine configurations, best guess first. Lessons 01 and 03 explain it.
#pragma once

#include <algorithm>

#include "core/notes.h"
#include "target.h"

namespace course {

// A configuration, with what its engine says about itself.
struct EngineConfig {
  Descriptor descriptor;
  int64_t engineIndex;
  std::vector<cudnnBackendNumericalNote_t> numericalNotes;
  std::vector<cudnnBackendBehaviorNote_t> behaviorNotes;

  bool has(cudnnBackendNumericalNote_t note) const {
    return std::ranges::count(numericalNotes, note) > 0;
  }
  bool has(cudnnBackendBehaviorNote_t note) const {
    return std::ranges::count(behaviorNotes, note) > 0;
  }
};

inline EngineConfig inspect(const Descriptor& config) {
  const Descriptor engine =
      config.get(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
  return {config, engine.get<int64_t>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX),
          engine.get<cudnnBackendNumericalNote_t>(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                                  CUDNN_NUMERICAL_NOTE_TYPE_COUNT),
          engine.get<cudnnBackendBehaviorNote_t>(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE,
                                                 CUDNN_BEHAVIOR_NOTE_TYPE_COUNT)};
}

// An empty list is how cuDNN refuses a graph; lastCudnnError() or a RefusalLog may say why.
inline std::vector<EngineConfig> rankedConfigs(const Target& target, const Descriptor& graph,
                                               cudnnBackendHeurMode_t mode) {
  Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristics.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph);
  heuristics.set(CUDNN_ATTR_ENGINEHEUR_MODE, mode);
  if (target.profile()) heuristics.set(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, *target.profile());
  heuristics.finalize();

  const size_t room =
      heuristics.count(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR);
  std::vector<EngineConfig> configs;
  if (room == 0) return configs;
  for (const Descriptor& config :
       heuristics.get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, room)) {
    configs.push_back(inspect(config));
  }
  return configs;
}

// On fp32 data a tensor-core engine rounds its inputs to TF32, and TENSOR_CORE is its only sign.
// The engine that calls cuBLASLt does so with no numerical note, and before cuDNN 9.15 with no note
// at all: there, it is the matmul engine that lacks RUNTIME_COMPILATION.
inline bool keepsFp32(const EngineConfig& config) {
#if CUDNN_VERSION >= 91500
  if (config.has(CUDNN_BEHAVIOR_NOTE_CUBLASLT_DEPENDENCY)) return false;
#endif
  return !config.has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE) &&
         !config.has(CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS);
}

// Neither Winograd nor FFT.
inline bool sumsProducts(const EngineConfig& config) {
  return !usesTransform(config.numericalNotes);
}

inline bool anyEngine(const EngineConfig& /*config*/) { return true; }

}  // namespace course
