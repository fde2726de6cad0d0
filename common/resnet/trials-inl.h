// The definitions for trials.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "trials.h"

namespace course::resnet {

COURSE_INLINE void rehearse(const Session& session, const Step& step) {
  const Gpu& gpu = session.lesson.gpu();
  if (!gpu.present()) return;
  if (step.ownKernel) step.ownKernel();
  if (!step.plan) return;
  const ReadyPlan ready =
      guardedWorkspace(session.lesson).bind(*step.plan, step.convolution->bindings());
  ready.execute(session.target.handle());
  COURSE_CHECK(cudaStreamSynchronize(gpu.stream()));
}

COURSE_INLINE std::vector<double> endsOfOutput(const Session& session, Step step,
                                               const Plan& plan) {
  const DeviceTensor& y = step.operands.y;
  const int64_t all = elementCount(y.dims()), count = std::min<int64_t>(all, 1 << 15);
  const DeviceTensor head = y.view("head", packed({count}));
  const DeviceTensor tail = y.view("tail", packed({count}), all - count);
  head.fillWithNan();
  tail.fillWithNan();
  step.plan = plan;
  rehearse(session, step);
  std::vector<double> values = head.read().values;
  const Array last = tail.read();
  values.insert(values.end(), last.values.begin(), last.values.end());
  return values;
}

COURSE_INLINE bool differOnlyByRounding(const std::vector<double>& values,
                                        const std::vector<double>& trusted) {
  double difference = 0, norm = 0;
  for (size_t i = 0; i < trusted.size(); ++i) {
    difference += (values[i] - trusted[i]) * (values[i] - trusted[i]);
    norm += trusted[i] * trusted[i];
  }
  constexpr int kRoundings = 2 * 3;  // each may round its sum, with the residual, and with the bias
  return std::sqrt(difference) <= kRoundings * numberType(kType).roundoff * std::sqrt(norm);
}

COURSE_INLINE Judge judgeOf(const Session& session, const Step& step) {
  const Gpu& gpu = session.lesson.gpu();
  if (!gpu.present()) return {unmeasured, {}};
  if (step.ownKernel) step.ownKernel();  // it writes the plan's input

  const auto scratch = std::make_shared<SharedWorkspace>(guardedWorkspace(session.lesson));
  const Measure measure = [&session, &step, scratch](const Plan& plan) {
    const ReadyPlan trial = scratch->bind(plan, step.convolution->bindings());
    session.memory.sample();
    const Launch launch = [&] { trial.execute(session.target.handle()); };
    return medianMicroseconds(session.lesson.gpu().stream(), launch, 1);  // the finals repeat it
  };
  const auto agree = [&session, &step](const Plan& plan, const Plan& trusted) {
    if (plan.descriptor.raw() == trusted.descriptor.raw()) return true;
    return differOnlyByRounding(endsOfOutput(session, step, plan),
                                endsOfOutput(session, step, trusted));
  };
  return {measure, agree};
}

COURSE_INLINE void planEach(const Session& session, std::vector<Step>& steps,
                            const std::function<Plan(const Step&)>& choose) {
  for (Step& step : steps) {
    if (step.convolution) step.plan = choose(step);
    rehearse(session, step);
  }
}

COURSE_INLINE void tuneEach(Session& session, std::vector<Step>& steps) {
  planEach(session, steps, [&](const Step& step) {
    return session.cachedPlan(session.layerKey(*step.convolution, kTuned), [&] {
      const Descriptor graph = session.layerGraph(session.target, *step.convolution);
      const LayerCandidates candidates = layerCandidates(session.target, graph, kLayerPolicy);
      const Judge judge = judgeOf(session, step);
      return winnerOfFinals(firstRound(session.target, candidates, judge.measure), judge);
    });
  });
}

COURSE_INLINE void tuneThoroughly(Session& session, std::vector<Step>& steps) {
  planEach(session, steps, [&](const Step& step) {
    return session.cachedPlan(session.layerKey(*step.convolution, kTunedThoroughly), [&] {
      const Descriptor graph = session.layerGraph(session.target, *step.convolution);
      const double floor = floorMicroseconds(step.layer, step.images(), session.ceilings);
      return tunedFurther(session.target, graph, *step.plan, floor, judgeOf(session, step));
    });
  });
}

COURSE_INLINE std::vector<Step> untuned(const Session& session, std::vector<Step> steps) {
  PlanCache inMemory(session.target, steps.size(), {}, {});
  planEach(session, steps, [&](const Step& step) {
    const Measure onlyRun = [&](const Plan& plan) {
      Step trial = step;
      trial.plan = plan;
      rehearse(session, trial);
      return std::nullopt;  // with no time to compare, the round ends
    };
    const auto firstRanked = [&] {
      const Descriptor graph = session.layerGraph(session.target, *step.convolution);
      const LayerCandidates candidates = layerCandidates(session.target, graph, kLayerPolicy);
      return firstRound(session.target, candidates, onlyRun).heuristic;
    };
    return inMemory.get(session.layerKey(*step.convolution, "untuned"), firstRanked).plan;
  });
  return steps;
}

}  // namespace course::resnet
