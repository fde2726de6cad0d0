// Attention of e4m3 operands in float64.
// docs/tolerances/attention-variants.md derives the bounds.
#pragma once

#include "../../common/reference/attention.h"

namespace course {

// Q, K and V as their e4m3 bytes hold them, and the factors that make them real values.
struct Fp8AttentionInputs {
  AttentionInputs stored;
  double descaleQ, descaleK, descaleV;
  double scaleP;

  AttentionInputs real() const;
};

// O in real values, before it is scaled and rounded. There is no mask.
Expected fp8AttentionReference(const AttentionShape& shape, const Fp8AttentionInputs& in);

}  // namespace course

#ifndef COURSE_COMPILED
#include "fp8_attention-inl.h"
#endif
