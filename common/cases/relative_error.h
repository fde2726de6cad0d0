// How far a whole result is from the truth, for tables that compare precisions.
#pragma once

#include "../run/lesson.h"

namespace course {

// ‖result − truth‖ / ‖truth‖, over the outputs that `truth` has.
inline double relativeError(const Array& result, const Expected& truth) {
  double error = 0, norm = 0;
  for (int64_t i = 0; i < truth.sample.size(); ++i) {
    const double reference = truth.elements[i].value;
    error += std::pow(result[truth.sample.position(i)] - reference, 2);
    norm += reference * reference;
  }
  return error == 0 ? 0 : std::sqrt(error / norm);
}

// The same in percent, as a cell of a table; a dash if nothing ran.
inline std::string percentOff(const Lesson& lesson, const Array& result, const Expected& truth) {
  return lesson.hasResults() ? formatted("%.2f", 100 * relativeError(result, truth)) : "-";
}

// max |value|
inline double amaxOf(const Array& values) {
  double amax = 0;
  for (const double value : values.values) amax = std::max(amax, std::abs(value));
  return amax;
}

}  // namespace course
