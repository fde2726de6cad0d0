// The definitions for tuner.h.
#pragma once

#include "agreement.h"
#include "core/inline.h"
#include "plan_policy.h"
#include "tuner.h"

namespace course {
namespace tuner {

inline Step onScratch(const Target& target, const Step& step) {
  Step copy = step;
  for (const auto& [uid, live] : step.outputs())
    copy.rebind(uid, DeviceTensor(target, "scratch", live.type(), live.layout()));
  return copy;
}

// A tensor whole or, since all of it may take gigabytes in float64, its first and last rows.
inline std::vector<DeviceTensor> endsOf(const DeviceTensor& tensor) {
  constexpr int64_t kWhole = 1 << 20, kEnd = 1 << 15;
  if (elementCount(tensor.dims()) <= kWhole) return {tensor};

  // Shortening the slowest axis first keeps each end in one stretch of memory.
  Layout end = tensor.layout();
  std::multimap<int64_t, size_t, std::greater<>> slowestFirst;
  for (size_t axis = 0; axis < end.dims.size(); ++axis)
    slowestFirst.emplace(end.strides[axis], axis);
  for (const auto& [stride, axis] : slowestFirst) {
    const int64_t inRow = elementCount(end.dims) / end.dims[axis];
    end.dims[axis] = std::clamp<int64_t>(kEnd / inRow, 1, end.dims[axis]);
  }
  return {tensor.view("start", end), tensor.view("end", end, tensor.layout().span() - end.span())};
}

inline std::vector<DeviceTensor> endsOfOutputs(const Step& step) {
  std::vector<DeviceTensor> ends;
  for (const Step::Operand& output : step.outputs())
    std::ranges::copy(endsOf(output.tensor), std::back_inserter(ends));
  return ends;
}

inline bool hasSubstance(const Array& values) {
  return std::ranges::any_of(values.values, [](double value) { return std::isnormal(value); });
}

// The heuristics rank few of the cuBLASLt engine's kernels, so they are asked for by hand.
inline std::vector<EngineConfig> cublasLtConfigs(const Target& target, const Descriptor& graph,
                                                 const Planning& planning) {
  constexpr int64_t kKernels = 10;
  std::vector<EngineConfig> configs;
  for (int64_t kernel = 0; kernel < kKernels; ++kernel) {
    try {
      const EngineConfig config = makeConfig(
          makeEngine(target, graph, 0), {{CUDNN_KNOB_TYPE_KERNEL_CFG, kernel}}, planning.policy);
      if (isCublasLt(config) && planning.wanted(config)) configs.push_back(config);
    } catch (const CudnnError&) {
      continue;  // it has no such epilogue, or fewer kernels
    } catch (const NoEngine&) {
      break;  // the guard turns the engine away
    }
  }
  return configs;
}

inline Choice fastestPlan(const Target& target, const Step& step, const Descriptor& graph,
                          const Planning& planning) {
  const PlanPolicy& policy = planning.policy;
  const TuningLimits limits = {policy.candidates, planning.milliseconds, policy.workspaceBytes};
  const Tuner tuner(target, step, planning.timer);
  const Measure measure = std::cref(tuner);
  Tuning tuning =
      autotune(target, configsUnder(target, graph, policy, planning.wanted), limits, measure);
  if (planning.searchKnobs) tuning = withNeighbours(target, graph, tuning, limits, measure);
  if (!step.forCublasLt.operations.empty() && !tuning.trials.empty()) {
    const Descriptor respelled = operationGraph(target, step.forCublasLt.operations);
    tuning = withMoreTrials(target, tuning, cublasLtConfigs(target, respelled, planning),
                            {.workspaceBytes = policy.workspaceBytes}, measure);
  }
  return {tuner.finals(tuning).winner, tuning.heuristic};
}

inline Choice chooseAmongWanted(const Target& target, const Step& step, const Descriptor& graph,
                                const Planning& planning) {
  if (planning.tune) return fastestPlan(target, step, graph, planning);

  // Only planUnder heeds preferences, and for that it asks every mode of the heuristics.
  const PlanPolicy& policy = planning.policy;
  if (policy.preferredNotes.empty() && policy.workspaceBytes == PlanPolicy().workspaceBytes)
    return {firstPlan(target, graph, policy, planning.wanted)};
  return {planUnder(target, graph, policy, unmeasured, {}, planning.wanted)};
}

}  // namespace tuner

COURSE_INLINE Timer medianTimer(int samples) {
  return [samples](const Target& target, const Launch& launch) -> std::optional<double> {
    if (!target.isGpu()) return std::nullopt;
    return medianMicroseconds(target.stream(), launch, samples);
  };
}

COURSE_INLINE Tuner::Tuner(const Target& target, const Step& step, Timer timer)
    : target_(target), step_(step), timer_(std::move(timer)), workspace_(target) {
  if (target.hooks().beforeTuning) target.hooks().beforeTuning();  // outside any budget
}

COURSE_INLINE std::optional<double> Tuner::operator()(const Plan& plan) const {
  const Step trial = boundTo(plan);
  return timer_(target_, [&] { trial.launch(); });
}

COURSE_INLINE bool Tuner::agree(const Plan& plan, const Plan& trusted) const {
  if (plan.descriptor.raw() == trusted.descriptor.raw()) return true;
  const std::vector<Array> ours = resultsOf(plan), theirs = resultsOf(trusted);

  // Inputs that hold no data yet give zeros or NaN, on which a wrong plan would agree.
  if (std::ranges::none_of(theirs, tuner::hasSubstance))
    return agreeOnMadeUpInputs(target_, plan, trusted);
  const std::vector<DeviceTensor> ends = tuner::endsOfOutputs(step_);
  for (size_t i = 0; i < ends.size(); ++i) {
    if (!nearlyEqual(ours[i].values, theirs[i].values, ends[i].type())) return false;
  }
  return true;
}

COURSE_INLINE Finals Tuner::finals(const Tuning& tuning) const {
  return holdFinals(tuning, std::cref(*this),
                    [&](const Plan& plan) { return agree(plan, tuning.heuristic); });
}

COURSE_INLINE Step Tuner::boundTo(const Plan& plan) const {
  if (!onScratch_) onScratch_ = tuner::onScratch(target_, step_);
  Step trial = *onScratch_;
  trial.bind(target_, plan, workspace_);
  return trial;
}

COURSE_INLINE std::vector<Array> Tuner::resultsOf(const Plan& plan) const {
  const Step trial = boundTo(plan);
  for (const Step::Operand& output : trial.outputs()) output.tensor.buffer().fillWithNan();
  trial.launch();
  std::vector<Array> results;
  for (const DeviceTensor& end : tuner::endsOfOutputs(trial)) results.push_back(end.read());
  return results;
}

COURSE_INLINE Choice choosePlan(const Target& target, const Step& step, const Planning& planning) {
  const Descriptor graph = step.graph(target);
  if (!planning.precompiledFirst) return tuner::chooseAmongWanted(target, step, graph, planning);
  Planning precompiled = planning;
  precompiled.wanted = [&](const EngineConfig& config) {
    return planning.wanted(config) && !config.compiles();
  };
  try {
    return tuner::chooseAmongWanted(target, step, graph, precompiled);
  } catch (const NoEngine&) {
    return tuner::chooseAmongWanted(target, step, graph, planning);
  }
}

COURSE_INLINE Step planned(const Target& target, Step step, const Planning& planning) {
  if (step.isKernel()) {
    step.bind(target);
    return step;
  }
  const auto [winner, firstRanked] = choosePlan(target, step, planning);
  step.bind(target, winner);
  step.firstRanked = firstRanked;
  return step;
}

COURSE_INLINE Steps planned(const Target& target, Steps steps, const Planning& planning) {
  for (Step& step : steps) step = planned(target, step, planning);
  return steps;
}

}  // namespace course
