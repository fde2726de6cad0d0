// The definitions for attention_limits.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "attention_limits.h"

namespace course {

COURSE_INLINE void requireLaunchable(const std::string& flags, const AttentionShape& shape) {
  constexpr int64_t kMostBlocks = 65'535;
  if (shape.batch <= kMostBlocks && shape.heads <= kMostBlocks) return;
  throw Invalid(
      flags +
      ": the batch and the heads must each be at most 65535, or the kernel cannot be launched");
}

COURSE_INLINE void requireWithinLimits(const std::string& flags, const AttentionShape& shape,
                                       const AttentionFootprint& each) {
  requireLaunchable(flags, shape);
  const double heads = double(shape.batch) * double(shape.heads);
  const double headScores = double(shape.queries) * double(shape.keys);
  const double operands = 2 * double(elementCount(shape.q()) + elementCount(shape.kv()));
  double bytes = each.operand * operands + (each.headScore + each.score * heads) * headScores;
  if (replayIsListening()) {
    bytes += each.replayedScore * heads * headScores;
    // For grouped heads, the replay repeats K or V once for each query head, and the matmul packs
    // it.
    if (shape.kvHeads < shape.heads) bytes += 16 * heads * double(shape.keys * shape.dim);
  }
  requireMemory(flags, bytes, 1);
}

}  // namespace course
