// A yardstick: an fp32 convolution as a plain CUDA kernel, without cuDNN.
#pragma once

#include "../../common/cudnn/core/convolution_shape.h"
#include "../../common/cudnn/device_tensor.h"

namespace course {

// For packed NCHW tensors on the GPU, and one group.
void launchDirectConvolution(cudaStream_t stream, const ConvolutionShape& shape,
                             const DeviceTensor& x, const DeviceTensor& w, const DeviceTensor& y);

}  // namespace course

#ifndef COURSE_COMPILED
#include "direct_convolution-inl.h"
#endif
