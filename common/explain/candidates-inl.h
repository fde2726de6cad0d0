// The definitions for candidates.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "candidates.h"

namespace course {

COURSE_INLINE std::string reasonOf(const CudnnError& error) {
  return error.reason.empty() ? cudnnGetErrorString(error.status) : error.reason;
}

COURSE_INLINE bool Candidate::build(const Target& target) {
  for (size_t i = 0; !plan && !knownWrong && i < configs.size(); ++i) {
    try {
      plan = buildPlan(target, configs[i]);
    } catch (const CudnnError& error) {
      refusal = reasonOf(error);
    }
  }
  return plan.has_value();
}

COURSE_INLINE NumericalNotes Candidate::notesForBound() const {
  NumericalNotes notes = config().numericalNotes;
  if (config().roundsToTf32) notes.push_back(CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
  return notes;
}

// As ranked, with each engine where its first configuration stands.
inline std::vector<Candidate> byEngine(const std::vector<EngineConfig>& configs) {
  std::vector<Candidate> engines;
  for (const EngineConfig& config : configs) {
    auto same = std::ranges::find(engines, std::to_string(config.engineIndex), &Candidate::index);
    if (same == engines.end()) same = engines.emplace(same);
    same->configs.push_back(config);
  }
  return engines;
}

COURSE_INLINE std::vector<Candidate> admittedEngines(const Problem& problem,
                                                     const std::vector<EngineConfig>& ranked,
                                                     PlanGuard& guard) {
  PlanPolicy butForFaults = problem.policy;
  butForFaults.allowKnownFaults = true;
  std::vector<EngineConfig> admitted, faulty;
  for (const EngineConfig& config : ranked) {
    if (guard.admit(config)) {
      admitted.push_back(config);
    } else if (permits(butForFaults, config) &&
               workspaceOf(config) <= problem.policy.workspaceBytes) {
      faulty.push_back(config);
    }
  }
  std::vector<Candidate> wrong = byEngine(faulty);
  for (Candidate& engine : wrong) {
    engine.knownWrong = true;
    engine.refusal = engine.config().fault->refusal();
    if (admitted.empty()) tellEngine(engine);
  }
  if (admitted.empty()) guard.refuseIfToBlame();
  if (!problem.asksForTf32 && std::ranges::all_of(admitted, &EngineConfig::roundsToTf32)) {
    tell({"warning",
          "only TF32 can run this. The library refuses it unless its policy has allowTf32, and so "
          "does an emitted program unless --tf32 is given"});
  }

  admitted = orderedForCap(admitted, problem.policy.workspaceBytes);
  const int64_t cap = std::max(problem.policy.workspaceBytes, workspaceOf(admitted.front()));
  std::erase_if(admitted, [&](const EngineConfig& config) { return workspaceOf(config) > cap; });
  std::vector<Candidate> engines = byEngine(admitted);
  engines.insert(engines.end(), wrong.begin(), wrong.end());
  return engines;
}

COURSE_INLINE void tellEngine(const Candidate& engine) {
  const EngineConfig& config = engine.config();
  std::string notes = namesOf(config.numericalNotes);
  if (engine.compiles()) notes = (notes == "-" ? "" : notes) + " RUNTIME_COMPILATION";
  tell({"engine", engine.index(), std::to_string(engine.configs.size()),
        std::to_string(engine.plan ? engine.plan->workspaceBytes : workspaceOf(config)),
        config.roundsToTf32 ? "1" : "0", notes});
  if (engine.plan) {
    tell({"state", engine.index(), "planned"});
  } else if (engine.knownWrong) {
    tell({"state", engine.index(), "known wrong", engine.refusal});
  } else if (!engine.refusal.empty()) {
    tell({"state", engine.index(), "refused", tidied(engine.refusal)});
  }
}

}  // namespace course
