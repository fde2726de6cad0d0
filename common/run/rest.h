// A pause before timing heavy work.
#pragma once

#include <chrono>
#include <thread>

#include "../support/gpu_turn.h"
#include "gpu.h"

namespace course {

// Large matmuls hold a card at its power limit, and whatever is timed next runs at a lower clock.
// `make bench` gives PyTorch's peers the same pause.
inline void rest(const Gpu& gpu) {
  if (!gpu.present()) return;
  takeGpuAlone();
  COURSE_CHECK(cudaStreamSynchronize(gpu.stream()));
  std::this_thread::sleep_for(std::chrono::milliseconds(300));
}

}  // namespace course
