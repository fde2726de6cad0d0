// Compares the results of repeated runs bit for bit.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>

#include "../../common/cudnn/core/array.h"

namespace course {

struct Repeats {
  int64_t differingRuns = 0;  // those whose bits are not the first run's
  double largestDifference = 0;
};

// `run` executes once and returns every output. Widening to float64 keeps different numbers
// different. Bits are compared, since == takes -0 for +0, and no NaN for itself.
inline Repeats compareRepeats(int64_t runs, const std::function<std::vector<Array>()>& run) {
  const std::vector<Array> first = run();
  Repeats found;
  for (int64_t repeat = 1; repeat < runs; ++repeat) {
    const std::vector<Array> again = run();
    bool differs = false;
    for (size_t output = 0; output < first.size(); ++output) {
      for (int64_t i = 0; i < first[output].size(); ++i) {
        const double before = first[output][i], now = again[output][i];
        differs |= std::bit_cast<uint64_t>(before) != std::bit_cast<uint64_t>(now);
        found.largestDifference = std::fmax(found.largestDifference, std::abs(now - before));
      }
    }
    found.differingRuns += differs;
  }
  return found;
}

}  // namespace course
