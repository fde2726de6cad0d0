// The definitions for tuned_plan.h.
#pragma once

#include "../cudnn/agreement.h"
#include "../cudnn/core/inline.h"
#include "tuned_plan.h"

namespace course {

COURSE_INLINE Trials::Trials(Lesson& lesson, const Target& target,
                             const std::vector<BoundTensor>& inputs,
                             const std::vector<BoundTensor>& outputs,
                             const std::vector<Binding>& byValue)
    : lesson_(&lesson), target_(&target), inputs_(inputs), outputs_(outputs), byValue_(byValue) {
  takeGpuAlone();  // now, so that the wait is no part of a budget
}

COURSE_INLINE std::vector<BoundTensor> Trials::scratch() const {
  std::vector<BoundTensor> copies;
  copies.reserve(outputs_.size());
  for (const auto& [uid, live] : outputs_) {
    copies.push_back({uid, lesson_->output("scratch", live.type(), live.layout())});
  }
  return copies;
}

COURSE_INLINE std::optional<double> Trials::operator()(const Plan& plan) const {
  if (!lesson_->gpu().present()) return std::nullopt;
  const BoundPlan trial(*lesson_, *target_, plan, inputs_, scratch(), byValue_);
  const Launch launch = [&] { trial.launch(); };
  const auto measure = rests_ ? restedMicroseconds : medianMicroseconds;
  return measure(lesson_->gpu().stream(), launch, 5);
}

COURSE_INLINE bool Trials::agree(const Plan& plan, const Plan& trusted) const {
  if (plan.descriptor.raw() == trusted.descriptor.raw()) return true;
  const std::vector<BoundTensor> ours = scratch(), theirs = scratch();
  BoundPlan(*lesson_, *target_, plan, inputs_, ours, byValue_).run();
  BoundPlan(*lesson_, *target_, trusted, inputs_, theirs, byValue_).run();
  for (size_t i = 0; i < ours.size(); ++i) {
    const DeviceTensor& output = ours[i].tensor;
    if (!nearlyEqual(output.read().values, theirs[i].tensor.read().values, output.type()))
      return false;
  }
  return true;
}

COURSE_INLINE Finals Trials::finals(const Tuning& tuning) const {
  return holdFinals(tuning, *this, [&](const Plan& plan) { return agree(plan, tuning.heuristic); });
}

COURSE_INLINE BoundPlan tunedPlan(Lesson& lesson, const Target& target, const Descriptor& graph,
                                  const std::vector<BoundTensor>& inputs,
                                  const std::vector<BoundTensor>& outputs,
                                  const std::vector<Binding>& byValue, const ConfigFilter& wanted,
                                  const TuningLimits& limits) {
  const Trials trials(lesson, target, inputs, outputs, byValue);
  const Tuning ranked = autotune(target, allConfigs(target, graph, wanted), limits, trials);
  const Finals finals = trials.finals(withNeighbours(target, graph, ranked, limits, trials));
  BoundPlan tuned(lesson, target, finals.winner, inputs, outputs, byValue);
  tuned.setUntuned({lesson, target, ranked.heuristic, inputs, outputs, byValue});
  return tuned;
}

}  // namespace course
