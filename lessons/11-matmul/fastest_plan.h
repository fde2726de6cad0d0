// --tune: the winner of a knob search against the cuBLASLt engine's kernels.
#pragma once

#include "../../common/run/engine_names.h"
#include "../../common/run/steps.h"
#include "../../common/support/table.h"

namespace course {

// For a table: "0 (cuBLASLt)".
inline std::string engineAndKind(const Plan& plan) {
  return formatted("%ld (%s)", plan.config.engineIndex,
                   isCublasLt(plan.config) ? "cuBLASLt" : "compiled");
}

// A plan has no trial if there is no GPU, or if it was refused when it first ran.
inline void printFinalists(const std::vector<Plan>& plans, const std::vector<Trial>& trials) {
  Table table("Finalists", {"engine", "knobs", "workspace", "µs"});
  for (const Plan& plan : plans) {
    std::optional<double> microseconds;
    for (const Trial& trial : trials) {
      if (trial.plan.descriptor.raw() == plan.descriptor.raw()) microseconds = trial.microseconds;
    }
    table.add({engineAndKind(plan), namesOf(knobsOf(plan.config)),
               std::to_string(plan.workspaceBytes), cell(microseconds)});
  }
  table.print();
}

// A Timer that is slow, but fair to plans so heavy that one would lower the clock for the next.
inline std::optional<double> timeAfterRest(const Target& target, const Launch& launch) {
  if (!target.isGpu()) return std::nullopt;
  return restedMicroseconds(target.stream(), launch, 5);
}

// The step, bound to the fastest. `cublasLtPlans` are for another graph over the same UIDs.
inline Step withFastestPlan(const Target& target, Step step,
                            const std::vector<Plan>& cublasLtPlans) {
  const Choice searched = choosePlan(target, step, {.tune = true});
  std::vector<Plan> plans = {searched.winner};
  plans.insert(plans.end(), cublasLtPlans.begin(), cublasLtPlans.end());

  const Tuner tuner(target, step, timeAfterRest);
  const Tuning tuning = {*searched.firstRanked, timedInTurns(plans, tuner)};
  printFinalists(plans, tuning.trials);
  step.bind(target, tuner.finals(tuning).winner);
  step.firstRanked = searched.firstRanked;
  return step;
}

}  // namespace course
