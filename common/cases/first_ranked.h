// What tuning a network has gained: its steps, with the plans that they would have had without.
#pragma once

#include "../cudnn/network.h"

namespace course {

// For a network that was built with these options. If they tune, timeOf and printSteps then also
// record the times "<label>, untuned".
inline Steps withFirstRanked(const Target& target, const Network& network, NetworkOptions options) {
  Steps steps = network.steps();
  if (!options.planning.tune) return steps;
  options.planning.tune = false;
  options.rehearse = false;
  const Network plain(target, steps, options);
  for (size_t i = 0; i < steps.size(); ++i) {
    if (!steps[i].isKernel()) steps[i].firstRanked = plain.steps()[i].plan();
  }
  return steps;
}

}  // namespace course
