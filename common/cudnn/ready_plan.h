// Steps 4 and 5 as one value: a plan with its workspace and variant pack.
#pragma once

#include "plan.h"
#include "variant_pack.h"

namespace course {

// Also an allocator for SharedWorkspace.
inline std::shared_ptr<void> deviceMemory(int64_t bytes) {
  void* memory = nullptr;
  COURSE_CHECK(cudaMalloc(&memory, size_t(bytes)));
  return {memory, Release<cudaFree>()};
}

// A plan that has its addresses, so that executing it allocates nothing and may be captured.
struct ReadyPlan {
  Plan plan;
  std::shared_ptr<void> workspace;
  Descriptor pack;

  void execute(cudnnHandle_t handle) const {
    COURSE_CHECK(cudnnBackendExecute(handle, plan.descriptor.raw(), pack.raw()));
  }
};

// With a workspace of its own. Plans on one stream can share one: see shared_workspace.h.
inline ReadyPlan makeReady(const Plan& plan, const std::vector<Binding>& bindings) {
  const std::shared_ptr<void> workspace = deviceMemory(plan.workspaceBytes);
  return {plan, workspace, variantPack(plan, bindings, workspace.get())};
}

}  // namespace course
