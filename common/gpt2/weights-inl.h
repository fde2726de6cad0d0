// The definitions for weights.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "weights.h"

namespace course::gpt2 {

inline DeviceTensor viewOf(const DeviceTensor& flat, const Slot& slot) {
  return flat.view(slot.name, packed(slot.dims()), slot.first);
}

COURSE_INLINE Weights::Weights(const DeviceTensor& flat, const Shape& shape)
    : Model(modelOf<DeviceTensor>(shape, [&](const Slot& slot) { return viewOf(flat, slot); })),
      flat(flat),
      shape(shape) {}

COURSE_INLINE Weights::Weights(Lesson& lesson, const std::string& name, const Shape& shape)
    : Weights(lesson.output(name, kType, packed({shape.parameters()})), shape) {}

COURSE_INLINE void Weights::load(const std::vector<float>& values) const {
  std::vector<__nv_bfloat16> rounded(values.size());
  parallelFor(std::ssize(values), [&](int64_t i) { rounded[i] = __float2bfloat16(values[i]); });
  upload(flat, rounded);
}

COURSE_INLINE DeviceTensor Weights::at(const Slot& slot) const { return viewOf(flat, slot); }

COURSE_INLINE ReadWeights Weights::reader() const {
  return [all = flat](const Slot& slot) { return viewOf(all, slot).read(); };
}

}  // namespace course::gpt2
