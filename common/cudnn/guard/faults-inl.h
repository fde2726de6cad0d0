// The definitions for faults.h, but for the table itself.
#pragma once

#include <algorithm>

#include "../core/inline.h"
#include "faults.h"

namespace course {

COURSE_INLINE bool FaultyEngines::include(int64_t index, bool compiled) const {
  if (kind == (compiled ? kPrecompiled : kCompiled)) return false;
  return indices.empty() || std::ranges::count(indices, index) > 0;
}

COURSE_INLINE bool CudnnFault::holdsOn(const CardAndRelease& platform) const {
  const auto includesVersion = [&](const Interval& span) {
    return span.includes(platform.version);
  };
  return capabilities.includes(platform.capability) &&
         std::ranges::any_of(releases, includesVersion);
}

COURSE_INLINE std::string CudnnFault::refusal() const {
  return "known fault " + name + ": given " + pattern + ", cuDNN " + effect + ". Instead, " +
         instead;
}

COURSE_INLINE std::vector<const CudnnFault*> faultsOf(const GraphReading& reading,
                                                      const CardAndRelease& platform) {
  std::vector<const CudnnFault*> found;
  for (const CudnnFault& fault : knownFaults()) {
    if (fault.holdsOn(platform) && fault.matches(reading)) found.push_back(&fault);
  }
  return found;
}

COURSE_INLINE void refuseFor(const CudnnFault& fault) {
  if (fault.releases.back().ends()) throw NeedsOtherCudnn(fault.refusal());
  throw KnownFault(fault);
}

}  // namespace course
