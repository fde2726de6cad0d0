// Lesson 06's tuner for any graph of a lesson: where a later lesson's time matters, it asks here.
#pragma once

#include "../cudnn/finals.h"
#include "bound_plan.h"

namespace course {

// Tries plans for one graph. They read the live inputs, since zeros would run faster than real
// data, and write to scratch: the live outputs may still hold something that the program needs.
class Trials {
 public:
  Trials(Lesson& lesson, const Target& target, const std::vector<BoundTensor>& inputs,
         const std::vector<BoundTensor>& outputs, const std::vector<Binding>& byValue = {});

  // Slower, but fairer to plans so heavy that one would lower the clock for the next.
  void restBeforeEach() { rests_ = true; }

  // As a Measure: the plan's time in microseconds, or nothing without a GPU.
  std::optional<double> operator()(const Plan& plan) const;

  // Whether two plans give the same outputs, rounding aside. It needs no reference.
  bool agree(const Plan& plan, const Plan& trusted) const;

  // holdFinals, in which a winner must agree with the first-ranked plan.
  Finals finals(const Tuning& tuning) const;

 private:
  std::vector<BoundTensor> scratch() const;

  Lesson* lesson_;
  const Target* target_;
  std::vector<BoundTensor> inputs_, outputs_;
  std::vector<Binding> byValue_;
  bool rests_ = false;
};

// The ranked list, a knob search and the finals. Without a GPU there is nothing to measure, and
// this is the first plan.
BoundPlan tunedPlan(Lesson& lesson, const Target& target, const Descriptor& graph,
                    const std::vector<BoundTensor>& inputs, const std::vector<BoundTensor>& outputs,
                    const std::vector<Binding>& byValue = {},
                    const ConfigFilter& wanted = anyEngine, const TuningLimits& limits = {});

}  // namespace course

#ifndef COURSE_COMPILED
#include "tuned_plan-inl.h"
#endif
