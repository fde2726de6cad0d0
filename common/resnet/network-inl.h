// The definitions for network.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "network.h"

namespace course::resnet {

COURSE_INLINE Network::Network(const Session& session, std::vector<Step> steps)
    : session_(session), steps_(std::move(steps)), ready_(steps_.size()) {
  const Gpu& gpu = session.lesson.gpu();
  if (gpu.present() && std::ranges::any_of(steps_, &Step::forks)) side_.emplace(gpu.stream());

  // One workspace for each stream, since only plans on different streams overlap.
  SharedWorkspace main = guardedWorkspace(session.lesson);
  SharedWorkspace beside = guardedWorkspace(session.lesson);
  for (const Step& step : steps_) {
    if (step.plan) (forks(step) ? beside : main).reserve(*step.plan);
  }
  for (size_t i = 0; i < steps_.size(); ++i) {
    const Step& step = steps_[i];
    if (!step.plan) continue;
    ready_[i] = (forks(step) ? beside : main).bind(*step.plan, step.convolution->bindings());
  }
  workspaceBytes_ = main.bytes() + beside.bytes();
}

COURSE_INLINE void Network::launch(size_t step, const Target& target) const {
  if (steps_[step].ownKernel) steps_[step].ownKernel();
  const std::optional<ReadyPlan>& ready = ready_[step];
  if (!ready) return;
  if (target.handle()) return ready->execute(target.handle());
  session_.lesson.replay(ready->plan.descriptor.raw(), ready->pack.raw());
}

COURSE_INLINE void Network::enqueue() const {
  for (size_t i = 0; i < steps_.size(); ++i) {
    if (side_ && steps_[i].joins) side_->join();
    launch(i, forks(steps_[i]) ? side_->fork() : session_.target);
  }
}

}  // namespace course::resnet
