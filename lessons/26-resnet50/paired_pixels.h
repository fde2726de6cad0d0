// A 3×3 layer of 64 filters leaves half of a 128-wide tile empty. Two neighbouring outputs together
// read a 3×4 window, so 128 filters of that size, at stride 2, compute both. That is a third more
// arithmetic and no copy: in NHWC, one pixel of 128 channels is the same bytes as two of 64.
#pragma once

#include "reshaped_layer.h"

namespace course::resnet {

// The filters at the window's left edge, and then again at its right edge.
inline Array pairedFilters(const Array& w) {
  const int64_t filters = w.dims[0];
  Array paired({2 * filters, w.dims[1], 3, 4});
  for (int64_t i = 0; i < paired.size(); ++i) {
    const Index at = indexOf(i, paired.dims);
    const int64_t s = at[3] - at[0] / filters;
    if (s >= 0 && s < 3) paired[i] = w.at({at[0] % filters, at[1], at[2], s});
  }
  return paired;
}

inline void pairPixels(const Target& target, const Tensors& tensors, PlacedLayer& placed) {
  const Array w = pairedFilters(tensors.filters(placed.layer).read());
  ConvolutionShape shape = withBatch(placed.layer.shape, placed.images());
  shape.w = w.dims;
  shape.stride = {1, 2};
  const DeviceTensor filters = uploaded(target, "paired filters", w);
  const DeviceTensor bias =
      uploaded(target, "paired bias", repeatedBias(shape, tensors.bias(placed.layer).read()));
  placed.steps = reshapedLayer(placed, shape, placed.x, filters, bias);
}

}  // namespace course::resnet
