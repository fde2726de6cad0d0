// What is known of a layer before it has memory: its shape, and which buffers it reads and writes.
#pragma once

#include <optional>

#include "../../common/cudnn/core/convolution_shape.h"
#include "../../common/cudnn/core/pooling_shape.h"

namespace course::resnet {

inline constexpr int kSide = 224;  // of a picture
inline constexpr int kClasses = 1000;

// A block's input is dead once its output is written, so blocks take turns at kEven and kOdd. The
// first stage ends in kHandOver, where its slices of the batch are put together again.
enum Slot { kImages, kEven, kOdd, kReduced, kFiltered, kShortcut, kHandOver, kLogits, kSlots };

enum class Kind { kConvolution, kMaxPool, kAveragePool };

// A shortcut that has become part of its block's last layer: see merged_shortcuts.h.
struct MergedShortcut {
  Slot x;                 // the block's input
  Dims xDims, planeDims;  // for one image; a plane is as large as the 3×3's result

  int64_t copiedPlanes() const { return xDims[1] / planeDims[1]; }
};

struct Layer {
  std::string name;
  ConvolutionShape shape;  // for one image; a pooling has one window for each channel
  Slot x, y;
  std::optional<Slot> z = {};  // the residual
  Kind kind = Kind::kConvolution;
  bool bias = true, relu = true;
  int64_t firstWeight = 0;  // in the weights file, where the bias follows the filters
  int64_t plane = 0;        // y starts this many times its own size into its slot
  std::optional<MergedShortcut> merged = {};

  int64_t weightCount() const {
    return kind == Kind::kConvolution ? elementCount(shape.w) + (bias ? shape.w[0] : 0) : 0;
  }

  PoolingShape pooling() const {
    return {shape.x, {shape.w[2], shape.w[3]}, shape.stride, shape.prePad};
  }
};

inline int64_t weightCount(const std::vector<Layer>& layers) {
  return layers.back().firstWeight + layers.back().weightCount();
}

inline Dims withBatch(Dims dims, int64_t batch) {
  dims[0] = batch;
  return dims;
}

inline ConvolutionShape withBatch(ConvolutionShape shape, int64_t batch) {
  shape.x[0] = batch;
  return shape;
}

}  // namespace course::resnet
