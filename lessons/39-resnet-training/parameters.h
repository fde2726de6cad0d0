// A ResNet's parameters on the host, and their first values.
#pragma once

#include <cmath>

#include "../../common/support/random.h"
#include "architecture.h"

namespace course::training {

// The parameters, or their gradients. Each layer's filters lie with their channels last.
struct Parameters {
  explicit Parameters(const Architecture& net)
      : filters({net.weights}), scales({net.channels}), biases({net.channels}) {}

  Array filtersOf(const LayerShape& layer) const {
    Array own(layer.shape.w);
    forEachOffset(nhwc(own.dims), 0, own.size(), [&](int64_t position, int64_t offset) {
      own[position] = filters[layer.firstWeight + offset];
    });
    return own;
  }

  void setFilters(const LayerShape& layer, const Array& own) {
    forEachOffset(nhwc(own.dims), 0, own.size(), [&](int64_t position, int64_t offset) {
      filters[layer.firstWeight + offset] = own[position];
    });
  }

  Array filters, scales, biases;
};

// A layer's part of a number for each channel, as (1, C, 1, 1).
inline Array channelsOf(const Array& all, const LayerShape& layer) {
  Array own(layer.shape.bias());
  std::copy_n(&all[layer.firstChannel], own.size(), own.values.begin());
  return own;
}

// A block's last scale starts small, so that the block is at first close to its shortcut. Scales
// and biases differ a little, so that one that is read from the wrong channel shows.
inline Parameters seededParameters(const Architecture& net) {
  Parameters seeded(net);
  uint32_t seed = kWeightSeed;
  seeded.scales = uniform({net.channels}, ++seed, 0.25, 1);
  seeded.biases = uniform({net.channels}, ++seed, 0.25);
  for (const LayerShape& layer : net.layers) {
    const double radius = std::sqrt(3 / double(layer.shape.productsPerOutput()));
    seeded.setFilters(layer, uniform(layer.shape.w, ++seed, radius));
  }
  for (const auto& block : net.blocks) {
    for (int64_t c = 0; c < block.expand.channels(); ++c)
      seeded.scales[block.expand.firstChannel + c] /= 4;
  }
  return seeded;
}

}  // namespace course::training
