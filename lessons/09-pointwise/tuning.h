// --tune: the softmax's graphs, tuned for the time that they take together.
#pragma once

#include "../../common/run/steps.h"

namespace course {

// A graph that is timed alone finds its tensors in the L2 cache, so its winner can slow the three
// together. Each is kept only if they gain.
inline Steps tunedAsAWhole(Lesson& lesson, Steps steps) {
  if (!lesson.gpu().present()) return steps;
  const Target& target = lesson.target();
  const Planning planning = {.policy = {.candidates = 4}, .tune = true, .milliseconds = 800};
  run(lesson, steps);  // so that trials read numbers, not NaN
  takeGpuAlone();
  for (size_t i = 0; i < steps.size(); ++i) {
    Steps rival = steps;
    rival[i] = planned(target, steps[i], planning);
    const double without = medianMicroseconds(target.stream(), [&] { steps.launch(); });
    const double with = medianMicroseconds(target.stream(), [&] { rival.launch(); });
    if (with < (1 - kLeastTuningGain) * without) steps = rival;
  }
  return steps;
}

}  // namespace course
