// The energy of one run, from a meter far slower than a run. Lesson 24 uses it.
#pragma once

#include <algorithm>
#include <chrono>
#include <deque>
#include <functional>

#include "energy_meter.h"

namespace course {

// Totals so far or, as a window, the difference between two such readings.
struct Reading {
  double joules, runs, seconds;
};

// A reading taken between two updates is stale by up to a whole period, so the window opens and
// closes just as the counter moves. `poll` must keep the work running.
Reading meteredWindow(const std::function<Reading()>& poll);

// Work for the GPU to repeat. About a millisecond's worth keeps the count of runs precise.
struct Batch {
  std::function<void()> launch;
  int64_t runs;
  double microseconds;

  class Queue;
};

// Reading the meter can take milliseconds, and a GPU that waited would add idle energy to the
// runs. So some 30 ms of batches stay queued, each with an event that tells when it has ended.
class Batch::Queue {
 public:
  // `meter` must outlive the queue, whose destructor waits for the stream.
  Queue(const EnergyMeter& meter, cudaStream_t stream, Batch batch);

  // Fills the queue up, and reads the meter.
  Reading poll();

 private:
  const EnergyMeter* meter_;
  std::shared_ptr<CUstream_st> stream_;
  Batch batch_;
  size_t depth_;
  std::deque<std::unique_ptr<CUevent_st, Release<cudaEventDestroy>>> queued_;
  std::chrono::steady_clock::time_point began_ = std::chrono::steady_clock::now();
  int64_t runs_ = 0;
};

}  // namespace course

#ifndef COURSE_COMPILED
#include "energy_window-inl.h"
#endif
