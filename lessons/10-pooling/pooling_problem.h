// What the lesson and its sweep both name: a kind of pooling, and a shape with its type and layout.
#pragma once

#include "../../common/cudnn/core/pooling_shape.h"
#include "../../common/run/flags.h"

namespace course {

struct PoolingKind {
  std::string name;
  cudnnResampleMode_t mode;
  bool countPadding;  // PyTorch's count_include_pad

  bool isMax() const { return mode == CUDNN_RESAMPLE_MAXPOOL; }
};

struct PoolingProblem {
  PoolingShape shape;
  cudnnDataType_t type;
  Flags::LayoutMaker layout;

  // As in "NHWC fp16".
  std::string format() const {
    return std::string(layout == nhwc ? "NHWC " : "NCHW ") + numberType(type).name();
  }

  // cuDNN sees only strides, and those of [N,1,1,1] are NHWC whatever was meant.
  bool channelsLast() const { return layout(shape.x).strides == nhwc(shape.x).strides; }
};

}  // namespace course
