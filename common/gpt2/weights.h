// A model's parameters, or their gradients, on the GPU in bf16.
#pragma once

#include "reference.h"
#include "tensors.h"

namespace course::gpt2 {

// One array, so that the optimizer is one kernel; the model's parts are views of it.
struct Weights : Model<DeviceTensor> {
  Weights(const DeviceTensor& flat, const Shape& shape);
  Weights(Lesson& lesson, const std::string& name, const Shape& shape);

  void load(const std::vector<float>& values) const;

  DeviceTensor at(const Slot& slot) const;
  ReadWeights reader() const;

  DeviceTensor flat;
  Shape shape;
};

using Parameters = Layer<DeviceTensor>;

// Training keeps the statistics.
inline RowNorm normOf(const Parameters& layer,
                      const std::optional<NormStatistics>& statistics = {}) {
  return {layer.weights, layer.bias, kNormEpsilon, statistics};
}

}  // namespace course::gpt2

#ifndef COURSE_COMPILED
#include "weights-inl.h"
#endif
