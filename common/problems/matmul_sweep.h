// --sweep N for lesson 11: seeded random sizes, batches, types and forms.
#pragma once

#include "../cases/matmul_problem.h"
#include "../cases/sweep_tally.h"
#include "../cudnn/graph.h"
#include "../reference/matmul.h"
#include "../run/operands.h"

namespace course {

// The lesson's own code, which is what the sweep tests.
struct MatmulUnderTest {
  std::vector<MatmulForm> (*forms)(int64_t batch, const MatmulShape&);
  Descriptor (*operation)(const Descriptor& a, const Descriptor& b, const Descriptor& c,
                          cudnnDataType_t accumulator);
};

// Draws only 16-bit types, as the lesson takes. On fp32 data the cuBLASLt engine of cuDNN 9.19 uses
// TF32, and has no note that says so.
void sweepMatmuls(Lesson& lesson, const Target& target, int64_t count,
                  const MatmulUnderTest& tested);

}  // namespace course

#ifndef COURSE_COMPILED
#include "matmul_sweep-inl.h"
#endif
