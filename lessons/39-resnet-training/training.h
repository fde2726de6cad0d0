// All the memory of a training step.
#pragma once

#include "../../common/cudnn/fused_norm.h"
#include "optimizer.h"

namespace course::training {

// A convolution's filters, and the norm that holds its output.
struct Layer {
  Filters filters;
  FusedNorm norm;
};

struct Block : BlockOf<Layer> {
  DeviceTensor input, output;
  DeviceTensor gates;  // a bit for each output: whether its ReLU let it through
};

// Memory that holds one gradient after another, of whatever sizes.
class Scratch {
 public:
  Scratch(Lesson& lesson, const std::string& name, int64_t elements)
      : memory_(lesson.output(name, kType, packed({elements}))) {}

  DeviceTensor like(const DeviceTensor& x) const {
    return memory_.view(memory_.name(), x.layout());
  }

 private:
  DeviceTensor memory_;
};

struct Training {
  Training(Lesson& lesson, const Sizes& sizes);

  void feed(const Array& batch, const Array& classes) const {
    pictures.write(batch);
    labels.write(classes);
  }

  // Every layer that has a norm, in the order of net.layers.
  std::vector<Layer> normedLayers() const;

  Architecture net;
  Optimizer optimizer;
  DeviceTensor pictures, labels;
  Layer stem;
  DeviceTensor pooled, winners;
  std::vector<Block> blocks;
  DeviceTensor features, dFeatures;
  Filters classifier;
  NormParameters classifierBias;
  DeviceTensor logits, dLogits, losses;

  // The gradient of a block's output is the sum of the first two: what came back through the next
  // block's shortcut, and through its layers.
  Scratch dShortcut, dBranch, dReduced, dMiddle;
  DeviceTensor partialSums;
};

}  // namespace course::training

#ifndef COURSE_COMPILED
#include "training-inl.h"
#endif
