// The definitions for plan_policy.h.
#pragma once

#include "agreement.h"
#include "core/inline.h"
#include "finals.h"
#include "plan_policy.h"

namespace course {

COURSE_INLINE std::string keyOf(const PlanPolicy& policy) {
  std::string key = "deterministic=" + std::to_string(int(policy.deterministic)) +
                    " tf32=" + std::to_string(int(policy.allowTf32)) + " modes=";
  for (const cudnnBackendHeurMode_t mode : policy.modes) key += "m" + std::to_string(mode);
  key += " preferred=";
  for (const Note& note : policy.preferredNotes) {
    key += note.index() == 0 ? 'n' : 'b';  // numerical or behaviour: the two enums overlap
    key += std::visit([](auto value) { return std::to_string(value); }, note);
  }
  if (policy.allowKnownFaults) key += " known-faults";
  return key + " candidates=" + std::to_string(policy.candidates) +
         " workspace=" + std::to_string(policy.workspaceBytes);
}

COURSE_INLINE Plan planUnder(
    const Target& target, const Descriptor& graph, const PlanPolicy& policy, const Measure& measure,
    const std::function<bool(const Plan& plan, const Plan& firstRanked)>& agree,
    const ConfigFilter& wanted) {
  const std::vector<EngineConfig> configs = configsUnder(target, graph, policy, wanted);
  if (configs.empty()) {
    const std::string reason = lastCudnnError();
    throw NoEngine("no configuration meets the policy (" + keyOf(policy) + ")" +
                   (reason.empty() ? "" : "; cuDNN's last error: " + reason));
  }
  const TuningLimits limits{.candidates = policy.candidates,
                            .workspaceBytes = policy.workspaceBytes};
  const Tuning tuning = autotune(target, configs, limits, measure);
  const PlanCheck isRight = [&](const Plan& plan) {
    return agree ? agree(plan, tuning.heuristic)
                 : agreeOnMadeUpInputs(target, plan, tuning.heuristic);
  };
  return holdFinals(tuning, measure, isRight).winner;
}

COURSE_INLINE Plan cappedPlan(const Target& target, const Descriptor& graph, int64_t cap) {
  int64_t overCap = 0;
  try {
    return firstPlan(target, graph, [&](const EngineConfig& config) {
      if (workspaceOf(config) > cap) overCap = workspaceOf(config);
      return workspaceOf(config) <= cap;
    });
  } catch (const NoEngine&) {
    if (overCap == 0) throw;
    throw NoEngine("a workspace of " + std::to_string(overCap) + " bytes is past the cap of " +
                   std::to_string(cap));
  }
}

}  // namespace course
