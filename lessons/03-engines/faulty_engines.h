// An engine that no heuristic ranks may take a graph and still compute nonsense.
#pragma once

#include "../../common/run/lesson.h"

namespace course {

// Whether `output` is off by a tenth of the reference's own size, which no rounding explains; if
// so, prints that. For unranked engines only: it has no effect on the verdict, and a smaller miss
// is left to the usual check, since it may be the tolerance's fault.
inline bool reportsNonsense(const Lesson& lesson, const std::string& label,
                            const DeviceTensor& output, const Expected& expected) {
  const Checked checked = lesson.measureError(label, output, expected);
  if (!checked.judged() || checked.comparison.held()) return false;
  double squaredError = 0, squaredReference = 0;
  for (int64_t i = 0; i < expected.sample.size(); ++i) {
    const double reference = expected.elements[i].value;
    squaredError += std::pow(checked.result[expected.sample.position(i)] - reference, 2);
    squaredReference += reference * reference;
  }
  const double relativeError = std::sqrt(squaredError / squaredReference);
  if (relativeError < 0.1) return false;
  std::printf("%s: WRONG, with a relative error of %.2g; no heuristic offers it\n", label.c_str(),
              relativeError);
  return true;
}

}  // namespace course
