// The one step of the block that is a kernel of our own.
#pragma once

#include "../../common/cudnn/step.h"

namespace course {

// y = x + bias, in fp16 NHWC. Its twin does the same arithmetic in a loop on the host.
Kernel biasKernel(const DeviceTensor& x, const DeviceTensor& bias, const DeviceTensor& y);

}  // namespace course

#ifndef COURSE_COMPILED
#include "bias_kernel-inl.h"
#endif
