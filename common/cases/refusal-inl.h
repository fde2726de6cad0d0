// The definitions for refusal.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "../cudnn/graph.h"
#include "../cudnn/plan.h"
#include "../support/text.h"
#include "refusal.h"

namespace course {

COURSE_INLINE std::optional<std::string> whyRefused(const Target& target,
                                                    const DescribeGraph& describe) {
  try {
    firstPlan(target, operationGraph(target, describe()));
    return std::nullopt;
  } catch (const NoEngine&) {
    return "no engine takes the graph";
  } catch (const CudnnError& error) {
    if (!error.notSupported()) throw;
    return formatted("a descriptor does not finalize: %s", cudnnGetErrorString(error.status));
  }
}

COURSE_INLINE void reportRefusal(const std::string& name, const Target& target,
                                 const DescribeGraph& describe) {
  const std::optional<std::string> reason = whyRefused(target, describe);
  std::printf("asked for %s: %s\n", name.c_str(),
              reason.value_or("it plans, but is not run").c_str());
}

}  // namespace course
