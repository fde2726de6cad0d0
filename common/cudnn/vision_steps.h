// Hardswish and nearest upsampling, from what cuDNN 9.19 has. Written out in lesson 34.
#pragma once

#include "convolution.h"
#include "convolution_backward.h"
#include "layers.h"
#include "pointwise.h"
#include "pointwise_parameters.h"

namespace course {

// y = x·ReLU6(x + 3) / 6, for which there is no mode. `three` and `sixth` are scalars, and the
// three edges take the UIDs from `edges` on.
inline std::vector<Descriptor> hardswish(const Descriptor& x, const Descriptor& three,
                                         const Descriptor& sixth, const Descriptor& y,
                                         const Layout& layout, int64_t edges) {
  const auto edge = [&] { return virtualTensor(edges++, CUDNN_DATA_FLOAT, layout); };
  const Descriptor shifted = edge(), gate = edge(), gated = edge();
  return {pointwise(CUDNN_POINTWISE_ADD, x, three, shifted),
          activationForward({.mode = CUDNN_POINTWISE_RELU_FWD, .upperClip = 6}, shifted, gate),
          pointwise(CUDNN_POINTWISE_MUL, x, gate, gated),
          pointwise(CUDNN_POINTWISE_MUL, gated, sixth, y)};
}

// A matrix of zeros and ones, (W, 4·W). It turns a row of a picture into two rows, each with every
// pixel twice.
inline Array doublingMatrix(int64_t width) {
  Array matrix({width, 4 * width});
  for (int64_t to = 0; to < 4 * width; ++to) matrix[to / 2 % width * 4 * width + to] = 1;
  return matrix;
}

// Copies each pixel of x to a square of 2×2 in y. Both are NCHW.
inline Step doubledByMatmul(const DeviceTensor& x, const DeviceTensor& matrix,
                            const DeviceTensor& y) {
  const int64_t width = x.dims()[3], rows = elementCount(x.dims()) / width;
  return linear("upsampling", x.reshaped({rows, width}), matrix, y.reshaped({rows, 4 * width}));
}

// The same in any layout, as a transposed convolution does it whose stride is its filter's size.
// `ones` is (C, 1, 2, 2): a filter for each channel, full of ones.
inline Descriptor doubledByConvolution(const Descriptor& x, const Descriptor& ones,
                                       const Descriptor& y, const Dims& yDims) {
  const ConvolutionShape halving = {.x = yDims, .w = {yDims[1], 1, 2, 2}, .stride = {2, 2}};
  return convolutionBackwardData(convolutionMath(halving), x, ones, y);
}

}  // namespace course
