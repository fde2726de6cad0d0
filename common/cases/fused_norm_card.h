// The cards on which cuDNN fuses a batch norm into its convolutions.
#pragma once

#include "../run/lesson.h"

namespace course {

inline void requireFusedNormCard(const Lesson& lesson) {
  const int capability = lesson.gpu().capability();
  if (capability >= kAmpere && capability <= kHopper) return;
  throw Skip("a convolution with a prologue and GEN_STATS needs Ampere, Ada or Hopper");
}

}  // namespace course
