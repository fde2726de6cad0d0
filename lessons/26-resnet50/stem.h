// The first convolution, rewritten over more channels: tensor cores do badly on three.
#pragma once

#include "kernels.h"
#include "reshaped_layer.h"

namespace course::resnet {

struct WideStem {
  ConvolutionShape shape;  // for one image
  Array w;
};

// It only gains a fourth channel of zeros.
inline WideStem paddedStem(ConvolutionShape shape, const Array& w) {
  shape.x[1] = shape.w[1] = 4;
  Array padded(shape.w);
  for (int64_t i = 0; i < padded.size(); ++i) {
    const Index at = indexOf(i, shape.w);
    if (at[1] < 3) padded[i] = w.at(at);
  }
  return {shape, padded};
}

// "Space to depth": each pixel gains a fourth channel of zero, a block of 2 × wide pixels becomes
// one pixel of 8·wide channels, and the stride of 2 becomes 1. In each block wide/2 of the 7×7
// windows start, so each filter is repeated at that many offsets. In NHWC, those outputs lie in
// memory just where neighbouring pixels would.
inline WideStem foldedStem(int64_t channels, const Array& w) {
  const int wide = int(channels / 8), windows = wide / 2;
  const int64_t filters = w.dims[0];
  const ConvolutionShape shape = {.x = {1, channels, kBlockRows, blockColumns(wide)},
                                  .w = {windows * filters, channels, kTapsDown, tapsAcross(wide)}};
  Array folded(shape.w);
  for (int64_t i = 0; i < folded.size(); ++i) {
    const Index at = indexOf(i, shape.w);
    const int64_t window = at[0] / filters, colour = at[1] % 4, pixel = at[1] / 4;
    const int64_t r = at[2] * 2 + pixel / wide - 1;
    const int64_t s = at[3] * wide + pixel % wide - 1 - 2 * window;
    if (colour < 3 && r >= 0 && s >= 0 && s < 7) folded[i] = w.at({at[0] % filters, colour, r, s});
  }
  return {shape, folded};
}

// The stem, in each slice, gains a kernel that repacks its pixels, and gets weights to match.
inline void widenStem(const Target& target, const Tensors& tensors, int64_t channels,
                      std::vector<PlacedLayer>& layers) {
  const Layer& stem = layers.front().layer;
  const Array w = tensors.filters(stem).read();
  const WideStem wide = channels == 4 ? paddedStem(stem.shape, w) : foldedStem(channels, w);
  const DeviceTensor filters = uploaded(target, "stem filters", wide.w);
  const DeviceTensor bias =
      uploaded(target, "stem bias", repeatedBias(wide.shape, tensors.bias(stem).read()));

  for (PlacedLayer& placed : layers) {
    if (placed.layer.x != kImages) continue;
    const int64_t images = placed.images();
    const DeviceTensor x = tensors.images(kReduced, wide.shape.x, 0, images);  // free until 1.0
    placed.steps = {packPixels(stem.name, placed.x, x),
                    reshapedLayer(placed, withBatch(wide.shape, images), x, filters, bias)};
  }
}

}  // namespace course::resnet
