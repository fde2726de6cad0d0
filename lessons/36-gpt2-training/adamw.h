// AdamW's settings, which its kernel and its reference share.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace course::gpt2 {

inline constexpr float kMeanDecay = 0.9F, kSquareDecay = 0.95F;  // β1 and β2
inline constexpr float kAdamEpsilon = 1e-8F, kWeightDecay = 0.1F;
inline constexpr float kLargestNorm = 1, kClipEpsilon = 1e-6F;

// What changes from step to step. It lies in device memory, so that one CUDA graph serves them all.
struct Schedule {
  float rate;
  float meanCorrection, squareCorrection;  // 1 − β^t, since both averages start from 0

  // `step` counts from 0.
  static Schedule at(int64_t step, double rate) {
    return {float(rate), float(1 - std::pow(double(kMeanDecay), double(step + 1))),
            float(1 - std::pow(double(kSquareDecay), double(step + 1)))};
  }
};

// It rises for the first 100 steps, and falls to 0 at the end.
inline double rateAt(int64_t step, int64_t steps, double peak) {
  return peak * std::min(double(step + 1) / 100, 1.0) * (1 - double(step) / double(steps));
}

}  // namespace course::gpt2
