// The card and the release of cuDNN that a rule or a fault is asked about.
#pragma once

#include <cudnn.h>

namespace course {

struct CardAndRelease {
  int capability;  // major·10 + minor: 90 is Hopper
  size_t version = cudnnGetVersion();

  // 8 for Ampere and Ada, 9 for Hopper, 10 for a B200.
  int major() const { return capability / 10; }
};

}  // namespace course
