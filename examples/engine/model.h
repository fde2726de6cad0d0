// The engine's model: y = tanh(conv(x, w)), in fp16 and NHWC.
#pragma once

#include "cudnn/layers.h"

struct Model {
  Model(const course::Target& target, const course::ConvolutionShape& sizes)
      : shape(sizes),
        x(target, "x", CUDNN_DATA_HALF, course::nhwc(shape.x)),
        w(target, "w", CUDNN_DATA_HALF, course::nhwc(shape.w)),
        y(target, "y", CUDNN_DATA_HALF, course::nhwc(shape.y())) {}

  course::ConvolutionShape shape;
  course::DeviceTensor x, w, y;
};

inline course::Steps layersOf(const Model& model) {
  return {course::convolution("convolution and tanh", model.shape, model.x, model.w, model.y,
                              {.activation = CUDNN_POINTWISE_TANH_FWD})};
}
