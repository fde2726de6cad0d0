// The definitions for number_type.h.
#pragma once

#include "inline.h"
#include "number_type.h"

namespace course {

COURSE_INLINE double NumberType::rounded(double value) const {
  std::array<std::byte, sizeof(double)> stored{};
  store(value, stored.data());
  return load(stored.data());
}

COURSE_INLINE const std::vector<NumberType>& numberTypes() {
  static const std::vector<NumberType> types = {
      numberTypeOf<float>(CUDNN_DATA_FLOAT, {"fp32", "float32", "float", "f32"}, 0x1p-24, 0x1p-126),
      numberTypeOf<__half>(CUDNN_DATA_HALF, {"fp16", "float16", "half", "f16"}, 0x1p-11, 0x1p-25),
      numberTypeOf<__nv_bfloat16>(CUDNN_DATA_BFLOAT16, {"bf16", "bfloat16"}, 0x1p-8, 0x1p-126),
      numberTypeOf<__nv_fp8_e4m3>(CUDNN_DATA_FP8_E4M3, {"e4m3", "fp8", "float8_e4m3fn"}, 0x1p-4,
                                  0x1p-10),
      numberTypeOf<__nv_fp8_e5m2>(CUDNN_DATA_FP8_E5M2, {"e5m2", "float8_e5m2"}, 0x1p-3, 0x1p-17),
      numberTypeOf<double>(CUDNN_DATA_DOUBLE, {"fp64", "float64", "double"}, 0x1p-53, 0x1p-1022),
      numberTypeOf<int8_t>(CUDNN_DATA_INT8, {"int8"}, 0, 0.5),
      numberTypeOf<int32_t>(CUDNN_DATA_INT32, {"int32"}, 0, 0.5),
      numberTypeOf<int64_t>(CUDNN_DATA_INT64, {"int64"}, 0, 0.5)};  // exact up to 2^53
  return types;
}

COURSE_INLINE const NumberType& numberType(cudnnDataType_t id) {
  for (const NumberType& type : numberTypes()) {
    if (type.id == id) return type;
  }
  throw std::invalid_argument("there is no storage type " + std::to_string(id));
}

}  // namespace course
