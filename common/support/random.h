// Inputs that are the same on every machine.
#pragma once

#include "../cudnn/core/array.h"

namespace course {

// A linear congruential generator. Its low bits repeat quickly, so only the high ones are used.
class Lcg {
 public:
  explicit Lcg(uint32_t seed) : state_(seed) {}

  // In [-1, 1), and exact in fp32.
  double uniform();

  // In [0, bound).
  int64_t below(int64_t bound) { return int64_t((uniform() + 1) / 2 * double(bound)); }

 private:
  uint32_t state_;
};

inline constexpr uint32_t kInputSeed = 20260901;
inline constexpr uint32_t kWeightSeed = 83;

// In [centre - radius, centre + radius).
Array uniform(const Dims& dims, uint32_t seed, double radius = 1, double centre = 0);

// ±1, for the exact check: sums of these are the same in any order.
Array signs(const Dims& dims, uint32_t seed);

}  // namespace course

#ifndef COURSE_COMPILED
#include "random-inl.h"
#endif
