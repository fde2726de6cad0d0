// The one step of the block that is a kernel of our own.
#pragma once

#include "../../common/cudnn/device_tensor.h"

namespace course {

// y = x + bias, in fp16 NHWC. For a profile, the same arithmetic runs in a loop on the host.
void launchBias(const Target& target, const DeviceTensor& x, const DeviceTensor& bias,
                const DeviceTensor& y);

}  // namespace course

#ifndef COURSE_COMPILED
#include "bias_kernel-inl.h"
#endif
