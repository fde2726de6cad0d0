// Rounds a float64 to the types of block-scaled values and their scales, and gives its bits.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>

#include "../../common/cudnn/core/number_type.h"

namespace course {

// A number of one of those types, with its bits.
struct Coded {
  double value;
  uint16_t bits;
};

inline int64_t bitsOf(cudnnDataType_t type) {
  if (type == CUDNN_DATA_HALF) return 16;
  return type == CUDNN_DATA_FP8_E4M3 || type == CUDNN_DATA_FP8_E8M0 ? 8 : 4;
}

inline double largestOf(cudnnDataType_t values) {
  if (values == CUDNN_DATA_FP8_E4M3) return 448;
  return values == CUDNN_DATA_FP4_E2M1 ? 6 : 7;
}

// e2m1 is a sign, and one of eight sizes.
inline Coded nearestE2m1(double x) {
  constexpr std::array kSizes = {0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0};
  const auto nearest = std::ranges::min_element(
      kSizes, {}, [&](double size) { return std::abs(size - std::abs(x)); });
  return {std::copysign(*nearest, x), uint16_t((x < 0 ? 8 : 0) + (nearest - kSizes.begin()))};
}

// e8m0 is only an exponent. It rounds up, so that a block's largest value still fits.
inline Coded e8m0Above(double x) {
  const double exponent = std::clamp(std::ceil(std::log2(x)), -127.0, 127.0);
  return {std::exp2(exponent), uint16_t(exponent + 127)};
}

inline Coded coded(cudnnDataType_t type, double x) {
  if (type == CUDNN_DATA_FP4_E2M1) return nearestE2m1(x);
  if (type == CUDNN_DATA_FP8_E8M0) return e8m0Above(x);
  if (bitsOf(type) == 4) {  // int4, in two's complement
    const double whole = std::clamp(std::nearbyint(x), -8.0, 7.0);
    return {whole, uint16_t(int(whole) & 15)};
  }
  Coded number = {numberType(type).rounded(x), 0};
  numberType(type).store(x, reinterpret_cast<std::byte*>(&number.bits));
  return number;
}

}  // namespace course
