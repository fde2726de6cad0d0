// The definitions for direct_convolution.h.
#pragma once

#include "../../common/cudnn/core/inline.h"
#include "../../common/run/kernel_launch.h"
#include "direct_convolution.h"

namespace course {

struct DirectShape {
  int c, h, w, k, r, s, p, q;  // x is (N,C,H,W), w is (K,C,R,S), y is (N,K,P,Q)
  int padH, padW, strideH, strideW, outputs;
};

// One thread for each output, on packed NCHW. Every thread reads all of its inputs for itself.
static __global__ void directConvolution(const float* x, const float* w, float* y, DirectShape d) {
  const int i = int(blockIdx.x * blockDim.x + threadIdx.x);
  if (i >= d.outputs) return;
  const int q = i % d.q, p = i / d.q % d.p, k = i / d.q / d.p % d.k, n = i / d.q / d.p / d.k;
  float sum = 0;
  for (int c = 0; c < d.c; ++c) {
    for (int r = 0; r < d.r; ++r) {
      for (int s = 0; s < d.s; ++s) {
        const int row = p * d.strideH + r - d.padH, column = q * d.strideW + s - d.padW;
        if (row < 0 || row >= d.h || column < 0 || column >= d.w) continue;
        sum +=
            x[((n * d.c + c) * d.h + row) * d.w + column] * w[((k * d.c + c) * d.r + r) * d.s + s];
      }
    }
  }
  y[i] = sum;
}

COURSE_INLINE void launchDirectConvolution(cudaStream_t stream, const ConvolutionShape& shape,
                                           const DeviceTensor& x, const DeviceTensor& w,
                                           const DeviceTensor& y) {
  const DirectShape sizes = {int(shape.x[1]),
                             int(shape.x[2]),
                             int(shape.x[3]),
                             int(shape.w[0]),
                             int(shape.w[2]),
                             int(shape.w[3]),
                             int(y.dims()[2]),
                             int(y.dims()[3]),
                             int(shape.prePad[0]),
                             int(shape.prePad[1]),
                             int(shape.stride[0]),
                             int(shape.stride[1]),
                             int(elementCount(y.dims()))};
  launchThreads(stream, sizes.outputs, directConvolution, static_cast<const float*>(x.data()),
                static_cast<const float*>(w.data()), static_cast<float*>(y.data()), sizes);
}

}  // namespace course
