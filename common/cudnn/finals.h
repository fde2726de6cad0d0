// What follows autotune's first round: a search around its best plans, and then the finals, since
// the least of many noisy trials flatters itself. Lesson 06 walks through them.
#pragma once

#include "autotune.h"

namespace course {

// Adds trials one knob away from the fastest. The earlier trials stay, so no ground is lost.
Tuning withNeighbours(const Target& target, const Descriptor& graph, Tuning tuning,
                      const TuningLimits& limits, const Measure& measure);

// Adds the trials of further configurations that fit the cap; all of them may be refused.
Tuning withMoreTrials(const Target& target, Tuning tuning, std::vector<EngineConfig> configs,
                      const TuningLimits& limits, const Measure& measure);

// Each plan's median of three, in the plans' order. They take turns, so that a GPU whose clock
// drifts favours none. One that cannot be timed is left out.
std::vector<Trial> timedInTurns(const std::vector<Plan>& plans, const Measure& measure);

// Whether a plan's results are right. A plan may be fast because it is wrong.
using PlanCheck = std::function<bool(const Plan&)>;

// For a smaller gain in the finals, the first-ranked plan stays.
inline constexpr double kLeastTuningGain = 0.01;

struct Finals {
  Plan winner;
  std::vector<Trial> finalists = {};  // the first-ranked plan, then the three fastest others
  std::vector<Plan> wrong = {};       // faster than the winner, but they failed the check
};

// Throws NoEngine if every finalist is wrong. With no trials, the first-ranked plan wins unchecked.
Finals holdFinals(const Tuning& tuning, const Measure& measure, const PlanCheck& isRight);

// Finals with more than one survivor, for a choice that weighs something besides time: the
// first-ranked plan and the `fastest` others, three at the least, timed again in turns. Those that
// fail the check are left out; throws NoEngine if all do. With no trials, nothing changes.
Tuning confirmedTrials(Tuning tuning, int64_t fastest, const Measure& measure,
                       const PlanCheck& isRight);

}  // namespace course

#ifndef COURSE_COMPILED
#include "finals-inl.h"
#endif
