// Picks a plan by measuring instead of trusting the ranking. Lesson 06 walks through it.
#pragma once

#include <chrono>
#include <limits>
#include <set>

#include "knobs.h"
#include "plan.h"

namespace course {

struct TuningLimits {
  int64_t candidates = 16;
  int64_t milliseconds = 2000;  // checked between candidates, so one slow build can overrun it
  int64_t workspaceBytes = std::numeric_limits<int64_t>::max();
};

// A plan's time in microseconds, taken on scratch buffers; nothing if there is no GPU to time.
using Measure = std::function<std::optional<double>(const Plan&)>;

struct Trial {
  Plan plan;
  double microseconds;
};

struct Tuning {
  Plan heuristic;             // the first candidate that was not refused
  std::vector<Trial> trials;  // in the candidates' order
  int outOfMemory = 0;        // candidates whose scratch could not be allocated

  const Plan& winner() const;
};

// What the guard admits of the policy's modes, each once: most preferred notes first, and otherwise
// as ranked. Empty if cuDNN offers nothing; throws NoEngine if the guard turns all of it away.
std::vector<EngineConfig> configsUnder(const Target& target, const Descriptor& graph,
                                       const PlanPolicy& policy,
                                       const ConfigFilter& wanted = anyEngine);

// Mode A's list, then what FALLBACK adds to it.
inline std::vector<EngineConfig> allConfigs(const Target& target, const Descriptor& graph,
                                            const ConfigFilter& wanted = anyEngine) {
  return configsUnder(target, graph, {}, wanted);
}

// The cap narrows the choice, but a layer must run: what fits comes first, in ranked order, and
// the rest waits behind it, smallest first, in case nothing that fits will build.
std::vector<EngineConfig> orderedForCap(std::vector<EngineConfig> configs, int64_t cap);

Tuning autotune(const Target& target, const std::vector<EngineConfig>& configs,
                const TuningLimits& limits, const Measure& measure);

// The configurations that differ from `centre` in one knob. The heuristics list only a few of an
// engine's settings, and the best is often one step from a good one.
std::vector<EngineConfig> knobNeighbours(const Target& target, const Descriptor& graph,
                                         const EngineConfig& centre);

// A second round's candidates: the winner, so that no ground is lost, and the unmeasured
// neighbours of the three fastest trials.
std::vector<EngineConfig> aroundTheBest(const Target& target, const Descriptor& graph,
                                        const Tuning& tuning);

}  // namespace course

#ifndef COURSE_COMPILED
#include "autotune-inl.h"
#endif
