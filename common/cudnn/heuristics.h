// Step 3 of the walk: engine configurations, best guess first. Lessons 01 and 03 explain it.
#pragma once

#include "engine.h"

namespace course {

inline PlanGuard guardFor(const Target& target, const Descriptor& graph, const PlanPolicy& policy) {
  return {formOf(graph), platformFor(target.profile()), policy};
}

// An empty list is how cuDNN refuses a graph; lastCudnnError() or a RefusalLog may say why.
inline std::vector<Descriptor> heuristicsResults(const Target& target, const Descriptor& graph,
                                                 cudnnBackendHeurMode_t mode) {
  Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristics.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph);
  heuristics.set(CUDNN_ATTR_ENGINEHEUR_MODE, mode);
  if (target.profile()) heuristics.set(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, *target.profile());
  heuristics.finalize();

  const size_t room =
      heuristics.count(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_TYPE_BACKEND_DESCRIPTOR);
  if (room == 0) return {};
  return heuristics.get(CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, room);
}

// The one configuration that the guard may want and the heuristics do not rank, if cuDNN takes it.
inline std::vector<Descriptor> pinnedConfigs(const Target& target, const Descriptor& graph,
                                             const PlanGuard& guard) {
  const std::optional<PinnedEngine> pinned = guard.onlyDeterministicEngine();
  if (!pinned) return {};
  try {
    const Descriptor engine = by_hand::makeEngine(target, graph, pinned->index);
    return {by_hand::configDescriptor(engine, pinned->knobs)};
  } catch (const CudnnError&) {
    return {};  // a deterministic policy then finds no engine
  }
}

// Those that the guard admits.
inline std::vector<EngineConfig> admittedConfigs(const Target& target, const Descriptor& graph,
                                                 cudnnBackendHeurMode_t mode, PlanGuard& guard) {
  const std::vector<Descriptor> pinned = pinnedConfigs(target, graph, guard);
  std::vector<Descriptor> offered = heuristicsResults(target, graph, mode);
  offered.insert(offered.end(), pinned.begin(), pinned.end());
  std::vector<EngineConfig> configs;
  for (const Descriptor& config : offered) {
    if (auto admitted = guard.admit(config)) configs.push_back(std::move(*admitted));
  }
  return configs;
}

// One mode's list, less what the policy and the table of faults rule out.
inline std::vector<EngineConfig> rankedConfigs(const Target& target, const Descriptor& graph,
                                               cudnnBackendHeurMode_t mode,
                                               const PlanPolicy& policy = {}) {
  PlanGuard guard = guardFor(target, graph, policy);
  return admittedConfigs(target, graph, mode, guard);
}

// Neither Winograd nor FFT.
inline bool sumsProducts(const EngineConfig& config) {
  return !usesTransform(config.numericalNotes);
}

// A matmul engine either compiles a kernel or calls cuBLASLt. The note CUBLASLT_DEPENDENCY says so
// outright, but only since cuDNN 9.15.
inline bool isCublasLt(const EngineConfig& config) { return !config.compiles(); }

inline bool anyEngine(const EngineConfig& /*config*/) { return true; }

}  // namespace course
