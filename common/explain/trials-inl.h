// The definitions for trials.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "../cudnn/replay.h"
#include "trials.h"

namespace course {

COURSE_INLINE void tellMachine(const Gpu& gpu) {
  tell({"gpu", gpu.summary(), std::to_string(gpu.capability()), gpu.present() ? "1" : "0"});
  for (const std::string& name : missingLibraries()) tell({"missing", name});
}

COURSE_INLINE std::string whyNoTrials(const Lesson& lesson, const Job& job,
                                      const ProblemTensors& tensors) {
  const bool canRun = lesson.gpu().present() || replayIsListening();
  if (!canRun && job.depth != Depth::kDump) return "no kernel ran";
  if (!job.problem.memory.empty() && !hasBound(job.problem)) return "";
  const std::string why = whyUncheckable(job.problem, tensors);
  return why.empty() ? "" : why + ", so no kernel ran";
}

COURSE_INLINE bool Turns::begin(const Candidate& engine) {
  const std::string index = engine.index();
  if (job_.triedEngines.contains(index)) return false;
  if (outOfBudget() || (!engine.plan && !engine.refusal.empty())) return false;
  // The replay is of the graph, and the same for every engine.
  if (!onGpu_ && (anyBegun_ || !engine.plan)) return false;
  anyBegun_ = true;
  tell({"running", index});
  return true;
}

COURSE_INLINE bool Turns::outOfBudget() const {
  return job_.anyRight && (sinceReferences_.milliseconds() > job_.budgetMs ||
                           sinceStart_.milliseconds() > job_.lastStartMs);
}

}  // namespace course
