// Step 4 of the walk: from a configuration to an execution plan. Lessons 01 and 03 explain it.
#pragma once

#include <functional>

#include "heuristics.h"

namespace course {

struct Plan {
  Descriptor descriptor;
  EngineConfig config;
  int64_t workspaceBytes;
};

// A runtime-compiled engine's configuration builds one plan only: in cuDNN 9.19, a second fails
// with COMPILATION_FAILED. So one that has been used is made again, from its engine and its knobs.
inline Descriptor unusedConfig(const Descriptor& config) {
  if (!config.used()) return config;
  const std::vector<Descriptor> knobs =
      config.get(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR,
                 CUDNN_KNOB_TYPE_COUNTS);
  Descriptor copy(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
  copy.set(CUDNN_ATTR_ENGINECFG_ENGINE,
           config.get(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1));
  if (!knobs.empty()) copy.set(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, knobs);
  copy.finalize();
  return copy;
}

// `plan` is a new plan descriptor, on which the caller may have set further attributes.
inline Plan finishPlan(const Target& target, const EngineConfig& config, Descriptor plan) {
  plan.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, unusedConfig(config.descriptor));
  if (target.profile()) {
    plan.set(CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, *target.profile());
  } else {
    plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, target.handle());
  }
  try {
    plan.finalize();
  } catch (const CudnnError& error) {
    // For a profile, a runtime-compiled kernel compiles but has no GPU to be loaded onto.
    const bool compiled = error.status == CUDNN_STATUS_EXECUTION_FAILED_CUDA_DRIVER ||
                          error.reason.find("cuLibraryLoadData") != std::string::npos;
    if (!target.profile() || !compiled) throw;
    return {plan, config, config.descriptor.get<int64_t>(CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE)};
  }
  return {plan, config, plan.get<int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE)};
}

// Throws CudnnError if the engine refuses after all: being ranked is no promise.
inline Plan buildPlan(const Target& target, const EngineConfig& config) {
  return finishPlan(target, config, Descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR));
}

using ConfigFilter = std::function<bool(const EngineConfig&)>;

// The best-ranked wanted configuration that the guard admits and that builds. By default that is
// from mode A, or else from FALLBACK. The policy's other preferences are for planUnder.
inline Plan firstPlan(const Target& target, const Descriptor& graph, const PlanPolicy& policy,
                      const ConfigFilter& wanted = anyEngine) {
  PlanGuard guard = guardFor(target, graph, policy);
  std::string reason;
  const auto refused = [&](const std::string& why) {
    if (reason.empty()) reason = why;  // mode A's first refusal is the most specific
  };
  for (const auto mode : policy.modes) {
    const std::vector<EngineConfig> configs = admittedConfigs(target, graph, mode, guard);
    if (configs.empty()) refused(lastCudnnError());
    for (const EngineConfig& config : configs) {
      if (!wanted(config)) continue;
      try {
        return buildPlan(target, config);
      } catch (const CudnnError& error) {
        refused(error.what());
      }
    }
  }
  guard.refuseIfToBlame();
  throw NoEngine(reason.empty() ? "the heuristics offer no configuration of the wanted kind"
                                : reason);
}

inline Plan firstPlan(const Target& target, const Descriptor& graph,
                      const ConfigFilter& wanted = anyEngine) {
  return firstPlan(target, graph, PlanPolicy(), wanted);
}

}  // namespace course
