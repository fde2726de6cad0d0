// Where a whole network keeps its plans from one run to the next.
#pragma once

#include "../cudnn/plan_cache.h"
#include "../support/files.h"

namespace course {

// In a folder of that name beside the program, which `cold` empties first. With no GPU nothing is
// tuned or compiled to the end, so nothing is worth keeping on disk.
inline PlanCache keptPlans(const Target& target, const std::string& name, bool cold = false) {
  const fs::path folder = target.isGpu() ? programFolder() / name : fs::path();
  if (cold && target.isGpu()) fs::remove_all(folder);
  const auto warn = [](const std::string& text) { std::printf("warning: %s\n", text.c_str()); };
  return {target, 256, folder, warn};
}

}  // namespace course
