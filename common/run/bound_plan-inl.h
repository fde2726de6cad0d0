// The definitions for bound_plan.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "bound_plan.h"

namespace course {

COURSE_INLINE BoundPlan::BoundPlan(Lesson& lesson, const Target& target, const Plan& plan,
                                   const std::vector<BoundTensor>& inputs,
                                   const std::vector<BoundTensor>& outputs,
                                   std::vector<Binding> byValue)
    : lesson_(&lesson),
      handle_(target.handle()),
      plan_(plan),
      inputs_(inputs),
      outputs_(outputs),
      workspace_(lesson.buffer("workspace", plan.workspaceBytes)),
      pack_(variantPack(plan, withTensors(std::move(byValue)), workspace_->data())) {}

COURSE_INLINE void BoundPlan::launch() const {
  if (handle_) {
    COURSE_CHECK(cudnnBackendExecute(handle_, plan_.descriptor.raw(), pack_.raw()));
  } else {
    lesson_->replay(plan_.descriptor.raw(), pack_.raw());
  }
}

COURSE_INLINE void BoundPlan::run() const {
  for (const BoundTensor& output : outputs_) output.tensor.fillWithNan();
  launch();
  lesson_->checkGuards();
}

COURSE_INLINE void BoundPlan::setUntuned(const BoundPlan& first) {
  untuned_ = std::make_shared<const BoundPlan>(first);
}

COURSE_INLINE std::optional<double> BoundPlan::time(const std::string& label) const {
  if (untuned_) untuned_->time(label + ", untuned");
  return lesson_->time(label, [this] { launch(); });
}

COURSE_INLINE std::vector<Binding> BoundPlan::withTensors(std::vector<Binding> bindings) const {
  for (const auto& [uid, tensor] : inputs_) bindings.push_back({uid, tensor.data()});
  for (const auto& [uid, tensor] : outputs_) bindings.push_back({uid, tensor.data()});
  return bindings;
}

}  // namespace course
