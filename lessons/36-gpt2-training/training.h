// The memory for training: the batch, the model, what the forward pass keeps, and the gradients.
#pragma once

#include "examples.h"
#include "gradient_kernels.h"
#include "optimizer.h"

namespace course::gpt2 {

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

  TrainingSizes sizes;
  AttentionShape attentionShape;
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
  DeviceTensor ones;  // one row, with a 1 for each token

  // Scratch in fp32. With no accumulator, attention's dQ is summed in a fixed order: see lesson 20.
  DeviceTensor rowSums;                     // (B, H, S, 1)
  std::optional<DeviceTensor> accumulator;  // (B, H, S, D)
  StreamJoin join;
};

}  // namespace course::gpt2

#ifndef COURSE_COMPILED
#include "training-inl.h"
#endif
