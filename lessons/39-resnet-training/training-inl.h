// The definitions for training.h.
#pragma once

#include "../../common/cudnn/core/inline.h"
#include "kernels.h"
#include "training.h"

namespace course::training {

inline DeviceTensor image(Lesson& lesson, const std::string& name, const Dims& dims) {
  return lesson.output(name, kType, nhwc(dims));
}

inline Layer layerOf(Lesson& lesson, const Optimizer& optimizer, const LayerShape& layer) {
  const DeviceTensor x = image(lesson, layer.name, layer.shape.y());
  return {optimizer.filtersOf(layer), fusedNormOf(lesson.target(), x, optimizer.normOf(layer))};
}

inline std::vector<Block> blocksOf(Lesson& lesson, const Architecture& net,
                                   const Optimizer& optimizer, const DeviceTensor& pooled) {
  const auto layer = [&](const LayerShape& shape) { return layerOf(lesson, optimizer, shape); };
  std::vector<Block> blocks;
  for (const auto& [reduce, middle, expand, projection] : net.blocks) {
    BlockOf<Layer> layers = {layer(reduce), layer(middle), layer(expand), {}};
    if (projection) layers.projection = layer(*projection);
    const Dims y = expand.shape.y();
    blocks.push_back({layers, blocks.empty() ? pooled : blocks.back().output,
                      image(lesson, "a block's output", y),
                      lesson.output("gates", CUDNN_DATA_INT8, packed({elementCount(y) / 8}))});
  }
  return blocks;
}

inline int64_t largestOutput(const Architecture& net) {
  int64_t largest = 0;
  for (const LayerShape& layer : net.layers)
    largest = std::max(largest, elementCount(layer.shape.y()));
  return largest;
}

// A reducing layer's output is largest before a stride, where it has half the size of its input.
COURSE_INLINE Training::Training(Lesson& lesson, const Sizes& sizes)
    : net(sizes),
      optimizer(lesson, net),
      pictures(image(lesson, "pictures", net.stem.shape.x)),
      labels(lesson.output("labels", CUDNN_DATA_INT32, packed({sizes.batch}))),
      stem(layerOf(lesson, optimizer, net.stem)),
      pooled(image(lesson, "pooled", net.pooling.y())),
      winners(lesson.output("winners", CUDNN_DATA_INT8, pooled.layout())),
      blocks(blocksOf(lesson, net, optimizer, pooled)),
      features(image(lesson, "features", net.classifier.shape.x)),
      dFeatures(image(lesson, "dFeatures", features.dims())),
      classifier(optimizer.filtersOf(net.classifier)),
      classifierBias(optimizer.normOf(net.classifier)),
      logits(image(lesson, "logits", net.classifier.shape.y())),
      dLogits(image(lesson, "dLogits", logits.dims())),
      losses(lesson.output("losses", CUDNN_DATA_FLOAT, packed({sizes.batch}))),
      dShortcut(lesson, "dShortcut", largestOutput(net)),
      dBranch(lesson, "dBranch", largestOutput(net)),
      dReduced(lesson, "dReduced", largestOutput(net) / 2),
      dMiddle(lesson, "dMiddle", largestOutput(net)),
      partialSums(
          lesson.output("partial sums", CUDNN_DATA_FLOAT, packed({kSummingThreads, 2, 8}))) {}

COURSE_INLINE std::vector<Layer> Training::normedLayers() const {
  std::vector<Layer> layers = {stem};
  for (const Block& block : blocks) {
    layers.insert(layers.end(), {block.reduce, block.middle, block.expand});
    if (block.projection) layers.push_back(*block.projection);
  }
  return layers;
}

}  // namespace course::training
