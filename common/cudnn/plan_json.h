// A plan as text, and back. Written out in lesson 21.
#pragma once

#include "plan.h"

namespace course {

// The graph, the engine with its knobs and, if a kernel was compiled, its machine code. Throws
// CudnnError for a plan that cuDNN cannot serialize, such as a compiled one with no GPU.
inline std::string serializePlan(const Plan& plan) {
  const Descriptor::Name name = CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION;
  const auto json = plan.descriptor.get<char>(name, plan.descriptor.count(name, CUDNN_TYPE_CHAR));
  return {json.begin(), json.end()};
}

// No graph, no heuristics and no compiler. With neither a handle nor a profile, cuDNN 9.19 crashes.
inline Plan loadPlan(const Target& target, const std::string& json, const PlanPolicy& policy = {}) {
  Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  if (target.profile()) {
    plan.set(CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, *target.profile());
  } else {
    plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, target.handle());
  }
  plan.set(CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION, json);
  plan.finalize();
  const std::vector<Descriptor> config =
      plan.get(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, 1);
  // The text has the graph, so the guard judges a loaded plan as it does a new one.
  return {plan, inspect(config.at(0), policy),
          plan.get<int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE)};
}

}  // namespace course
