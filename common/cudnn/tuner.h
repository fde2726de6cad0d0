// From a described step to one that can be launched, with the first plan or the fastest. Lesson 06
// walks through the tuning.
#pragma once

#include "finals.h"
#include "step.h"
#include "timing.h"

namespace course {

// Microseconds for one launch, or nothing if there is no telling.
using Timer = std::function<std::optional<double>(const Target&, const Launch&)>;

// On a GPU, the median of that many samples.
Timer medianTimer(int samples);

// Tries plans for one step. They read the live inputs, since zeros would run faster than real data,
// and write to scratch: the live outputs may hold something that the program needs.
class Tuner {
 public:
  Tuner(const Target& target, const Step& step, Timer timer = medianTimer(5));

  // A Measure.
  std::optional<double> operator()(const Plan& plan) const;

  // Whether two plans give the same outputs, rounding aside. It needs no reference.
  bool agree(const Plan& plan, const Plan& trusted) const;

  // holdFinals, in which a winner must agree with the first-ranked plan.
  Finals finals(const Tuning& tuning) const;

 private:
  Step boundTo(const Plan& plan) const;
  std::vector<Array> resultsOf(const Plan& plan) const;

  Target target_;
  Step step_;
  Timer timer_;

  // Allocated by the first trial, so that a lack of memory costs the tuning and not the plan.
  mutable std::optional<Step> onScratch_;
  mutable SharedWorkspace workspace_;  // so that a trial seldom waits for an allocation
};

struct Planning {
  PlanPolicy policy = {};
  ConfigFilter wanted = anyEngine;

  // Compiling a kernel takes up to a second, so such engines wait until no other takes the graph.
  bool precompiledFirst = false;

  // The rest is for tuning, which times up to policy.candidates plans in each round.
  bool tune = false;
  bool searchKnobs = true;      // a second round, one knob away from the best
  int64_t milliseconds = 2000;  // for each round
  Timer timer = medianTimer(5);
};

struct Choice {
  Plan winner;
  std::optional<Plan> firstRanked = {};  // if it was tuned
};

// Steps 3 and 4 of the walk. Nothing is written to the step's tensors.
Choice choosePlan(const Target& target, const Step& step, const Planning& planning);

// The step, bound to that plan with a workspace of its own. A kernel needs no plan.
Step planned(const Target& target, Step step, const Planning& planning = {});
Steps planned(const Target& target, Steps steps, const Planning& planning = {});

}  // namespace course

#ifndef COURSE_COMPILED
#include "tuner-inl.h"
#endif
