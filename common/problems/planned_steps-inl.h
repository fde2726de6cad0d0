// The definitions for planned_steps.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "../cudnn/graph.h"
#include "../cudnn/matmul.h"
#include "../cudnn/pointwise.h"
#include "../run/tuned_plan.h"
#include "../support/table.h"
#include "planned_steps.h"

namespace course {

COURSE_INLINE PlannedStep StepPlanner::plan(const std::string& name,
                                            const std::vector<Descriptor>& operations,
                                            const Wiring& wiring) const {
  const auto& [inputs, outputs, scalars] = wiring;
  const Descriptor graph = operationGraph(*target_, operations);
  if (!tune_) {
    const Plan first = firstPlan(*target_, graph, sumsProducts);
    return {name, {*lesson_, *target_, first, inputs, outputs, scalars}};
  }
  const BoundPlan tuned = tunedPlan(*lesson_, *target_, graph, inputs, outputs, scalars,
                                    sumsProducts, {.milliseconds = 1000});
  tuned.run();  // so that the next step is tuned on real data
  return {name, tuned};
}

COURSE_INLINE PlannedStep StepPlanner::linear(const std::string& name, const DeviceTensor& x,
                                              const DeviceTensor& w, const DeviceTensor& y,
                                              const std::optional<DeviceTensor>& residual) const {
  Wiring wiring;
  const Descriptor input = wiring.reads('x', x), weights = wiring.reads('w', w);
  const Descriptor output = wiring.writes('y', y);
  if (!residual) return plan(name, {matmul(input, weights, output)}, wiring);

  // cuDNN's cuBLASLt engine takes a residual only as α·product + β·residual.
  static float one = 1;
  const auto edge = [&](int64_t uid) { return virtualTensor(uid, CUDNN_DATA_FLOAT, y.layout()); };
  const Descriptor sums = edge('s'), left = edge('t'), right = edge('u');
  const Descriptor alpha = wiring.scalar('a', 3, one), beta = wiring.scalar('b', 3, one);
  return plan(name,
              {matmul(input, weights, sums), pointwise(CUDNN_POINTWISE_MUL, sums, alpha, left),
               pointwise(CUDNN_POINTWISE_MUL, wiring.reads('r', *residual), beta, right),
               pointwise(CUDNN_POINTWISE_ADD, left, right, output)},
              wiring);
}

COURSE_INLINE void runAll(const PlannedSteps& steps) {
  for (const PlannedStep& step : steps) step.bound.run();
}

COURSE_INLINE std::optional<double> timeAll(Lesson& lesson, const std::string& label,
                                            const PlannedSteps& steps) {
  const auto tuned = [](const PlannedStep& step) { return &step.bound.untuned() != &step.bound; };
  if (std::ranges::any_of(steps, tuned)) {
    lesson.time(label + ", untuned", [&] {
      for (const PlannedStep& step : steps) step.bound.untuned().launch();
    });
  }
  return lesson.time(label, [&] {
    for (const PlannedStep& step : steps) step.bound.launch();
  });
}

COURSE_INLINE void printSteps(Lesson& lesson, const std::string& title, const std::string& label,
                              const PlannedSteps& steps) {
  Table table(title, {"graph", "engine", "µs"});
  for (const PlannedStep& step : steps) {
    table.add({step.name, std::to_string(step.engine()), cell(step.bound.time(step.name))});
  }
  table.add({label, "", cell(timeAll(lesson, label, steps))});
  table.print();
}

COURSE_INLINE Expected ofResults(Expected expected) {
  expected.fromResults = true;
  return expected;
}

}  // namespace course
