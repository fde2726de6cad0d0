// --sweep N for lessons 13 and 14: seeded random norms, forward and backward, built by
// cudnn/norm.h.
#pragma once

#include "../cases/sweep_tally.h"
#include "batch_norm_layer.h"

namespace course {

void sweepBatchNorms(Lesson& lesson, const Target& target, int64_t count);

// Layer norm and RMS norm, in turns.
void sweepRowNorms(Lesson& lesson, const Target& target, int64_t count);

}  // namespace course

#ifndef COURSE_COMPILED
#include "norm_sweep-inl.h"
#endif
