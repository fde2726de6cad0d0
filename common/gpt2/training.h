// The memory for training: the batch, the model, what the forward pass keeps, and the gradients.
#pragma once

#include "gradient_kernels.h"
#include "gradient_layers.h"
#include "optimizer.h"

namespace course::gpt2 {

// A batch on the host, sequence after sequence. See Batch.
struct Examples {
  std::vector<int32_t> tokens, targets;
};

struct TrainingSizes {
  Shape shape;      // every sequence fills the context
  int64_t batch;    // sequences in a step
  int64_t counted;  // targets that count in each of them
  bool deterministic = false;

  int64_t rows() const { return batch * shape.context; }
};

// What a block's backward pass needs of its forward pass.
struct Kept {
  DeviceTensor normed1, qkv, attended, middle, normed2, beforeGelu, hidden;
  NormStatistics statistics1, statistics2;
  DeviceTensor logSums;  // attention's statistics
};

struct Training {
  Training(Lesson& lesson, const TrainingSizes& sizes);

  void load(const Checkpoint& checkpoint) const;

  // Everything that differs from one step to the next.
  void feed(const Examples& examples, const Schedule& schedule) const;

  const Gpu* gpu;
  TrainingSizes sizes;
  AttentionShape attention;
  Batch batch;
  Weights weights, gradients;
  Optimizer optimizer;

  std::vector<DeviceTensor> stream;  // before each block, and after the last
  std::vector<Kept> kept;
  DeviceTensor normed;
  NormStatistics statistics;
  DeviceTensor logits;  // and after the loss, their gradient
  DeviceTensor losses;  // fp32, each row's share of the mean

  // Gradients of activations. Every block writes to the same ones.
  DeviceTensor dStream;
  DeviceTensor dBranch;  // what came back through the last norm, and has yet to join dStream
  DeviceTensor dNormed, dAttended, dQkv, dHidden;
  AttentionScratch scratch;
  BiasSums biases;
};

// Returns a step's list of layers.
using TrainingSteps = Steps (*)(const Training&);

}  // namespace course::gpt2

#ifndef COURSE_COMPILED
#include "training-inl.h"
#endif
