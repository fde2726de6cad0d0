// One workspace for all the plans of a stream.
#pragma once

#include "ready_plan.h"

namespace course {

// Plans on one stream never overlap, so they need the largest of their workspaces and not the sum.
// Reserve for all of them before binding any, and there is one allocation.
class SharedWorkspace {
 public:
  using Allocate = std::function<std::shared_ptr<void>(int64_t bytes)>;

  explicit SharedWorkspace(Allocate allocate) : allocate_(std::move(allocate)) {}

  explicit SharedWorkspace(const Target& target)
      : allocate_([target](int64_t bytes) {
          const std::shared_ptr<Buffer> buffer = target.allocate("workspace", bytes);
          return std::shared_ptr<void>(buffer, buffer->data());
        }) {}

  // Growing frees nothing that is in use: a pack or a CUDA graph may have the old address, so the
  // old block lives as long as the plans bound to it.
  void reserve(const Plan& plan) {
    if (plan.workspaceBytes <= bytes_) return;
    bytes_ = plan.workspaceBytes;
    block_.reset();
  }

  ReadyPlan bind(const Plan& plan, const std::vector<Binding>& bindings) {
    const int64_t wanted = std::max(bytes_, plan.workspaceBytes);
    if (wanted > bytes_) block_.reset();
    if (!block_) block_ = allocate_(wanted);
    bytes_ = wanted;  // only now, so that a size that could not be had is not asked for again
    return {plan, block_, variantPack(plan, bindings, block_.get())};
  }

  int64_t bytes() const { return bytes_; }

 private:
  Allocate allocate_;
  std::shared_ptr<void> block_;
  int64_t bytes_ = 0;
};

}  // namespace course
