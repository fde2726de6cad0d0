// The ranked configurations that a problem's policy permits, gathered by engine.
#pragma once

#include "../cudnn/core/notes.h"
#include "../run/engine_names.h"
#include "answer.h"
#include "problem.h"
#include "reasons.h"

namespace course {

// The last error as it was when the call failed, or else the name of the status.
std::string reasonOf(const CudnnError& error);

// One engine: its configurations, best first, and a plan once one has built.
struct Candidate {
  std::vector<EngineConfig> configs;
  std::optional<Plan> plan = {};
  std::string refusal = {};
  bool knownWrong = false;  // so it is listed, and neither built nor run

  const EngineConfig& config() const { return plan ? plan->config : configs.front(); }
  std::string index() const { return std::to_string(config().engineIndex); }
  bool compiles() const { return config().compiles(); }

  // The notes from which its tolerance follows.
  NumericalNotes notesForBound() const;

  // Whether there is a plan now. If not, `refusal` says why.
  bool build(const Target& target);
};

// Those that the guard admits, and those that it turns away for a known fault. Throws NoEngine if
// it admits none.
std::vector<Candidate> admittedEngines(const Problem& problem,
                                       const std::vector<EngineConfig>& ranked, PlanGuard& guard);

// Its row in the table of engines.
void tellEngine(const Candidate& engine);

}  // namespace course

#ifndef COURSE_COMPILED
#include "candidates-inl.h"
#endif
