// The definitions for energy_window.h.
#pragma once

#include "core/inline.h"
#include "energy_window.h"

namespace course {

COURSE_INLINE Reading meteredWindow(const std::function<Reading()>& poll) {
  constexpr int kLeastUpdates = 5;
  constexpr double kLeastSeconds = 0.45, kLeastRuns = 50, kPatienceSeconds = 5;
  Reading last = poll();
  const double deadline = last.seconds + kPatienceSeconds;
  const auto nextUpdate = [&] {
    const double before = last.joules;
    do {
      last = poll();
      if (last.joules < before) throw NoMeter("the energy counter went backwards");
      if (last.seconds > deadline) throw NoMeter("too few meter updates or runs for a window");
    } while (last.joules == before);
    return last;
  };
  nextUpdate();  // this period began before the work did, and the next lets the power settle
  const Reading start = nextUpdate();
  for (int updates = 1;; ++updates) {
    const auto [joules, runs, seconds] = nextUpdate();
    const Reading window = {joules - start.joules, runs - start.runs, seconds - start.seconds};
    if (updates >= kLeastUpdates && window.seconds >= kLeastSeconds && window.runs >= kLeastRuns)
      return window;
  }
}

COURSE_INLINE Batch::Queue::Queue(const EnergyMeter& meter, cudaStream_t stream, Batch batch)
    : meter_(&meter),
      stream_(stream, Release<cudaStreamSynchronize>()),
      batch_(std::move(batch)),
      depth_(size_t(std::clamp(30'000 / batch_.microseconds, 2.0, 64.0))) {}

COURSE_INLINE Reading Batch::Queue::poll() {
  while (queued_.size() < depth_) {
    batch_.launch();
    cudaEvent_t ended = nullptr;
    COURSE_CHECK(cudaEventCreateWithFlags(&ended, cudaEventDisableTiming));
    queued_.emplace_back(ended);
    COURSE_CHECK(cudaEventRecord(ended, stream_.get()));
  }
  const double joules = meter_->joules();
  for (; !queued_.empty(); queued_.pop_front(), runs_ += batch_.runs) {
    const cudaError_t status = cudaEventQuery(queued_.front().get());
    if (status == cudaErrorNotReady) break;
    checkStatus(status, "cudaEventQuery");
  }
  if (queued_.empty() && depth_ < 256) depth_ *= 2;  // the queue ran dry: this meter is slower
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - began_;
  return {joules, double(runs_), elapsed.count()};
}

}  // namespace course
