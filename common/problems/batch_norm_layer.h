// Lesson 13's layer: its flags and data, and the checks and experiments around its walk.
#pragma once

#include "../cases/shape_flags.h"
#include "../cudnn/graph.h"
#include "../cudnn/norm.h"
#include "../reference/convolution.h"
#include "../reference/norms.h"
#include "../run/dump_attributes.h"
#include "../run/operands.h"

namespace course {

struct BatchNormProblem {
  Dims x;
  cudnnDataType_t type;
  Flags::LayoutMaker layout;
};

// --x, --dtype and --layout.
BatchNormProblem batchNormFlags(Flags& flags);

struct BatchNormLayer {
  DeviceTensor x;                                          // (N, C, H, W)
  DeviceTensor scale, bias, runningMean, runningVariance;  // (1, C, 1, 1), fp32 whatever x is
};

BatchNormLayer randomBatchNormLayer(Lesson& lesson, const BatchNormProblem& problem);

DeviceTensor outputShapedAs(Lesson& lesson, const std::string& name, const DeviceTensor& model);

struct BatchNormGradients {
  DeviceTensor dy, dx, dscale, dbias;
};

// A random dy, and room for the rest.
BatchNormGradients gradientsOf(Lesson& lesson, const BatchNormLayer& layer);

// One term missing from a channel's sum can hide in the usual tolerance, but not in a sum of ±1.
// Runs the backward pass again, on such a dy.
void checkDbiasOnSigns(Lesson& lesson, const BoundPlan& backward,
                       const BatchNormGradients& gradients, const NormReference& reference,
                       const Array& x, const Array& scale, double epsilon);

// `inputs`, and then the norm's four vectors.
std::vector<DumpedInput> withFrozenNorm(const FrozenNorm& norm, std::vector<DumpedInput> inputs);

// `before` is the layer before this batch. `outputs` are y, the saved mean and invStd, and the next
// running mean and variance. PyTorch calls the factor momentum.
void dumpBatchNormTraining(Lesson& lesson, const Array& x, const FrozenNorm& before, double factor,
                           const std::array<Checked, 5>& outputs);

// Checks and dumps y = relu(frozen(conv(x, w))), for an engine that was given the folded filters.
void checkFoldedNorm(Lesson& lesson, const FrozenNorm& frozen, const ConvolutionShape& shape,
                     const Array& x, const Array& w, const DeviceTensor& y,
                     const NumericalNotes& notes);

// Checks and dumps y = frozen(x).
void checkFrozenNorm(Lesson& lesson, const std::string& label, const FrozenNorm& frozen,
                     const DeviceTensor& x, const DeviceTensor& y);

void reportRefusedInference(const std::string& name, const std::string& reason);

// Offers cuDNN the operation's inference phase as a graph by itself, and prints its refusal. If an
// engine takes it after all, this checks the result and returns the plan.
std::optional<BoundPlan> tryInferencePhase(Lesson& lesson, const Target& target,
                                           const BatchNormLayer& layer, const FrozenNorm& frozen);

}  // namespace course

#ifndef COURSE_COMPILED
#include "batch_norm_layer-inl.h"
#endif
