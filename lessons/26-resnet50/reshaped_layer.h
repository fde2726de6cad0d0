// What several ideas share: a layer's result, computed by a convolution of another shape.
#pragma once

#include "../../common/cudnn/layers.h"
#include "tensors.h"

namespace course::resnet {

// Convolution, bias and ReLU. The memory of x, of w and of the layer's y is read in that shape.
inline Steps reshapedLayer(const PlacedLayer& placed, const ConvolutionShape& shape,
                           const DeviceTensor& x, const DeviceTensor& w, const DeviceTensor& bias) {
  return convolution(placed.layer.name, shape, x.view("x", nhwc(shape.x)),
                     w.view("w", nhwc(shape.w)), placed.y.view("y", nhwc(shape.y())),
                     {.bias = bias, .activation = CUDNN_POINTWISE_RELU_FWD});
}

// The bias for a shape in which the filters are repeated.
inline Array repeatedBias(const ConvolutionShape& shape, const Array& bias) {
  Array repeated(shape.bias());
  for (int64_t i = 0; i < repeated.size(); ++i) repeated[i] = bias[i % bias.size()];
  return repeated;
}

inline DeviceTensor uploaded(const Target& target, const std::string& name, const Array& values) {
  DeviceTensor memory(target, name, kType, nhwc(values.dims));
  memory.write(values);
  return memory;
}

}  // namespace course::resnet
