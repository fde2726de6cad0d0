// The cards on which cuDNN fuses a batch norm into its convolutions.
#pragma once

#include "../run/lesson.h"

namespace course {

inline void requireFusedNormCard(const Lesson& lesson) {
  const int capability = lesson.gpu().capability();
  if (capability >= kAmpere && capability != kAda && capability <= kHopper) return;
  throw Skip("only Ampere and Hopper have an engine for a data gradient with BN_BWD_WEIGHTS");
}

}  // namespace course
