// What all forms of the network share in one run.
#pragma once

#include "../cudnn/plan_cache.h"
#include "../run/guarded_workspace.h"
#include "figures.h"
#include "layer_steps.h"

namespace course::resnet {

struct Session {
  Lesson& lesson;
  const Target& target;
  const std::vector<Layer>& layers;
  const std::vector<Layer>& mergedLayers;
  const Tensors& tensors;
  PlanCache& cache;
  MemoryWatch& memory;
  Ceilings ceilings;

  // The lesson's own two functions, with which its variations are planned too.
  Descriptor (*layerGraph)(const Target&, const FusedConvolution&);
  PlanKey (*layerKey)(const FusedConvolution&, const std::string& effort);

  std::map<std::string_view, int> plansFrom = {};  // "built", "disk" or "memory"

  Plan cachedPlan(const PlanKey& key, const std::function<Plan()>& build) {
    const CachedPlan cached = cache.get(key, build);
    ++plansFrom[cached.source];
    return cached.plan;
  }
};

}  // namespace course::resnet
