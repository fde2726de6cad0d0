// The whole encoder in float64, for one clip. It reads the weights, and knows nothing of the steps.
#pragma once

#include "../../common/reference/attention.h"
#include "../../common/reference/block_steps.h"
#include "../../common/reference/convolution.h"
#include "../../common/reference/matmul.h"
#include "../../common/reference/norms.h"
#include "encoder.h"

namespace course::whisper::float64 {

inline constexpr double kNormEpsilon = 1e-5;

inline Expected biased(const DotProducts& sums, const Affine& layer) {
  return plus(withinBound(sums, kType, {}), layer.bias.read());
}

inline Array convolvedWithGelu(const Array& x, const Affine& filters, int64_t stride) {
  const Array w = filters.weights.read();
  const ConvolutionShape shape = {x.dims, w.dims, {0, 1}, {0, 1}, {1, stride}};
  return valuesIn(gelu(biased(convolutionReference(shape, x, w), filters)));
}

inline Expected projected(const Array& x, const Affine& layer) {
  return biased(matmulReference(x, layer.weights.transposed().read()), layer);
}

inline Array normed(const Array& x, const Affine& norm) {
  const NormReference rows({{1, x.dims[1], 1}, kNormEpsilon}, x);
  return valuesIn(rows.y(norm.weights.read(), norm.bias.read()));
}

// What a view with that layout and offset would hold, in row-major order.
inline Array gathered(const Array& from, const Layout& layout, int64_t first = 0) {
  Array values(layout.dims);
  forEachOffset(layout, 0, values.size(),
                [&](int64_t position, int64_t offset) { values[position] = from[first + offset]; });
  return values;
}

inline Array attended(const Array& qkv) {
  const int64_t tokens = qkv.dims[1];
  const AttentionShape shape = {1, kHeads, tokens, tokens, kWidth / kHeads};
  const Layout third = bshd(shape.q(), 3);
  const AttentionInputs in = {gathered(qkv, third), gathered(qkv, third, kWidth),
                              gathered(qkv, third, 2 * kWidth)};
  const Array byHead = valuesIn(attentionReference(shape, in, kType).o);
  Array byToken = gathered(byHead, transposed(packed(byHead.dims), 1, 2));
  byToken.dims = {1, tokens, kWidth};
  return byToken;
}

// From (1, mels, 1, 2·tokens) to (1, tokens, width).
inline Array encoded(const Weights& w, const Array& features) {
  Array byChannel = convolvedWithGelu(convolvedWithGelu(features, w.conv1, 1), w.conv2, 2);
  byChannel.dims = {1, kWidth, byChannel.dims[3]};
  Array x = valuesIn(plus(given(transposed(byChannel)), w.positions.read()));
  for (const Block& each : w.blocks) {
    const Array qkv = valuesIn(projected(normed(x, each.norm1), each.qkv));
    x = valuesIn(plus(projected(attended(qkv), each.out), x));
    const Array hidden = valuesIn(gelu(projected(normed(x, each.norm2), each.up)));
    x = valuesIn(plus(projected(hidden, each.down), x));
  }
  return normed(x, w.finalNorm);
}

}  // namespace course::whisper::float64
