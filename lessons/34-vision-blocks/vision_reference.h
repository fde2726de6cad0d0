// The MobileNet block's layers, the whole block and the U-Net step, in float64.
#pragma once

#include "../../common/reference/block_steps.h"
#include "../../common/reference/convolution.h"

namespace course {

inline constexpr cudnnDataType_t kVisionType = CUDNN_DATA_BFLOAT16;

// With the padding that keeps the picture's size.
inline ConvolutionShape sameSize(const Dims& x, const Dims& w) {
  return {x, w, {w[2] / 2, w[3] / 2}};
}

// Of that convolution, before its bias.
Expected sumsOf(const Array& x, const Array& w, const NumericalNotes& notes = {});

// The filters and biases of the expansion, the depthwise layer and the projection.
struct MobileWeights {
  Array w1, b1, w2, b2, w3, b3;
};

// The sample is the last picture.
Expected mobileNetReference(const Array& x, const MobileWeights& weights);

// Each pixel of x, copied to a square of 2×2.
Array doubledPictures(const Array& x);

// SiLU of the group norm. `scale` and `bias` are (1, C, 1, 1).
Expected groupNormAndSilu(Array x, int64_t groups, float epsilon, const Array& scale,
                          const Array& bias);

}  // namespace course

#ifndef COURSE_COMPILED
#include "vision_reference-inl.h"
#endif
