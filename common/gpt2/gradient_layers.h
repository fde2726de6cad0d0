// The gradients of GPT-2's norm, GELU and attention as cuDNN graphs: lessons 14, 09 and 18.
#pragma once

#include "layers.h"

namespace course::gpt2 {

// Writes dx and both of the layer's `gradients`.
Step normGradient(const DeviceTensor& dy, const DeviceTensor& x, const NormStatistics& statistics,
                  const Parameters& layer, const Parameters& gradients, const DeviceTensor& dx);

// dx = (dy·w)·GELU'(x), with the gradient as the matmul's epilogue.
Step productAndGeluGradient(const DeviceTensor& dy, const DeviceTensor& w, const DeviceTensor& x,
                            const DeviceTensor& dx);

// dx = dy·GELU'(x), as a graph of its own. Only the benchmark takes it, to compare.
Step geluGradient(const DeviceTensor& dy, const DeviceTensor& x, const DeviceTensor& dx);

// fp32. With no accumulator, dQ is summed in a fixed order: see lesson 20.
struct AttentionScratch {
  DeviceTensor rowSums;                     // (B, H, S, 1)
  std::optional<DeviceTensor> accumulator;  // (B, H, S, D)
};

// dQ, dK and dV are written side by side, where the projection's gradient reads them.
Step attentionGradient(const AttentionShape& shape, const DeviceTensor& dO, const DeviceTensor& qkv,
                       const DeviceTensor& o, const DeviceTensor& stats,
                       const AttentionScratch& scratch, const DeviceTensor& dQkv);

}  // namespace course::gpt2

#ifndef COURSE_COMPILED
#include "gradient_layers-inl.h"
#endif
