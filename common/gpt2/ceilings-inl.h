// The definitions for ceilings.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "ceilings.h"
#include "layers.h"
#include "teams.h"

namespace course::gpt2 {

inline constexpr int kCopiedByTeam = 256;

// A captured cudaMemcpyAsync is slower than a kernel.
struct CopyEights {
  const PackedEight* from;
  PackedEight* to;

  __host__ __device__ void operator()(const Team& team) const {
    const int first = team.index * kCopiedByTeam;
    for (int i = team.rank; i < kCopiedByTeam; i += team.size) to[first + i] = from[first + i];
  }
};

COURSE_INLINE Ceilings measuredCeilings(Lesson& lesson, const Target& target,
                                        const Weights& weights) {
  constexpr int64_t kSide = 8192;
  const DeviceTensor a = weights.flat.view("a", packed({1, kSide, kSide}));
  const DeviceTensor c = matrix(lesson, "c", kSide, kSide);
  const Step multiply = product("ceiling", a, transposedView(a), c);
  const int64_t teams = kSide * kSide / 8 / kCopiedByTeam;
  const Step copy = kernelStep("copy", teams, kCopiedByTeam,
                               CopyEights{elementsOf(a), elementsOf(c)}, 2 * c.bytes());

  Planner planner(lesson, target, {});
  const Ceilings ceilings = {multiply.flops / Program(planner, {multiply}).time("a large matmul"),
                             copy.bytes / Program(planner, {copy}).time("a large copy")};
  std::printf("ceilings: %.0f TFLOP/s and %.2f TB/s\n", ceilings.flops / 1e6, ceilings.bytes / 1e6);
  return ceilings;
}

}  // namespace course::gpt2
