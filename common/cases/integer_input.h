// Whole numbers as an input tensor: lengths, offsets, indices and seeds.
#pragma once

#include "../run/lesson.h"

namespace course {

inline DeviceTensor integerInput(Lesson& lesson, const std::string& name, cudnnDataType_t type,
                                 const Dims& dims, const Dims& numbers) {
  Array values(dims);
  values.values.assign(numbers.begin(), numbers.end());
  return lesson.input(name, type, packed(dims), values);
}

}  // namespace course
