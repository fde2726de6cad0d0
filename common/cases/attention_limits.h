// Attention problems that the lessons refuse at once: too many blocks, or too much host memory.
#pragma once

#include "../cudnn/core/attention_shape.h"
#include "../cudnn/replay.h"
#include "shape_flags.h"

namespace course {

// In cuDNN 9.19 a batch of 65,536 plans, and then fails to launch: that is past what CUDA allows
// for a grid's second and third dimensions. The heads are held to the same limit.
void requireLaunchable(const std::string& flags, const AttentionShape& shape);

// The host memory that a lesson takes, in bytes for each element, mostly as copies in float64.
struct AttentionFootprint {
  double operand;            // of Q, K, V and O
  double headScore = 0;      // of one head's scores
  double score = 0;          // of all the scores
  double replayedScore = 0;  // further, if PyTorch replays the graph and stores them
};

// Throws Invalid if the kernel cannot be launched, or the run would not fit in host memory.
void requireWithinLimits(const std::string& flags, const AttentionShape& shape,
                         const AttentionFootprint& each);

}  // namespace course

#ifndef COURSE_COMPILED
#include "attention_limits-inl.h"
#endif
