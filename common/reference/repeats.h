// Compares the results of repeated runs bit for bit. Lesson 20 uses it.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>

#include "../cudnn/core/array.h"

namespace course {

struct Repeats {
  int64_t differingRuns = 0;  // those whose bits are not the first run's
  double largestDifference = 0;
};

// `run` executes once and returns every output. Widening to float64 keeps different numbers
// different. Bits are compared, since == takes -0 for +0, and no NaN for itself.
Repeats compareRepeats(int64_t runs, const std::function<std::vector<Array>()>& run);

}  // namespace course

#ifndef COURSE_COMPILED
#include "repeats-inl.h"
#endif
