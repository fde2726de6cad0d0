// Sequences of different lengths in one tensor, with no padding. Written out in lesson 27.
#pragma once

#include "tensor.h"

namespace course {

// Where each sequence starts, and where the last one ends. They count elements, not tokens.
inline Dims raggedOffsets(const Dims& lengths, int64_t elementsPerToken) {
  Dims offsets = {0};
  for (const int64_t length : lengths) {
    offsets.push_back(offsets.back() + length * elementsPerToken);
    if (length < 0 || offsets.back() > INT32_MAX)
      throw NoEngine("lengths must not be negative, nor their offsets pass an int32");
  }
  return offsets;
}

// `layout` is still that of a padded batch, but sequence b starts at offsets[b], not at b times the
// first stride. `offsets` describes an int32 tensor (B + 1, 1, 1, 1) in device memory.
inline Descriptor raggedTensor(int64_t uid, cudnnDataType_t type, const Layout& layout,
                               const Descriptor& offsets) {
  Descriptor result = unfinishedTensor(uid, type, layout);
  result.set(CUDNN_ATTR_TENSOR_RAGGED_OFFSET_DESC, offsets);
  result.finalize();
  return result;
}

}  // namespace course
