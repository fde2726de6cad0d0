// The sizes of a MobileNet block and of a U-Net step, from the command line.
#pragma once

#include "../cases/shape_flags.h"

namespace course {

inline constexpr cudnnDataType_t kVisionType = CUDNN_DATA_BFLOAT16;
inline constexpr int64_t kExpansion = 6;  // of the channels, inside the MobileNet block

struct VisionOptions {
  Dims mobile, unet;  // the inputs: N, C, H, W
  int64_t groups;
  bool tune;
};

VisionOptions visionFlags(Flags& flags);

}  // namespace course

#ifndef COURSE_COMPILED
#include "vision_flags-inl.h"
#endif
