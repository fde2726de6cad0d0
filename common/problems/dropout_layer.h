// Causal attention with dropout: its flags, its memory, the checks of its mask, and its dump.
#pragma once

#include "../cases/random_attention.h"
#include "../reference/dropout.h"
#include "../run/wiring.h"

namespace course {

struct DropoutOptions {
  AttentionShape shape;
  cudnnDataType_t type;
  double keep;
  int64_t seed;
  bool forwardOnly;
};

DropoutOptions dropoutFlags(Flags& flags);

struct DropoutLayer : AttentionTensors {
  // Throws NoEngine if the guard refuses the shape.
  DropoutLayer(Lesson& lesson, const DropoutOptions& options);

  // Reads the mask that a run has left, checks its rate, and computes `expected` from it.
  void takeMask(Lesson& lesson);

  // Between the mask that was taken, and the one that is in memory now.
  double shareOfSameBits() const;

  // Holds if `share` of the mask's bits is within six standard deviations of `probability`.
  void requireShare(Lesson& lesson, const std::string& what, double share,
                    double probability) const;

  void dump(Lesson& lesson, const std::vector<DumpedOutput>& outputs, const Array& dO = {}) const;

  double keep;
  DeviceTensor mask;
  DeviceTensor seed, offset;  // one int64 each
  AttentionInputs stored;
  Array taken;  // 0 wherever the causal mask hides the key
  AttentionExpected expected;
};

struct DropoutGradients {
  // Also writes the reference's O and statistics, so that an error is the backward pass's own.
  DropoutGradients(Lesson& lesson, const DropoutLayer& layer);

  // Checks and dumps all three.
  void check(Lesson& lesson, const DropoutLayer& layer) const;

  DeviceTensor dO, dq, dk, dv, rowSums, accumulator;
  AttentionGradients expected;
};

}  // namespace course

#ifndef COURSE_COMPILED
#include "dropout_layer-inl.h"
#endif
