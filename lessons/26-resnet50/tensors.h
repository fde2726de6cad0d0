// The network's memory: one buffer of weights, and a few of activations that all layers share.
#pragma once

#include "../../common/cudnn/network.h"
#include "../../common/run/lesson.h"
#include "model_files.h"

namespace course::resnet {

inline constexpr cudnnDataType_t kType = CUDNN_DATA_HALF;

// A layer on its views of the buffers, for the batch or for a slice of it.
struct PlacedLayer {
  Layer layer;
  DeviceTensor x, y;  // as the layer defines them, however it is run: its check starts from these
  std::optional<DeviceTensor> z = {};  // the residual, or the input of a merged shortcut
  Steps steps = {};
  bool endsBatch = true;  // false for all slices but the last

  int64_t images() const { return y.dims()[0]; }
};

inline Steps allSteps(const std::vector<PlacedLayer>& layers) {
  Steps steps;
  for (const PlacedLayer& placed : layers) steps += placed.steps;
  return steps;
}

// The same layers with their steps as planned, by a network that was made of allSteps(layers).
inline std::vector<PlacedLayer> withPlansOf(const Network& network,
                                            std::vector<PlacedLayer> layers) {
  auto next = network.steps().begin();
  for (PlacedLayer& placed : layers) {
    for (Step& step : placed.steps) step = *next++;
  }
  return layers;
}

class Tensors {
 public:
  // Each buffer of activations is as large as the largest result that is written to it.
  Tensors(Lesson& lesson, const std::vector<Layer>& layers, const Model& model, int64_t batch)
      : batch_(batch), weights_(lesson.buffer("weights", int64_t(model.weights.size()))) {
    weights_->write(0, model.weights);
    std::array<int64_t, kSlots> elements = {elementCount(layers.front().shape.x)};
    for (const Layer& layer : layers) {
      elements[layer.y] = std::max(elements[layer.y], elementCount(layer.shape.y()));
    }
    for (const int64_t each : elements) {
      slots_.push_back(lesson.output("activations", kType, packed({batch * each})));
    }
  }

  int64_t batch() const { return batch_; }
  int64_t distinctImages() const { return std::min<int64_t>(batch_, 2); }

  DeviceTensor filters(const Layer& layer) const {
    return {"w", weights_, kType, nhwc(layer.shape.w), 2 * layer.firstWeight};
  }

  DeviceTensor bias(const Layer& layer) const {
    return filters(layer).view("b", nhwc(layer.shape.bias()), elementCount(layer.shape.w));
  }

  // `count` images of the shape `one`, from image `first` on.
  DeviceTensor images(Slot slot, const Dims& one, int64_t first, int64_t count) const {
    return slots_[slot].view("a layer", nhwc(withBatch(one, count)), first * elementCount(one));
  }

  DeviceTensor pictures(int64_t first, int64_t count) const {
    return images(kImages, {1, 3, kSide, kSide}, first, count);
  }

  DeviceTensor logits() const { return images(kLogits, {1, kClasses, 1, 1}, 0, batch_); }

  // A layer on the first `count` images of its buffers.
  PlacedLayer place(const Layer& layer, int64_t count) const {
    PlacedLayer placed = {layer, images(layer.x, layer.shape.x, 0, count),
                          images(layer.y, layer.shape.y(), layer.plane * count, count)};
    if (layer.z) placed.z = images(*layer.z, layer.shape.y(), 0, count);
    return placed;
  }

  // The batch is the picture and its mirror image in turn, so the host converts only two.
  void feed(const Target& target, Array picture) const {
    for (int64_t n = 0; n < distinctImages(); ++n) {
      pictures(n, 1).write(picture);
      for (auto row = picture.values.begin(); row != picture.values.end(); row += kSide) {
        std::reverse(row, row + kSide);
      }
    }
    for (int64_t n = distinctImages(); n < batch_; ++n) {
      const DeviceTensor from = pictures(n % 2, 1), to = pictures(n, 1);
      if (target.isGpu()) {
        COURSE_CHECK(cudaMemcpyAsync(to.data(), from.data(), size_t(to.bytes()),
                                     cudaMemcpyDeviceToDevice, target.stream()));
      } else {
        std::memcpy(to.data(), from.data(), size_t(to.bytes()));
      }
    }
  }

  int64_t weightBytes() const { return weights_->bytes(); }

  int64_t activationBytes() const {
    int64_t bytes = 0;
    for (const DeviceTensor& slot : slots_) bytes += slot.bytes();
    return bytes;
  }

 private:
  int64_t batch_;
  std::shared_ptr<Buffer> weights_;
  std::vector<DeviceTensor> slots_;
};

}  // namespace course::resnet
