// How GPT-2's networks get their plans, and where they keep them.
#pragma once

#include "../cases/kept_plans.h"
#include "../cudnn/network.h"
#include "../run/lesson.h"

namespace course::gpt2 {

inline PlanCache openPlanCache(Lesson& lesson) {
  // With no GPU, the heuristics of 9.10 to 9.14 divide by zero for a small and deep matmul.
  if (!lesson.gpu().present() && cudnnGetVersion() < 91900)
    throw Skip("planning GPT-2 without a GPU needs cuDNN 9.19 or newer");
  return keptPlans(lesson.target(), "gpt2-plans");
}

struct PlanFlags {
  bool tune = false;
  bool deterministic = false;
};

// On a GPU the steps are rehearsed, so that each is tuned on real values.
inline NetworkOptions networkOptions(const Gpu& gpu, PlanCache& cache,
                                     const PlanFlags& flags = {}) {
  const bool tune = flags.tune && gpu.present();
  return {.planning = {.policy = {.deterministic = flags.deterministic, .candidates = tune ? 8 : 1},
                       .tune = tune,
                       .searchKnobs = false,
                       .milliseconds = 1000,
                       .timer = medianTimer(3)},
          .cache = &cache,
          .rehearse = gpu.present()};
}

inline void printSources(const PlanCache& cache) {
  std::printf("plans: %d built, %d from disk, %d shared\n", cache.count("built"),
              cache.count("disk"), cache.count("memory"));
}

}  // namespace course::gpt2
