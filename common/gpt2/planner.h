// Plans for a model's steps: from the plan cache, or else the first-ranked or the fastest.
#pragma once

#include "../cudnn/plan_cache.h"
#include "../run/guarded_workspace.h"
#include "step.h"

namespace course::gpt2 {

struct Planning {
  bool tune = false;
  bool deterministic = false;
};

class Planner {
 public:
  Planner(Lesson& lesson, const Target& target, const Planning& planning);

  // With its variant pack. Tuning runs the step, so its inputs must hold real values.
  ReadyPlan ready(const Step& step);

  void execute(const ReadyPlan& ready) const;

  // "plans: 9 built, 0 from disk, 180 shared"
  void printSources() const;

  Lesson& lesson() const { return *lesson_; }

 private:
  PlanKey keyOfStep(const Step& step) const;

  Plan tuned(const Step& step) const;

  Lesson* lesson_;
  const Target* target_;
  bool tunes_;
  PlanPolicy policy_;
  PlanCache cache_;
  SharedWorkspace workspace_;
  std::map<std::string_view, int> plansFrom_ = {{"built", 0}, {"disk", 0}, {"memory", 0}};
};

}  // namespace course::gpt2

#ifndef COURSE_COMPILED
#include "planner-inl.h"
#endif
