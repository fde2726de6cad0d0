// A U-Net step in bf16: its memory and its checks.
#pragma once

#include "../run/lesson.h"
#include "vision_flags.h"

namespace course {

// NCHW.
struct UNetStep {
  UNetStep(Lesson& lesson, const Dims& input, int64_t groups);

  // `doubled` exactly, and y within a bound, both from x.
  void check(Lesson& lesson) const;

  int64_t groups;
  DeviceTensor x, doubled, normed, y;
  DeviceTensor filterOfOnes, rowOfOnes;
  DeviceTensor scale, bias;  // fp32, (N, C, 1, 1): the same for every picture
  float epsilon = 1e-5F;
};

}  // namespace course

#ifndef COURSE_COMPILED
#include "unet_step-inl.h"
#endif
