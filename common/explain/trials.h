// Engines on trial, one after the other: whether any can be tried, and whose turn it is.
#pragma once

#include "../support/stopwatch.h"
#include "candidates.h"
#include "job.h"
#include "problem_reference.h"

namespace course {

// The card, and the libraries that did not load for it.
void tellMachine(const Gpu& gpu);

// Empty if engines can be tried.
std::string whyNoTrials(const Lesson& lesson, const Job& job, const ProblemTensors& tensors);

// Make it before the references, since one of the job's budgets counts from then.
class Turns {
 public:
  Turns(Job job, bool onGpu) : job_(std::move(job)), onGpu_(onGpu) {}

  void referencesAreReady() { sinceReferences_ = Stopwatch(); }

  // False if the engine is passed over. Otherwise a crash is blamed on it from now on.
  bool begin(const Candidate& engine);

  // Notes that an engine is right. True if no other was before it, in any child.
  bool recordRight() { return !std::exchange(job_.anyRight, true); }

  // No engine is to blame for what follows.
  void end() const { tell({"running", ""}); }

 private:
  // The budget applies once an engine is known to be right.
  bool outOfBudget() const;

  Job job_;
  bool onGpu_;
  Stopwatch sinceStart_, sinceReferences_;
  bool anyBegun_ = false;
};

}  // namespace course

#ifndef COURSE_COMPILED
#include "trials-inl.h"
#endif
