// The first stage is bound by memory. Slices of the batch that fit in the L2 cache may spare it the
// trips.
#pragma once

#include "tensors.h"

namespace course::resnet {

// Every slice works at the same addresses; only what enters and leaves has a place of its own.
inline PlacedLayer onSlice(const Tensors& tensors, const Layer& layer, int64_t first,
                           int64_t count) {
  PlacedLayer placed = tensors.place(layer, count);
  placed.endsBatch = first + count == tensors.batch();
  if (layer.x == kImages) placed.x = tensors.images(kImages, layer.shape.x, first, count);
  if (layer.y == kHandOver) placed.y = tensors.images(kHandOver, layer.shape.y(), first, count);
  return placed;
}

// The first stage once for each `slice` images, and then the rest as it was. The layers have no
// steps yet.
inline std::vector<PlacedLayer> inSlices(const Tensors& tensors,
                                         const std::vector<PlacedLayer>& plain, int64_t slice) {
  const auto handsOver = [](const PlacedLayer& placed) { return placed.layer.y == kHandOver; };
  const auto rest = std::ranges::find_if(plain, handsOver) + 1;
  std::vector<PlacedLayer> sliced;
  for (int64_t first = 0; first < tensors.batch(); first += slice) {
    const int64_t count = std::min(slice, tensors.batch() - first);
    for (auto whole = plain.begin(); whole != rest; ++whole) {
      sliced.push_back(onSlice(tensors, whole->layer, first, count));
    }
  }
  sliced.insert(sliced.end(), rest, plain.end());
  return sliced;
}

}  // namespace course::resnet
