// shortcut(x) + expand(f) is one 1×1 convolution over the channels of x and f side by side. The
// shortcut's result, as large as the block's, is then neither written nor read.
//
// Strides could put x and f side by side, but in cuDNN 9.19 a layer runs far slower on a tensor
// with gaps. So the channels lie in planes, one after the other, each of f's shape: first those of
// x, then f. The convolution takes each plane as one long row of a single image.
#pragma once

#include "kernels.h"
#include "model_files.h"
#include "reshaped_layer.h"

namespace course::resnet {

// Each filter of `shortcut` followed by that of `expand`, and then the bias, which serves both.
inline std::vector<std::byte> mergedWeights(const Model& model, const Layer& shortcut,
                                            const Layer& expand) {
  std::vector<std::byte> merged;
  const auto append = [&](const Layer& layer, int64_t first, int64_t count) {
    const std::byte* from = &model.weights[size_t(layer.firstWeight + first) * sizeof(__half)];
    merged.insert(merged.end(), from, from + size_t(count) * sizeof(__half));
  };
  const int64_t filters = expand.shape.w[0];
  for (int64_t k = 0; k < filters; ++k) {
    append(shortcut, k * shortcut.shape.w[1], shortcut.shape.w[1]);
    append(expand, k * expand.shape.w[1], expand.shape.w[1]);
  }
  append(expand, elementCount(expand.shape.w), filters);
  return merged;
}

// After the plain weights, so that the model fits the network both with and without --merge.
inline void appendMergedWeights(Model& model, const std::vector<Layer>& layers) {
  for (size_t i = 0; i < layers.size(); ++i) {
    if (layers[i].z != kShortcut) continue;
    const std::vector<std::byte> weights = mergedWeights(model, layers[i - 3], layers[i]);
    model.weights.insert(model.weights.end(), weights.begin(), weights.end());
  }
}

// The layers without their shortcuts, whose slot now holds the planes.
inline std::vector<Layer> mergeShortcuts(std::vector<Layer> layers) {
  int64_t weights = weightCount(layers);
  for (size_t i = 0; i < layers.size(); ++i) {
    if (layers[i].z != kShortcut) continue;
    Layer &shortcut = layers[i - 3], &reduce = layers[i - 2], &filtering = layers[i - 1],
          &expand = layers[i];

    // In the first stage x already has a plane's shape, so it is written there and needs no copy.
    if (shortcut.shape.x == expand.shape.x) layers[i - 4].y = reduce.x = shortcut.x = kShortcut;
    expand.merged = {shortcut.x, shortcut.shape.x, expand.shape.x};
    expand.shape.x[1] = expand.shape.w[1] += shortcut.shape.x[1];
    expand.x = filtering.y = kShortcut;
    expand.z.reset();
    filtering.plane = expand.merged->copiedPlanes();
    expand.firstWeight = weights;
    weights += expand.weightCount();
  }
  std::erase_if(layers, [](const Layer& layer) { return layer.name.ends_with("shortcut"); });
  return layers;
}

// A merged layer as cuDNN gets it. In NHWC, its filters and its result are the same bytes as ever.
inline ConvolutionShape overPlanes(const Layer& layer, int64_t images) {
  const Dims& plane = layer.merged->planeDims;
  const int64_t rows = layer.merged->copiedPlanes() + 1;
  return {.x = {1, plane[1], rows, images * plane[2] * plane[3]},
          .w = {layer.shape.w[0], plane[1], rows, 1}};
}

inline void convolvePlanes(const Tensors& tensors, PlacedLayer& placed) {
  const Layer& layer = placed.layer;
  const MergedShortcut& merged = *layer.merged;
  const int64_t images = placed.images(), copied = merged.copiedPlanes() * images;
  const DeviceTensor blockInput = tensors.images(merged.x, merged.xDims, 0, images);

  placed.steps.clear();
  if (merged.x != layer.x) {  // otherwise the block's input was written in place
    const DeviceTensor planes = tensors.images(layer.x, merged.planeDims, 0, copied);
    placed.steps += copyToPlanes(layer.name, blockInput, planes);
  }
  placed.steps += reshapedLayer(placed, overPlanes(layer, images), placed.x, tensors.filters(layer),
                                tensors.bias(layer));

  // The plan reads all the planes. The check starts from what they were made of.
  placed.x = tensors.images(layer.x, merged.planeDims, copied, images);
  placed.z = blockInput;
}

}  // namespace course::resnet
