// A model's parameters, or their gradients, on the GPU in bf16; and copies to and from the GPU.
#pragma once

#include "reference.h"
#include "step.h"

namespace course::gpt2 {

// Both wait for the stream, so the vector may be used at once.
void copyBytes(const Gpu& gpu, void* to, const void* from, size_t bytes);

template <class Number>
void upload(const Gpu& gpu, const DeviceTensor& to, const std::vector<Number>& values) {
  if (int64_t(values.size() * sizeof(Number)) != to.bytes())
    throw std::invalid_argument("the values do not fit " + to.name());
  copyBytes(gpu, to.data(), values.data(), size_t(to.bytes()));
}

template <class Number>
std::vector<Number> download(const Gpu& gpu, const DeviceTensor& from) {
  std::vector<Number> values(size_t(from.bytes()) / sizeof(Number));
  copyBytes(gpu, values.data(), from.data(), size_t(from.bytes()));
  return values;
}

// One array, so that the optimizer is one kernel; the model's parts are views of it.
struct Weights : Model<DeviceTensor> {
  Weights(const DeviceTensor& flat, const Shape& shape);
  Weights(Lesson& lesson, const std::string& name, const Shape& shape);

  void load(const Gpu& gpu, const std::vector<float>& values) const;

  DeviceTensor at(const Slot& slot) const;
  ReadWeights reader() const;

  DeviceTensor flat;
  Shape shape;
};

DeviceTensor matrix(Lesson& lesson, const std::string& name, int64_t rows, int64_t columns,
                    cudnnDataType_t type = kType);

}  // namespace course::gpt2

#ifndef COURSE_COMPILED
#include "weights-inl.h"
#endif
