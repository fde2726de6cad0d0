// The definitions for autotune.h.
#pragma once

#include "autotune.h"
#include "core/inline.h"

namespace course {

COURSE_INLINE const Plan& Tuning::winner() const {
  if (trials.empty()) return heuristic;
  return std::ranges::min_element(trials, {}, &Trial::microseconds)->plan;
}

COURSE_INLINE std::vector<EngineConfig> configsUnder(const Target& target, const Descriptor& graph,
                                                     const PlanPolicy& policy,
                                                     const ConfigFilter& wanted) {
  PlanGuard guard = guardFor(target, graph, policy);
  std::vector<EngineConfig> configs;
  std::set<std::pair<int64_t, Knobs>> seen;
  for (const cudnnBackendHeurMode_t mode : policy.modes) {
    for (const EngineConfig& config : admittedConfigs(target, graph, mode, guard)) {
      if (seen.emplace(config.engineIndex, knobsOf(config)).second) configs.push_back(config);
    }
  }
  if (configs.empty()) guard.refuseIfToBlame();
  std::erase_if(configs, std::not_fn(wanted));

  const auto preferredCount = [&](const EngineConfig& config) {
    return std::ranges::count_if(policy.preferredNotes, [&](const Note& note) {
      return std::visit([&](auto value) { return config.has(value); }, note);
    });
  };
  std::stable_sort(configs.begin(), configs.end(), [&](const auto& a, const auto& b) {
    return preferredCount(a) > preferredCount(b);
  });
  return configs;
}

COURSE_INLINE std::vector<EngineConfig> orderedForCap(std::vector<EngineConfig> configs,
                                                      int64_t cap) {
  std::stable_sort(configs.begin(), configs.end(), [&](const auto& a, const auto& b) {
    return std::max(workspaceOf(a), cap) < std::max(workspaceOf(b), cap);
  });
  return configs;
}

COURSE_INLINE Tuning autotune(const Target& target, const std::vector<EngineConfig>& configs,
                              const TuningLimits& limits, const Measure& measure) {
  using Clock = std::chrono::steady_clock;
  const auto deadline = Clock::now() + std::chrono::milliseconds(limits.milliseconds);
  std::optional<Tuning> tuning;
  std::string refusal = configs.empty() ? lastCudnnError() : "";
  int64_t built = 0;
  for (const EngineConfig& config : orderedForCap(configs, limits.workspaceBytes)) {
    // No limit applies until there is a plan to fall back on.
    if (tuning && (built >= limits.candidates || Clock::now() >= deadline ||
                   workspaceOf(config) > limits.workspaceBytes)) {
      break;
    }
    std::optional<Plan> plan;
    try {
      plan = buildPlan(target, config);
      ++built;
      const std::optional<double> microseconds = measure(*plan);
      if (!tuning) tuning = Tuning{*plan};  // only now, since a refused plan is no fallback
      if (!microseconds) break;
      tuning->trials.push_back({*plan, *microseconds});
    } catch (const CudnnError& error) {  // refused when built, or when first run
      refusal = error.what();
    } catch (const CudaError& error) {
      // Any other CUDA error may have killed the context, and must not pass for a slow plan.
      if (error.status != cudaErrorMemoryAllocation) throw;
      if (!tuning) tuning = Tuning{plan.value()};
      ++tuning->outOfMemory;
    }
  }
  if (!tuning) throw NoEngine(refusal);
  return *tuning;
}

COURSE_INLINE std::vector<EngineConfig> knobNeighbours(const Target& target,
                                                       const Descriptor& graph,
                                                       const EngineConfig& centre) {
  const Descriptor engine = makeEngine(target, graph, centre.engineIndex);
  // They have the centre's engine, and so need the leave that it had.
  const PlanPolicy asCentre = {.allowTf32 = centre.roundsToTf32,
                               .allowKnownFaults = centre.fault != nullptr};
  std::vector<EngineConfig> neighbours;
  for (const KnobRange& range : knobRanges(engine)) {
    // Some ranges run to millions; 64 values cover the ones that select a kernel.
    const int64_t last = std::min(range.most, range.least + 63 * range.step);
    for (int64_t value = range.least; value <= last; value += std::max<int64_t>(range.step, 1)) {
      Knobs knobs = knobsOf(centre);
      if (knobs.contains(range.type) && knobs[range.type] == value) continue;
      knobs[range.type] = value;
      try {
        neighbours.push_back(makeConfig(engine, knobs, asCentre));
      } catch (const CudnnError&) {
        continue;  // most combinations have no kernel
      }
    }
  }
  return neighbours;
}

COURSE_INLINE std::vector<EngineConfig> aroundTheBest(const Target& target, const Descriptor& graph,
                                                      const Tuning& tuning) {
  std::vector<Trial> trials = tuning.trials;
  std::ranges::sort(trials, {}, &Trial::microseconds);
  std::set<std::pair<int64_t, Knobs>> seen;
  for (const Trial& trial : trials)
    seen.emplace(trial.plan.config.engineIndex, knobsOf(trial.plan.config));
  std::vector<EngineConfig> configs = {tuning.winner().config};
  for (size_t i = 0; i < std::min<size_t>(trials.size(), 3); ++i) {
    for (const EngineConfig& config : knobNeighbours(target, graph, trials[i].plan.config)) {
      if (seen.emplace(config.engineIndex, knobsOf(config)).second) configs.push_back(config);
    }
  }
  return configs;
}

}  // namespace course
