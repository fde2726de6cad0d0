// Times work on the GPU. docs/performance.md describes the method.
#pragma once

#include <vector>

#include "core/capture.h"

namespace course {

double medianOf(std::vector<double> samples);

double eventMicroseconds(cudaStream_t stream, const Launch& launch);

GraphInstance captureRepeats(cudaStream_t stream, const Launch& launch, int repeats);

// The median time of one launch. A cudnnBackendExecute costs the host more than a small kernel
// takes, so about a millisecond's worth of launches is captured in a CUDA graph and replayed.
// scripts/course/bench/timing.py times PyTorch in the same way.
double medianMicroseconds(cudaStream_t stream, const Launch& launch, int samples = 21);

// The same, after a pause if the launch is long. Heavy work holds a card at its power limit, and
// whatever is timed next runs at a lower clock. `make bench` gives PyTorch's peers the same pause.
double restedMicroseconds(cudaStream_t stream, const Launch& launch, int samples = 21);

}  // namespace course

#ifndef COURSE_COMPILED
#include "timing-inl.h"
#endif
