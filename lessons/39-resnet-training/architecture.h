// A ResNet's sizes: its layers in order, and where each one's parameters lie.
#pragma once

#include <optional>

#include "../../common/cudnn/core/convolution_shape.h"
#include "../../common/cudnn/core/pooling_shape.h"

namespace course::training {

inline constexpr float kVarianceEpsilon = 1e-5F;
inline constexpr float kRunningFactor = 0.1F;  // a batch's share of the running statistics
inline constexpr float kMomentum = 0.9F;

struct Sizes {
  int64_t batch, side;
  int64_t width;  // the stem's channels. A stage's 3×3 layers have twice those of the one before
  Dims blocks;    // in each stage
  int64_t classes;
};

// A convolution, and the norm after it. The classifier has no norm, and uses only the bias.
struct LayerShape {
  std::string name;
  ConvolutionShape shape;
  int64_t firstWeight;   // among all the filters
  int64_t firstChannel;  // among all the norms' channels

  int64_t channels() const { return shape.w[0]; }
};

// A stage's first block changes the sizes, so its shortcut needs a layer too.
template <class Layer>
struct BlockOf {
  Layer reduce, middle, expand;
  std::optional<Layer> projection;
};

class Architecture {
 public:
  explicit Architecture(const Sizes& given) : sizes(given) {
    stem = add("stem", {sizes.batch, 3, sizes.side, sizes.side}, sizes.width, 7, 2);
    pooling = {stem.shape.y(), {3, 3}, {2, 2}, {1, 1}};
    Dims x = pooling.y();
    for (int64_t stage = 0; stage < std::ssize(sizes.blocks); ++stage) {
      for (int64_t i = 0; i < sizes.blocks[stage]; ++i) x = addBlock(x, stage, i);
    }
    classifier = add("classifier", {x[0], x[1], 1, 1}, sizes.classes, 1, 1);
  }

  Sizes sizes;
  std::vector<LayerShape> layers;  // all of the following
  LayerShape stem, classifier;
  PoolingShape pooling;
  std::vector<BlockOf<LayerShape>> blocks;
  int64_t weights = 0, channels = 0;

 private:
  LayerShape add(const std::string& name, const Dims& x, int64_t filters, int64_t window,
                 int64_t stride) {
    const ConvolutionShape shape = {.x = x,
                                    .w = {filters, x[1], window, window},
                                    .prePad = {window / 2, window / 2},
                                    .stride = {stride, stride}};
    layers.push_back({name, shape, weights, channels});
    weights += elementCount(shape.w);
    channels += filters;
    return layers.back();
  }

  // Returns the sizes of its output.
  Dims addBlock(const Dims& x, int64_t stage, int64_t index) {
    const std::string name = std::to_string(stage + 1) + "." + std::to_string(index) + " ";
    const int64_t narrow = sizes.width << stage, stride = stage > 0 && index == 0 ? 2 : 1;
    BlockOf<LayerShape>& block = blocks.emplace_back();
    block.reduce = add(name + "reduce", x, narrow, 1, 1);
    block.middle = add(name + "middle", block.reduce.shape.y(), narrow, 3, stride);
    block.expand = add(name + "expand", block.middle.shape.y(), 4 * narrow, 1, 1);
    if (index == 0) block.projection = add(name + "projection", x, 4 * narrow, 1, stride);
    return block.expand.shape.y();
  }
};

}  // namespace course::training
