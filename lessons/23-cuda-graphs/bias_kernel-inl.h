// The definitions for bias_kernel.h.
#pragma once

#include <cuda_fp16.h>

#include "../../common/cudnn/core/inline.h"
#include "../../common/run/kernel_launch.h"
#include "bias_kernel.h"

namespace course {
namespace bias_kernel {

struct Add {
  const __half *x, *bias;
  __half* y;
  int count, channels;

  __host__ __device__ void operator()(int i) const {  // NHWC: the channel varies fastest
    y[i] = __float2half(__half2float(x[i]) + __half2float(bias[i % channels]));
  }
};

static __global__ void addEach(Add add) {
  const int i = int(blockIdx.x * blockDim.x + threadIdx.x);
  if (i < add.count) add(i);
}

}  // namespace bias_kernel

COURSE_INLINE Kernel biasKernel(const DeviceTensor& x, const DeviceTensor& bias,
                                const DeviceTensor& y) {
  const auto halves = [](const DeviceTensor& each) { return static_cast<__half*>(each.data()); };
  const bias_kernel::Add add = {halves(x), halves(bias), halves(y), int(elementCount(y.dims())),
                                int(y.dims()[1])};

  // On the handle's stream: a kernel sent anywhere else would be left out of the capture.
  const auto onGpu = [add](cudaStream_t stream) {
    launchThreads(stream, add.count, bias_kernel::addEach, add);
  };
  const auto onHost = [add] {
    for (int i = 0; i < add.count; ++i) add(i);
  };
  return {onGpu, onHost};
}

}  // namespace course
