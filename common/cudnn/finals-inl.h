// The definitions for finals.h.
#pragma once

#include "core/inline.h"
#include "finals.h"

namespace course {

COURSE_INLINE Tuning withMoreTrials(const Target& target, Tuning tuning,
                                    std::vector<EngineConfig> configs, const TuningLimits& limits,
                                    const Measure& measure) {
  std::erase_if(configs, [&](const EngineConfig& config) {
    return workspaceOf(config) > limits.workspaceBytes;
  });
  try {
    const Tuning more = autotune(target, configs, limits, measure);
    tuning.trials.insert(tuning.trials.end(), more.trials.begin(), more.trials.end());
    tuning.outOfMemory += more.outOfMemory;
  } catch (const NoEngine&) {
    return tuning;
  }
  return tuning;
}

COURSE_INLINE Tuning withNeighbours(const Target& target, const Descriptor& graph, Tuning tuning,
                                    const TuningLimits& limits, const Measure& measure) {
  if (tuning.trials.empty()) return tuning;
  std::vector<EngineConfig> neighbours = aroundTheBest(target, graph, tuning);
  neighbours.erase(neighbours.begin());  // the best so far, which has its trial already
  return withMoreTrials(target, std::move(tuning), neighbours, limits, measure);
}

namespace finals {

inline constexpr int64_t kFastestEntrants = 3;  // beside the first-ranked plan

// Nothing if the plan is refused when it runs, or there is no memory for its scratch.
COURSE_INLINE std::optional<double> attempt(const Measure& measure, const Plan& plan) {
  try {
    return measure(plan);
  } catch (const CudnnError&) {
    return std::nullopt;
  } catch (const CudaError& error) {
    if (error.status != cudaErrorMemoryAllocation) throw;
    return std::nullopt;
  }
}

COURSE_INLINE bool isFirstRanked(const Tuning& tuning, const Plan& plan) {
  return plan.descriptor.raw() == tuning.heuristic.descriptor.raw();
}

COURSE_INLINE std::vector<Plan> entrants(const Tuning& tuning, int64_t fastest = kFastestEntrants) {
  std::vector<Trial> trials = tuning.trials;
  std::ranges::sort(trials, {}, &Trial::microseconds);
  std::vector<Plan> plans = {tuning.heuristic};
  for (const Trial& trial : trials) {
    if (std::ssize(plans) <= fastest && !isFirstRanked(tuning, trial.plan))
      plans.push_back(trial.plan);
  }
  return plans;
}

}  // namespace finals

COURSE_INLINE std::vector<Trial> timedInTurns(const std::vector<Plan>& plans,
                                              const Measure& measure) {
  constexpr size_t kRounds = 3;
  std::vector<std::vector<double>> samples(plans.size());
  for (size_t round = 0; round < kRounds; ++round) {
    for (size_t turn = 0; turn < plans.size(); ++turn) {
      const size_t next = (round + turn) % plans.size();
      if (const auto time = finals::attempt(measure, plans[next])) samples[next].push_back(*time);
    }
  }
  std::vector<Trial> trials;
  for (size_t i = 0; i < plans.size(); ++i) {
    std::ranges::sort(samples[i]);
    if (samples[i].size() == kRounds) trials.push_back({plans[i], samples[i][kRounds / 2]});
  }
  return trials;
}

COURSE_INLINE Finals holdFinals(const Tuning& tuning, const Measure& measure,
                                const PlanCheck& isRight) {
  Finals result{tuning.heuristic};
  if (!tuning.trials.empty()) result.finalists = timedInTurns(finals::entrants(tuning), measure);
  if (result.finalists.empty()) return result;

  std::vector<Trial> order = result.finalists;
  if (finals::isFirstRanked(tuning, order[0].plan)) order[0].microseconds *= 1 - kLeastTuningGain;
  std::ranges::sort(order, {}, &Trial::microseconds);
  for (const Trial& finalist : order) {
    result.winner = finalist.plan;
    if (isRight(finalist.plan)) return result;
    result.wrong.push_back(finalist.plan);
  }
  throw NoEngine("every plan that reached the finals gives wrong results");
}

COURSE_INLINE Tuning confirmedTrials(Tuning tuning, int64_t fastest, const Measure& measure,
                                     const PlanCheck& isRight) {
  if (tuning.trials.empty()) return tuning;
  const int64_t others = std::max(fastest, finals::kFastestEntrants);
  tuning.trials = timedInTurns(finals::entrants(tuning, others), measure);
  const size_t wrong =
      std::erase_if(tuning.trials, [&](const Trial& trial) { return !isRight(trial.plan); });
  if (wrong > 0 && tuning.trials.empty()) throw NoEngine("every timed plan gives wrong results");
  return tuning;
}

}  // namespace course
