// The definitions for repeated_runs.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "repeated_runs.h"

namespace course {

COURSE_INLINE RepeatedRuns::RepeatedRuns(Lesson& lesson, int64_t runs, const std::string& title)
    : lesson_(&lesson),
      runs_(runs),
      table_(title,
             {"policy", "engine", "noted", "runs that differ", "by at most", "workspace", "µs"}) {}

COURSE_INLINE void RepeatedRuns::add(const std::string& name, const BoundPlan& bound, bool promised,
                                     const std::vector<DeviceTensor>& outputs) {
  std::string differing = "-", largest = "-";
  if (lesson_->gpu().present()) {  // the replay says nothing about a kernel's order
    const Repeats found = compareRepeats(runs_, [&] {
      bound.run();
      std::vector<Array> results;
      results.reserve(outputs.size());
      for (const DeviceTensor& output : outputs) results.push_back(output.read());
      return results;
    });
    if (promised) lesson_->require(found.differingRuns == 0, name + " repeats bit for bit");
    differing = formatted("%ld of %ld", found.differingRuns, runs_ - 1);
    largest = formatted("%.1e", found.largestDifference);
  }
  const Plan& plan = bound.plan();
  microseconds_[name] = bound.time(name);
  table_.add({name, std::to_string(plan.config.engineIndex),
              plan.config.has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC) ? "yes" : "no", differing,
              largest, std::to_string(plan.workspaceBytes), cell(microseconds_[name])});
}

COURSE_INLINE void RepeatedRuns::printPrice(const std::string& kind) const {
  const std::optional<double> any = microseconds_.at(kind + " any");
  const std::optional<double> same = microseconds_.at(kind + " deterministic");
  if (!any || !same) return;
  std::printf("price of determinism, %s: %.2f× the time\n", kind.c_str(), *same / *any);
}

}  // namespace course
