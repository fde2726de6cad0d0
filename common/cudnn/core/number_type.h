// The storage types: their size, their rounding error, and conversion to and from double.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>
#include <cuda_fp8.h>
#include <cudnn.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstring>
#include <limits>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

namespace course {

struct NumberType {
  cudnnDataType_t id;
  std::vector<std::string> spellings;  // the first is the one that is printed
  int64_t bytes;
  double roundoff;   // u: the largest relative error of rounding a normal number
  double underflow;  // η: the largest absolute error of rounding a tiny one
  void (*store)(double value, std::byte* to);
  double (*load)(const std::byte* from);

  const char* name() const { return spellings.front().c_str(); }

  double rounded(double value) const;
};

template <class T>
void storeNumber(double value, std::byte* to) {
  T stored{};
  if constexpr (std::is_integral_v<T>) {  // round to even and saturate, as cuDNN does
    using Limits = std::numeric_limits<T>;
    const long double whole = std::nearbyint(value);  // a double cannot hold the largest int64
    stored = T(std::fminl(std::fmaxl(whole, Limits::min()), Limits::max()));
  } else {
    stored = T(value);
  }
  std::memcpy(to, &stored, sizeof stored);
}

template <class T>
double loadNumber(const std::byte* from) {
  T stored{};
  std::memcpy(static_cast<void*>(&stored), from, sizeof stored);
  if constexpr (std::is_arithmetic_v<T>) {
    return double(stored);
  } else {
    return double(float(stored));
  }
}

template <class T>
NumberType numberTypeOf(cudnnDataType_t id, const std::vector<std::string>& spellings,
                        double roundoff, double underflow) {
  return {id, spellings, sizeof(T), roundoff, underflow, storeNumber<T>, loadNumber<T>};
}

const std::vector<NumberType>& numberTypes();

const NumberType& numberType(cudnnDataType_t id);

}  // namespace course

#ifndef COURSE_COMPILED
#include "number_type-inl.h"
#endif
