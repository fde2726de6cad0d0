// --sweep for lesson 10: seeded random poolings, forward and backward, through the library's steps.
#pragma once

#include "../cases/sweep_tally.h"
#include "pooling_problem.h"

namespace course {

// Each problem takes one of `kinds`. A failure prints its problem's flags, and the sweep goes on.
void sweepPooling(Lesson& lesson, const Target& target, int64_t count,
                  const std::vector<PoolingKind>& kinds);

}  // namespace course

#ifndef COURSE_COMPILED
#include "pooling_sweep-inl.h"
#endif
