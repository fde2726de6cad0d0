// Engines on trial, one after the other: whose turn it is, whether it is right, and how fast.
#pragma once

#include "../support/stopwatch.h"
#include "../support/table.h"
#include "candidates.h"
#include "job.h"
#include "problem_graph.h"
#include "problem_reference.h"

namespace course {

// The card, and the libraries that did not load for it.
void tellMachine(const Gpu& gpu);

// Empty if engines can be tried.
std::string whyNoTrials(const Lesson& lesson, const Job& job, const ProblemTensors& tensors);

// The arguments of its constructor must outlive it.
class EngineTrials {
 public:
  EngineTrials(Lesson& lesson, const Target& target, const Job& job, const ProblemTensors& tensors,
               const ProblemGraph& graph);

  // Random inputs, then ±1 where that is exact. Each set has outputs of its own.
  const std::vector<ProblemData>& data() const { return data_; }

  // False if the engine is passed over. Otherwise a crash is blamed on it from now on.
  bool begin(const Candidate& engine);

  // Allocates the plan's workspace, and builds its variant pack.
  Step bind(const Candidate& engine, const ProblemData& set) const;

  // Whether the results of every set are within their bounds. If not, it tells how they missed.
  // Results on the reader's own tensors are saved, and may have no bound.
  bool check(const Candidate& engine) const;

  // Publishes the dump at once, since a later engine may end the process.
  void dumpIfFirst(const Candidate& engine);

  void tellRightAndTime(const Candidate& engine) const;

  // No engine is to blame for what follows.
  void end() const { tell({"running", ""}); }

 private:
  static Expected expected(const Candidate& engine, const ProblemData& set);

  // The budget applies once an engine is known to be right.
  bool outOfBudget() const;

  Lesson& lesson_;
  const Target& target_;
  const Job& job_;
  const ProblemGraph& graph_;
  std::vector<ProblemData> data_;
  Stopwatch sinceStart_, sinceReferences_;
  bool anyBegun_ = false;
  bool anyRight_;
};

}  // namespace course

#ifndef COURSE_COMPILED
#include "trials-inl.h"
#endif
