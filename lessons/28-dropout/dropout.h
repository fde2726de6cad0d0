// Attention with dropout in float64, for a given mask.
// docs/tolerances/attention-variants.md derives the bounds.
#pragma once

#include "../../common/reference/attention.h"
#include "../../common/reference/attention_gradients.h"

namespace course {

// `mask` is (B, H, Sq, Skv), with 1 for what is kept. Dropout leaves the statistics alone.
Expected dropoutReference(const AttentionShape& shape, const AttentionInputs& in, const Array& mask,
                          double keep, cudnnDataType_t type);

// With no mask or a top-left causal one, one key head for each query head, and at most 2^23
// elements in a tensor.
AttentionGradients dropoutGradientsReference(const AttentionShape& shape, const AttentionInputs& in,
                                             const Array& dO, const Array& mask, double keep,
                                             cudnnDataType_t type);

}  // namespace course

#ifndef COURSE_COMPILED
#include "dropout-inl.h"
#endif
