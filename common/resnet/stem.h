// The first convolution, rewritten over more channels: tensor cores do badly on three.
#pragma once

#include "../cudnn/core/array.h"
#include "kernels.h"

namespace course::resnet {

struct PackedStem {
  ConvolutionShape shape;  // for one image
  Array w;
  void (*pack)(const Gpu&, int64_t images, const void* x, void* y);
};

// "Space to depth": each pixel gains a fourth channel of zero, a block of 2 × kWide pixels becomes
// one pixel of 8·kWide channels, and the stride of 2 becomes 1. In each block kWide/2 of the 7×7
// windows start, so each filter is repeated at that many offsets. In NHWC, those outputs lie in
// memory just where neighbouring pixels would.
template <int kWide>
PackedStem foldedStem(const Array& w) {
  // PackPixels writes a border of 4 where the network pads by 3, so a block's first window starts
  // at pixel 1, and its last ends at pixel kWide + 5. The taps are the blocks that they reach.
  constexpr int kWindows = kWide / 2, kTapsDown = 4, kTapsAcross = (kWide + 5) / kWide + 1;
  constexpr int kRows = kSide / 2 + kTapsDown - 1, kColumns = kSide / kWide + kTapsAcross - 1;
  const int64_t filters = w.dims[0], channels = int64_t{8} * kWide;
  const ConvolutionShape shape = {.x = {1, channels, kRows, kColumns},
                                  .w = {kWindows * filters, channels, kTapsDown, kTapsAcross}};
  Array folded(shape.w);
  for (int64_t i = 0; i < folded.size(); ++i) {
    const Index at = indexOf(i, shape.w);
    const int64_t window = at[0] / filters, colour = at[1] % 4, pixel = at[1] / 4;
    const int64_t r = at[2] * 2 + pixel / kWide - 1;
    const int64_t s = at[3] * kWide + pixel % kWide - 1 - 2 * window;
    if (colour < 3 && r >= 0 && s >= 0 && s < 7) folded[i] = w.at({at[0] % filters, colour, r, s});
  }
  return {shape, folded, launchOver<PackPixels<2, 4, kRows, kWide, kColumns>>};
}

// `channels` is 16, 32 or 64 for a folded stem, or 4 for one that only gains a channel of zeros.
inline PackedStem packedStem(ConvolutionShape shape, const Array& w, int64_t channels) {
  if (channels == 16) return foldedStem<2>(w);
  if (channels == 32) return foldedStem<4>(w);
  if (channels == 64) return foldedStem<8>(w);
  shape.x[1] = shape.w[1] = channels;
  Array padded(shape.w);
  for (int64_t i = 0; i < padded.size(); ++i) {
    const Index at = indexOf(i, shape.w);
    if (at[1] < 3) padded[i] = w.at(at);
  }
  return {shape, padded, launchOver<PackPixels<1, 0, kSide>>};
}

// The bias of a stem whose filters are repeated.
inline Array repeatedBias(const PackedStem& stem, const Array& bias) {
  Array repeated(stem.shape.bias());
  for (int64_t i = 0; i < repeated.size(); ++i) repeated[i] = bias[i % bias.size()];
  return repeated;
}

}  // namespace course::resnet
