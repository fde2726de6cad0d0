// Two other ways to choose the network's plans: with a longer search, and with none.
#pragma once

#include "figures.h"
#include "tensors.h"

namespace course::resnet {

// A precompiled candidate costs milliseconds to try, and a compiled one up to a second.
struct Candidates {
  std::vector<EngineConfig> precompiled, compiled;
};

inline Candidates candidatesOf(const Target& target, const Descriptor& graph,
                               const PlanPolicy& policy, const ConfigFilter& wanted) {
  Candidates candidates;
  for (const EngineConfig& config : configsUnder(target, graph, policy, wanted)) {
    (config.compiles() ? candidates.compiled : candidates.precompiled).push_back(config);
  }
  return candidates;
}

// Searches on from a tuned plan, which is returned unless another beats it in the finals.
inline Plan tunedFurther(const Target& target, const Step& step, const Planning& planning,
                         const Plan& tuned, double floor) {
  const Tuner tuner(target, step, planning.timer);
  const std::optional<double> microseconds = tuner(tuned);
  if (!microseconds) return tuned;
  const Descriptor graph = step.graph(target);
  const int64_t cap = planning.policy.workspaceBytes;

  // Every layer gets mode B's favourites, and one step along each knob.
  const Candidates modeB =
      candidatesOf(target, graph, {.modes = {CUDNN_HEUR_MODE_B}}, planning.wanted);
  Tuning tuning = {tuned, {{tuned, *microseconds}}};
  tuning = withMoreTrials(target, tuning, modeB.precompiled, {8, 50, cap}, tuner);
  tuning = withNeighbours(target, graph, tuning, {32, 100, cap}, tuner);

  // One far from its floor also gets the whole ranked list, a second step and the compiler.
  if (*microseconds > 2 * floor) {
    const Candidates all = candidatesOf(target, graph, planning.policy, planning.wanted);
    tuning = withMoreTrials(target, tuning, all.precompiled, {128, 400, cap}, tuner);
    tuning = withNeighbours(target, graph, tuning, {128, 400, cap}, tuner);
    tuning = withMoreTrials(target, tuning, all.compiled, {3, 800, cap}, tuner);
  }
  return tuner.finals(tuning).winner;
}

// Tunes the layers as usual, and returns the options with which a network searches on from there.
inline NetworkOptions thoroughly(const Target& target, const std::vector<PlacedLayer>& layers,
                                 const NetworkOptions& usual, const Ceilings& ceilings) {
  struct Start {
    Plan tuned;
    double floor;
  };
  std::map<std::string, Start> starts;  // by the text of the graph
  const Network network(target, allSteps(layers), usual);
  for (const PlacedLayer& placed : withPlansOf(network, layers)) {
    const Step& step = placed.steps.back();
    if (step.isKernel()) continue;
    const double floor = floorMicroseconds(placed.layer, placed.images(), ceilings);
    starts.emplace(textOf(step.operations()), Start{step.plan(), floor});
  }

  NetworkOptions options = usual;
  options.searchName = "the thorough search";  // files outlive programs: change it with the search
  options.search = [target, planning = usual.planning, starts](const Step& step) {
    const Start& start = starts.at(textOf(step.operations()));
    return tunedFurther(target, step, planning, start.tuned, start.floor);
  };
  return options;
}

// For the plans that tuning starts from: the first candidates that build and run. They must not
// enter the cache of the tuned ones.
inline NetworkOptions withoutTuning(const NetworkOptions& usual) {
  NetworkOptions options = {.planning = usual.planning, .rehearse = usual.rehearse};
  options.planning.timer = [](const Target& target, const Launch& launch) {
    launch();
    COURSE_CHECK(cudaStreamSynchronize(target.stream()));
    return std::nullopt;  // with no time to compare, the round ends
  };
  return options;
}

}  // namespace course::resnet
