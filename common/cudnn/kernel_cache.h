// Shares runtime-compiled kernels among the plans of one graph at many sizes. Written out in lesson
// 22.
#pragma once

#include "plan.h"

namespace course {

// The tensors still have exact sizes, and so will the plan. Only its kernel is made general.
inline Descriptor dynamicGraph(const Target& target, const std::vector<Descriptor>& operations) {
  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_IS_DYNAMIC_SHAPE_ENABLED, true);
  if (target.handle()) graph.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, target.handle());
  graph.finalize();
  return graph;
}

// Serves dynamic graphs that differ from `example` in their sizes alone.
class KernelCache {
 public:
  explicit KernelCache(const Descriptor& example) {
    cache_.set(CUDNN_ATTR_KERNEL_CACHE_OPERATION_GRAPH, example);
    cache_.finalize();
  }

  // A get that runs backwards: the array carries the question, and the count the answer.
  bool holds(const EngineConfig& config) const {
    cudnnBackendDescriptor_t question = config.descriptor.raw();
    int64_t answer = 0;
    COURSE_CHECK(cudnnBackendGetAttribute(cache_.raw(),
                                          CUDNN_ATTR_KERNEL_CACHE_IS_ENGINECFG_KERNEL_CACHED,
                                          CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &answer, &question));
    return answer > 0;
  }

  // The ranking changes with the sizes, and each new favourite would cost a compilation. So a
  // configuration whose kernel is already here goes first.
  Plan plan(const Target& target, const Descriptor& graph, const ConfigFilter& wanted = anyEngine,
            const PlanPolicy& policy = {}) {
    PlanGuard guard = guardFor(target, graph, policy);
    std::vector<EngineConfig> configs = admittedConfigs(target, graph, CUDNN_HEUR_MODE_A, guard);
    std::string reason = configs.empty() ? lastCudnnError() : "";
    std::erase_if(configs, std::not_fn(wanted));
    std::stable_partition(configs.begin(), configs.end(),
                          [&](const EngineConfig& each) { return holds(each); });
    for (const EngineConfig& config : configs) {
      try {
        const bool held = holds(config);
        Plan built = build(target, config);
        if (!held) ++misses_;
        return built;
      } catch (const CudnnError& error) {
        if (reason.empty()) reason = error.what();
      }
    }
    guard.refuseIfToBlame();
    throw NoEngine(reason.empty() ? "no wanted engine takes dynamic shapes" : reason);
  }

  // Plans that were built without finding their kernel here.
  size_t misses() const { return misses_; }

 private:
  // buildPlan, with one more attribute. For a profile, no kernel is loaded and so none is cached.
  Plan build(const Target& target, const EngineConfig& config) const {
    Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    plan.set(CUDNN_ATTR_EXECUTION_PLAN_KERNEL_CACHE, cache_);
    return finishPlan(target, config, plan);
  }

  Descriptor cache_{CUDNN_BACKEND_KERNEL_CACHE_DESCRIPTOR};
  size_t misses_ = 0;
};

}  // namespace course
