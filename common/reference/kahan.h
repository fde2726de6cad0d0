// Compensated float64 sums, whose own error is far below any tolerance that they are used to judge.
#pragma once

#include <array>
#include <cmath>
#include <cstdint>

#ifdef __FAST_MATH__
#error "-ffast-math removes both the Kahan compensation and the checks for NaN"
#endif

namespace course {

// One step of Kahan's sum. `lost` is what the step before rounded away.
inline void addCompensated(double term, double& sum, double& lost) {
  const double corrected = term - lost;
  const double next = sum + corrected;
  lost = (next - sum) - corrected;
  sum = next;
}

class KahanSum {
 public:
  void add(double term) { addCompensated(term, sum_, lost_); }
  double value() const { return sum_ - lost_; }

 private:
  double sum_ = 0;
  double lost_ = 0;
};

// Σ a·b, and beside it Σ |a·b|, from which its tolerance follows.
class DotProduct {
 public:
  void add(const double* a, const double* b, int64_t count) {
    int64_t i = 0;
    for (; i + kLanes <= count; i += kLanes) {
      for (int lane = 0; lane < kLanes; ++lane) addTo(lane, a[i + lane] * b[i + lane]);
    }
    for (int lane = 0; i < count; ++i, ++lane) addTo(lane, a[i] * b[i]);
  }

  double value() const {
    KahanSum total;
    for (int lane = 0; lane < kLanes; ++lane) total.add(sums_[lane] - lost_[lane]);
    return total.value();
  }

  double magnitude() const {
    double total = 0;
    for (const double magnitude : magnitudes_) total += magnitude;
    return total;
  }

 private:
  // One Kahan sum is a chain of dependent additions. Several, side by side in arrays, keep the CPU
  // busy and let the compiler use vector instructions.
  static constexpr int kLanes = 8;
  using Lanes = std::array<double, kLanes>;

  void addTo(size_t lane, double product) {
    addCompensated(product, sums_[lane], lost_[lane]);
    magnitudes_[lane] += std::abs(product);
  }

  Lanes sums_{};
  Lanes lost_{};
  Lanes magnitudes_{};
};

}  // namespace course
