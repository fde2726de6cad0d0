// Each forward layer's reference, from the inputs that the layer really had. A layer that treats
// all rows alike is checked on its first 32. docs/tolerances/gpt2.md has the bounds.
#pragma once

#include "layers.h"

namespace course::gpt2 {

// `tokens` is (1, B, S), and x has a row for each.
Verification verifyEmbedding(const DeviceTensor& tokens, const Model<DeviceTensor>& model,
                             const DeviceTensor& x);

Verification verifyProduct(const DeviceTensor& a, const DeviceTensor& b, const DeviceTensor& c,
                           const Epilogue& epilogue, const NumericalNotes& notes);

Verification verifyNorm(const DeviceTensor& x, const Parameters& layer, const DeviceTensor& y);

// Q is in `queries`, and K and V are in `cache`. With `lengths`, each sequence has only that many
// keys.
Verification verifyAttention(AttentionShape shape, const DeviceTensor& queries,
                             const DeviceTensor& cache, const DeviceTensor& o,
                             const std::optional<DeviceTensor>& lengths = {});

}  // namespace course::gpt2

#ifndef COURSE_COMPILED
#include "layer_checks-inl.h"
#endif
