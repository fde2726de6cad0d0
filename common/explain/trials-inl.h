// The definitions for trials.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "given_memory.h"
#include "trials.h"

namespace course {

COURSE_INLINE void tellMachine(const Gpu& gpu) {
  tell({"gpu", gpu.summary(), std::to_string(gpu.capability()), gpu.present() ? "1" : "0"});
  for (const std::string& name : missingLibraries()) tell({"missing", name});
}

COURSE_INLINE std::string whyNoTrials(const Lesson& lesson, const Job& job,
                                      const ProblemTensors& tensors) {
  const bool canRun = lesson.gpu().present() || dlsym(RTLD_DEFAULT, "courseReplay");
  if (!canRun && job.depth != Depth::kDump) return "no kernel ran";
  if (!job.problem.memory.empty() && !hasBound(job.problem)) return "";
  const std::string why = whyUncheckable(job.problem, tensors);
  return why.empty() ? "" : why + ", so no kernel ran";
}

COURSE_INLINE EngineTrials::EngineTrials(Lesson& lesson, const Target& target, const Job& job,
                                         const ProblemTensors& tensors, const ProblemGraph& graph)
    : lesson_(lesson), target_(target), job_(job), graph_(graph), anyRight_(job.anyRight) {
  data_.emplace_back(lesson, job.problem, tensors, false);
  if (job.problem.isDotProduct() && job.problem.chain.empty() && job.problem.memory.empty())
    data_.emplace_back(lesson, job.problem, tensors, true);
  sinceReferences_ = Stopwatch();
}

COURSE_INLINE bool EngineTrials::begin(const Candidate& engine) {
  const std::string index = engine.index();
  if (job_.triedEngines.contains(index)) return false;
  if (outOfBudget() || (!engine.plan && !engine.refusal.empty())) return false;
  // The replay is of the graph, and the same for every engine.
  if (!lesson_.gpu().present() && (anyBegun_ || !engine.plan)) return false;
  anyBegun_ = true;
  tell({"running", index});
  return true;
}

COURSE_INLINE Step EngineTrials::bind(const Candidate& engine, const ProblemData& set) const {
  Step step("problem");
  for (const auto& [uid, memory] : set.inputs) step.reads(graph_.at(uid), memory);
  for (const auto& [uid, memory] : set.outputs) step.writes(graph_.at(uid), memory);
  for (const Scalar& scalar : graph_.scalars()) step.add(scalar);
  step.add(graph_.operations());
  step.bind(target_, engine.plan.value());
  return step;
}

COURSE_INLINE bool EngineTrials::check(const Candidate& engine) const {
  if (!job_.problem.memory.empty()) {
    for (const Step::Operand& output : data_.front().outputs)
      saveOutput(job_.problem.memory, output, engine.index());
  }
  if (!hasBound(job_.problem)) {
    tell({"state", engine.index(), "ran"});
    return false;
  }
  std::string miss;
  for (const ProblemData& set : data_) {
    const Checked found = lesson_.measureError(set.label(), set.result(), expected(engine, set));
    if (!found.judged() || found.comparison.held()) continue;
    miss = checkLine(found);
    if (!set.missIsProof(engine.config())) continue;
    tell({"state", engine.index(), "WRONG", miss});
    return false;
  }
  if (!miss.empty()) tell({"state", engine.index(), "unproven", miss});
  return miss.empty();
}

COURSE_INLINE void EngineTrials::dumpIfFirst(const Candidate& engine) {
  if (std::exchange(anyRight_, true)) return;
  for (const ProblemData& set : data_)
    set.dump(lesson_, lesson_.check(set.label(), set.result(), expected(engine, set)));
  lesson_.finish();
}

COURSE_INLINE void EngineTrials::tellRightAndTime(const Candidate& engine) const {
  if (!lesson_.hasResults()) return tell({"unchecked", "no kernel ran"});
  tell({"state", engine.index(), lesson_.gpu().present() ? "right" : "replayed"});
  if (!lesson_.gpu().present()) return;
  try {
    const Step bound = bind(engine, data_.front());  // ±1 draws less power, and runs faster
    takeGpuAlone();
    const auto launch = [&] { bound.launch(); };
    tell({"time", engine.index(), cell(medianMicroseconds(lesson_.gpu().stream(), launch, 5))});
  } catch (const std::runtime_error&) {
    lesson_.checkGuards();  // throws after a fault; an engine that cannot be captured has no time
  }
}

COURSE_INLINE Expected EngineTrials::expected(const Candidate& engine, const ProblemData& set) {
  return set.expected(engine.notesForBound());
}

COURSE_INLINE bool EngineTrials::outOfBudget() const {
  return anyRight_ && (sinceReferences_.milliseconds() > job_.budgetMs ||
                       sinceStart_.milliseconds() > job_.lastStartMs);
}

}  // namespace course
