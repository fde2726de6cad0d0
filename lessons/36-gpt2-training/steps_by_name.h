// Parts of a training step, found by their names.
#pragma once

#include "../../common/cudnn/step.h"

namespace course::gpt2 {

inline Steps::const_iterator firstNamed(const Steps& steps, const std::string& name) {
  const auto found = std::ranges::find(steps, name, &Step::name);
  if (found == steps.end()) throw std::invalid_argument("no step is called " + name);
  return found;
}

// One by one, up to and with the first of that name.
inline void launchThrough(const Steps& steps, const std::string& name) {
  const auto last = firstNamed(steps, name);
  for (auto step = steps.begin(); step <= last; ++step) step->launch();
}

}  // namespace course::gpt2
