// The definitions for planner.h.
#pragma once

#include "../cases/matmul_problem.h"
#include "../cases/relative_error.h"
#include "../cudnn/core/inline.h"
#include "../cudnn/finals.h"
#include "../cudnn/graph.h"
#include "../reference/activations.h"
#include "planner.h"

namespace course::gpt2 {

// With no GPU nothing can be compiled to the end, so nothing is worth keeping on disk.
inline fs::path planFolder(const Gpu& gpu) {
  return gpu.present() ? programFolder() / "gpt2-plans" : fs::path();
}

COURSE_INLINE Planner::Planner(Lesson& lesson, const Target& target, const Planning& planning)
    : lesson_(&lesson),
      target_(&target),
      tunes_(planning.tune && lesson.gpu().present()),
      policy_{.deterministic = planning.deterministic, .candidates = tunes_ ? 8 : 1},
      cache_(target, 256, planFolder(lesson.gpu()),
             [](const std::string& warning) { std::printf("warning: %s\n", warning.c_str()); }),
      workspace_(guardedWorkspace(lesson)) {
  // With no GPU, the heuristics of 9.10 to 9.14 divide by zero for a small and deep matmul.
  if (target.profile() && cudnnGetVersion() < 91900)
    throw Skip("planning GPT-2 without a GPU needs cuDNN 9.19 or newer");
}

inline std::vector<Binding> bindingsOf(const Step& step, const Plan& plan) {
  const Wiring& wiring = step.wiring;
  const bool respelled = !step.forCublasLt.empty() && isCublasLt(plan.config);
  std::vector<Binding> bindings = respelled ? step.cublasLtScalars : wiring.scalars;
  for (const auto& list : {wiring.inputs, wiring.outputs}) {
    for (const auto& [uid, memory] : list) bindings.push_back({uid, memory.data()});
  }
  return bindings;
}

COURSE_INLINE ReadyPlan Planner::ready(const Step& step) {
  const CachedPlan cached = cache_.get(keyOfStep(step), [&] {
    try {
      if (tunes_) return tuned(step);
      return planUnder(*target_, operationGraph(*target_, step.operations), policy_);
    } catch (const NeedsOtherCudnn& rule) {
      throw Skip(rule.what());  // no flag of the reader's would help
    }
  });
  ++plansFrom_[cached.source];
  return workspace_.bind(cached.plan, bindingsOf(step, cached.plan));
}

COURSE_INLINE void Planner::execute(const ReadyPlan& ready) const {
  if (target_->handle()) return ready.execute(target_->handle());
  lesson_->replay(ready.plan.descriptor.raw(), ready.pack.raw());
}

COURSE_INLINE void Planner::printSources() const {
  std::printf("plans: %d built, %d from disk, %d shared\n", plansFrom_.at("built"),
              plansFrom_.at("disk"), plansFrom_.at("memory"));
}

// Every block has the same keys, so twelve blocks take the plans of one. The program's date stands
// for the operations: after an edit of a graph, no old plan is found.
COURSE_INLINE PlanKey Planner::keyOfStep(const Step& step) const {
  PlanKey key("gpt2, " + step.name, policy_);
  key.addIntegers("built", {fs::last_write_time("/proc/self/exe").time_since_epoch().count()});
  for (const auto& list : {step.wiring.inputs, step.wiring.outputs}) {
    for (const auto& [uid, memory] : list) key.addTensor(uid, memory.type(), memory.layout());
  }
  return key;
}

// The heuristics rank few of the cuBLASLt engine's kernels, so they are asked for by hand.
inline std::vector<EngineConfig> cublasLtConfigs(const Target& target, const Descriptor& graph) {
  std::vector<EngineConfig> configs;
  for (int64_t kernel = 0; kernel < 10; ++kernel) {
    try {
      configs.push_back(
          makeConfig(makeEngine(target, graph, 0), {{CUDNN_KNOB_TYPE_KERNEL_CFG, kernel}}));
    } catch (const CudnnError&) {
      continue;  // it has no such epilogue, or fewer kernels
    } catch (const NoEngine&) {
      break;  // the guard turns the engine away
    }
  }
  std::erase_if(configs, std::not_fn(isCublasLt));
  return configs;
}

// The first and the last few rows of each output: all of the logits would take 6 GB in float64.
inline std::vector<DeviceTensor> endsOf(const std::vector<BoundTensor>& outputs) {
  std::vector<DeviceTensor> ends;
  for (const auto& [uid, memory] : outputs) {
    Layout part = memory.layout();
    size_t axis = 0;
    while (axis + 1 < part.dims.size() && part.dims[axis] == 1) ++axis;
    const int64_t rows = part.dims[axis], inRow = elementCount(part.dims) / rows;
    part.dims[axis] = std::clamp<int64_t>((1 << 15) / inRow, 1, rows);
    ends.push_back(memory.view(memory.name(), part));
    ends.push_back(memory.view(memory.name(), part, (rows - part.dims[axis]) * part.strides[axis]));
  }
  return ends;
}

COURSE_INLINE Plan Planner::tuned(const Step& step) const {
  takeGpuAlone();
  SharedWorkspace workspace = guardedWorkspace(*lesson_);
  const Measure measure = [&](const Plan& plan) {
    const ReadyPlan trial = workspace.bind(plan, bindingsOf(step, plan));
    const Launch launch = [&] { execute(trial); };
    return std::optional(medianMicroseconds(lesson_->gpu().stream(), launch, 3));
  };
  const TuningLimits limits = {.candidates = policy_.candidates, .milliseconds = 1000};
  const Descriptor graph = operationGraph(*target_, step.operations);
  Tuning tuning = autotune(*target_, configsUnder(*target_, graph, policy_), limits, measure);
  if (!step.forCublasLt.empty()) {
    const Descriptor other = operationGraph(*target_, step.forCublasLt);
    tuning = withMoreTrials(*target_, tuning, cublasLtConfigs(*target_, other), {}, measure);
  }

  // A plan may be fast because it is wrong. Two right ones differ by a few roundings.
  const std::vector<DeviceTensor> ends = endsOf(step.wiring.outputs);
  const auto resultsOf = [&](const Plan& plan) {
    for (const DeviceTensor& end : ends) end.fillWithNan();
    execute(workspace.bind(plan, bindingsOf(step, plan)));
    Array results;
    for (const DeviceTensor& end : ends) {
      const Array values = end.read();
      results.values.insert(results.values.end(), values.values.begin(), values.values.end());
    }
    results.dims = {results.size()};
    return results;
  };
  const Expected trusted = given(resultsOf(tuning.heuristic));
  const PlanCheck agrees = [&](const Plan& plan) {
    return relativeError(resultsOf(plan), trusted) <= 6 * numberType(kType).roundoff;
  };
  return holdFinals(tuning, measure, agrees).winner;
}

}  // namespace course::gpt2
