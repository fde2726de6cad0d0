// The definitions for timing.h.
#pragma once

#include <algorithm>
#include <chrono>
#include <thread>

#include "core/inline.h"
#include "timing.h"

namespace course {

COURSE_INLINE double medianOf(std::vector<double> samples) {
  std::ranges::sort(samples);
  return samples.at(samples.size() / 2);
}

COURSE_INLINE double eventMicroseconds(cudaStream_t stream, const Launch& launch) {
  const auto recordEvent = [&] {
    cudaEvent_t created = nullptr;
    COURSE_CHECK(cudaEventCreate(&created));
    std::unique_ptr<CUevent_st, Release<cudaEventDestroy>> event(created);
    COURSE_CHECK(cudaEventRecord(created, stream));
    return event;
  };
  // The first launch keeps the GPU busy while the host queues the rest, so no host time is counted.
  launch();
  const auto start = recordEvent();
  launch();
  const auto stop = recordEvent();
  COURSE_CHECK(cudaEventSynchronize(stop.get()));
  float milliseconds = 0;
  COURSE_CHECK(cudaEventElapsedTime(&milliseconds, start.get(), stop.get()));
  return 1e3 * milliseconds;
}

COURSE_INLINE GraphInstance captureRepeats(cudaStream_t stream, const Launch& launch, int repeats) {
  return instantiate(captureGraph(stream, [&] {
    for (int i = 0; i < repeats; ++i) launch();
  }));
}

COURSE_INLINE double medianMicroseconds(cudaStream_t stream, const Launch& launch, int samples) {
  const double rough = eventMicroseconds(stream, launch);  // also the warm-up
  if (!canCapture(stream)) return rough;
  const int repeats = int(std::clamp(1000 / rough, 1.0, 50.0));
  if (rough > 10'000) samples = std::min(samples, 3);
  const auto graph = captureRepeats(stream, launch, repeats);
  std::vector<double> times(static_cast<size_t>(samples));
  for (double& time : times) {
    time = eventMicroseconds(stream, [&] { COURSE_CHECK(cudaGraphLaunch(graph.get(), stream)); }) /
           repeats;
  }
  return medianOf(times);
}

COURSE_INLINE double restedMicroseconds(cudaStream_t stream, const Launch& launch, int samples) {
  constexpr double kLongMicroseconds = 100;
  constexpr std::chrono::milliseconds kRest(300);
  if (eventMicroseconds(stream, launch) > kLongMicroseconds) std::this_thread::sleep_for(kRest);
  return medianMicroseconds(stream, launch, samples);
}

}  // namespace course
