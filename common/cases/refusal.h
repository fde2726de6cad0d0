// Asks cuDNN for a graph that it is likely to refuse, without running it.
#pragma once

#include "../cudnn/step.h"
#include "../support/text.h"

namespace course {

// Nothing if the step plans. It is described here, since a descriptor may already be refused.
inline std::optional<std::string> whyRefused(const Target& target,
                                             const std::function<Step()>& describe) {
  try {
    firstPlan(target, describe().graph(target));
    return std::nullopt;
  } catch (const NoEngine&) {
    return "no engine takes the graph";
  } catch (const CudnnError& error) {
    if (!error.notSupported()) throw;
    return formatted("a descriptor does not finalize: %s", cudnnGetErrorString(error.status));
  }
}

}  // namespace course
