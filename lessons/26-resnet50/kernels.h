// The network's own kernels, as steps. They only move memory. All tensors are fp16 and NHWC.
#pragma once

#include "../../common/cudnn/step.h"
#include "layer.h"

namespace course::resnet {

// 3×3 with stride 2, on 112×112×64.
Step maxPool(const std::string& name, const DeviceTensor& x, const DeviceTensor& y);

// The mean of 7×7×2048 over its pixels, in fp32.
Step averagePool(const std::string& name, const DeviceTensor& x, const DeviceTensor& y);

// For stem.h. Gives each pixel a fourth channel of zero. If y has 16, 32 or 64 channels, it also
// adds a border, and puts the pixels of each block of 2 × `wide` side by side as channels.
Step packPixels(const std::string& name, const DeviceTensor& x, const DeviceTensor& y);

// That border is 4 where the network pads by 3, so a block's first 7×7 window starts at pixel 1,
// and its last ends at pixel wide + 5. The taps are the blocks that they reach.
inline constexpr int kTapsDown = 4, kBlockRows = kSide / 2 + kTapsDown - 1;
constexpr int tapsAcross(int wide) { return (wide + 5) / wide + 1; }
constexpr int blockColumns(int wide) { return kSide / wide + tapsAcross(wide) - 1; }

// For merged_shortcuts.h. Copies the pixels that a shortcut of stride 2 reads. y has all the images
// of the first plane, then those of the second, and so on.
Step copyToPlanes(const std::string& name, const DeviceTensor& x, const DeviceTensor& y);

}  // namespace course::resnet

#ifndef COURSE_COMPILED
#include "kernels-inl.h"
#endif
