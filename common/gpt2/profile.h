// What the benchmarks of GPT-2 share.
#pragma once

#include "../cases/pieces.h"
#include "planning.h"

namespace course::gpt2 {

// On the first-ranked plans.
inline Network untunedNetwork(Lesson& lesson, const Steps& steps) {
  PlanCache cache = openPlanCache(lesson);
  return {lesson.target(), steps, networkOptions(lesson.gpu(), cache)};
}

// Times the steps on those plans, which `make bench` compares with the tuned ones.
inline void timeUntuned(Lesson& lesson, const std::string& label, const Steps& steps) {
  const std::string name = label + ", untuned";
  const Network network = untunedNetwork(lesson, steps);
  const double microseconds = lesson.time(name, [&] { network.enqueue(); }).value();
  std::printf("%s: %.1f µs\n", name.c_str(), microseconds);
}

// Attention with several queries is causal here, which spares it half. The embedding reads only as
// much of its tables as it writes.
inline Work neededWork(const Step& step) {
  Work work = workOf(step);
  if (step.name().starts_with("attention") && step.tensor('q').dims()[2] > 1) work.flops /= 2;
  if (step.name() == "embedding") work.bytes = 2 * bytesMoved(step.outputs());
  return work;
}

}  // namespace course::gpt2
