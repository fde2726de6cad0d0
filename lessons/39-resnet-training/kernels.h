// The steps that are left outside the convolutions, as kernels of the lesson's own. Each makes one
// pass over its tensors.
#pragma once

#include "../../common/cudnn/fused_norm.h"

namespace course::training {

// A kernel that sums channels has at most so many threads, each with two partial sums of eight.
inline constexpr int kSummingThreads = 1 << 17;

// What GEN_STATS gives, for a convolution whose engine lacks it.
Step channelSums(const FusedNorm& norm, const DeviceTensor& partialSums);

// The maximum of ReLU(norm(x)) in 3×3 windows with a stride of 2. `winners` has each one's place in
// its window, or a place outside it where ReLU let nothing through.
Step normAndPool(const FusedNorm& norm, const DeviceTensor& pooled, const DeviceTensor& winners);

// y = ReLU(norm(x) + shortcut), where the shortcut is stored, or has a norm but no ReLU of its own.
Step join(const FusedNorm& norm, const LayerInput& shortcut, const DeviceTensor& y,
          const DeviceTensor& gates);

// Each picture's loss, and the gradient of their mean times the LossScale in `scaling`.
Step crossEntropy(const DeviceTensor& logits, const DeviceTensor& bias, const DeviceTensor& labels,
                  const DeviceTensor& scaling, const DeviceTensor& losses,
                  const DeviceTensor& dLogits);

Step biasGradient(const DeviceTensor& dLogits, const DeviceTensor& dBias);

// The next three also give what BN_BWD_WEIGHTS would: the norm's dScale, dBias, a, b and c.

// d = (d + dBranch) where the gate was open, and 0 elsewhere.
Step joinGradient(const DeviceTensor& d, const DeviceTensor& dBranch, const DeviceTensor& gates,
                  const FusedNorm& norm, const DeviceTensor& partialSums);

// For a d that is known already.
Step gradientSums(const DeviceTensor& d, const FusedNorm& norm, const DeviceTensor& partialSums);

// The pooled picture's gradient is dShortcut + dBranch. Each of its elements goes to its winner.
Step poolGradient(const DeviceTensor& dShortcut, const DeviceTensor& dBranch,
                  const DeviceTensor& winners, const DeviceTensor& d, const FusedNorm& norm,
                  const DeviceTensor& partialSums);

}  // namespace course::training

#ifndef COURSE_COMPILED
#include "kernels-inl.h"
#endif
