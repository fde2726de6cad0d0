// Batch norm and ReLU in training, as parts of the convolutions on both sides. Written out in
// lesson 38. Its engines need fp16 with the channels last, on Ampere, Ada or Hopper.
#pragma once

#include <variant>

#include "convolution.h"
#include "convolution_backward.h"
#include "pointwise.h"
#include "pointwise_parameters.h"
#include "step.h"

namespace course {

struct Filters {
  ConvolutionShape shape;
  DeviceTensor w, dw;
};

// What outlasts a step of training. Each is fp32, (1, C, 1, 1).
struct NormParameters {
  DeviceTensor scale, bias, dScale, dBias;
  DeviceTensor runningMean, runningVariance, nextMean, nextVariance;
};

// It stands for ReLU(norm(x)), of which only x is stored. The rest have a number for each channel.
struct FusedNorm {
  DeviceTensor x;
  NormParameters parameters;
  DeviceTensor sum, squares, mean, invStd;
  DeviceTensor gain, shift;  // fp16: norm(x) = gain·x + shift
  DeviceTensor a, b, c;      // dx = a·d + b·x + c, where d is the gradient of norm(x)

  int64_t valuesInChannel() const { return elementCount(x.dims()) / x.dims()[1]; }
};

inline FusedNorm fusedNormOf(const Target& target, const DeviceTensor& x,
                             const NormParameters& parameters) {
  const auto vector = [&](const std::string& name, cudnnDataType_t type = CUDNN_DATA_FLOAT) {
    return DeviceTensor(target, name, type, parameters.scale.layout());
  };
  return {.x = x,
          .parameters = parameters,
          .sum = vector("sum"),
          .squares = vector("squares"),
          .mean = vector("mean"),
          .invStd = vector("invStd"),
          .gain = vector("gain", x.type()),
          .shift = vector("shift", x.type()),
          .a = vector("a"),
          .b = vector("b"),
          .c = vector("c")};
}

// ---- Forward ----

// Makes a step that writes norm.x, as 'y', also add up each channel and its squares.
inline Step withSums(Step step, const FusedNorm& norm) {
  Descriptor sums(CUDNN_BACKEND_OPERATION_GEN_STATS_DESCRIPTOR);
  sums.set(CUDNN_ATTR_OPERATION_GENSTATS_MODE, CUDNN_GENSTATS_SUM_SQSUM);
  sums.set(CUDNN_ATTR_OPERATION_GENSTATS_MATH_PREC, CUDNN_DATA_FLOAT);
  sums.set(CUDNN_ATTR_OPERATION_GENSTATS_XDESC, step.writes('y', norm.x));
  sums.set(CUDNN_ATTR_OPERATION_GENSTATS_SUMDESC, step.writes('p', norm.sum));
  sums.set(CUDNN_ATTR_OPERATION_GENSTATS_SQSUMDESC, step.writes('q', norm.squares));
  sums.finalize();
  step.add(sums);
  return step;
}

// Like step.scalar, but an int64.
inline Descriptor countScalar(Step& step, int64_t uid, int64_t count) {
  Descriptor tensor = unfinishedTensor(uid, CUDNN_DATA_INT64, packed({1, 1, 1, 1}), sizeof count);
  tensor.set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, true);
  tensor.finalize();
  step.add(Scalar(uid, count));
  return tensor;
}

// From the two sums to all else. `factor` is the batch's share of the running statistics.
inline Step statistics(const FusedNorm& norm, float epsilon, float factor) {
  const NormParameters& kept = norm.parameters;
  Step step("statistics");
  Descriptor op(CUDNN_BACKEND_OPERATION_BN_FINALIZE_STATISTICS_DESCRIPTOR);
  op.set(CUDNN_ATTR_OPERATION_BN_FINALIZE_STATS_MODE, CUDNN_BN_FINALIZE_STATISTICS_TRAINING);
  op.set(CUDNN_ATTR_OPERATION_BN_FINALIZE_MATH_PREC, CUDNN_DATA_FLOAT);
  op.set(CUDNN_ATTR_OPERATION_BN_FINALIZE_Y_SUM_DESC, step.reads('p', norm.sum));
  op.set(CUDNN_ATTR_OPERATION_BN_FINALIZE_Y_SQ_SUM_DESC, step.reads('q', norm.squares));
  op.set(CUDNN_ATTR_OPERATION_BN_FINALIZE_ACCUM_COUNT_DESC,
         countScalar(step, 'n', norm.valuesInChannel()));
  op.set(CUDNN_ATTR_OPERATION_BN_FINALIZE_EPSILON_DESC, step.scalar('e', epsilon));
  op.set(CUDNN_ATTR_OPERATION_BN_FINALIZE_SCALE_DESC, step.reads('s', kept.scale));
  op.set(CUDNN_ATTR_OPERATION_BN_FINALIZE_BIAS_DESC, step.reads('b', kept.bias));
  // For the next convolution.
  op.set(CUDNN_ATTR_OPERATION_BN_FINALIZE_EQ_SCALE_DESC, step.writes('g', norm.gain));
  op.set(CUDNN_ATTR_OPERATION_BN_FINALIZE_EQ_BIAS_DESC, step.writes('h', norm.shift));
  // For the backward pass.
  op.set(CUDNN_ATTR_OPERATION_BN_FINALIZE_SAVED_MEAN_DESC, step.writes('m', norm.mean));
  op.set(CUDNN_ATTR_OPERATION_BN_FINALIZE_SAVED_INV_STD_DESC, step.writes('i', norm.invStd));
  // For inference. AVERATE is NVIDIA's spelling.
  op.set(CUDNN_ATTR_OPERATION_BN_FINALIZE_EXP_AVERATE_FACTOR_DESC, step.scalar('f', factor));
  op.set(CUDNN_ATTR_OPERATION_BN_FINALIZE_PREV_RUNNING_MEAN_DESC,
         step.reads('r', kept.runningMean));
  op.set(CUDNN_ATTR_OPERATION_BN_FINALIZE_PREV_RUNNING_VAR_DESC,
         step.reads('v', kept.runningVariance));
  op.set(CUDNN_ATTR_OPERATION_BN_FINALIZE_UPDATED_RUNNING_MEAN_DESC,
         step.writes('R', kept.nextMean));
  op.set(CUDNN_ATTR_OPERATION_BN_FINALIZE_UPDATED_RUNNING_VAR_DESC,
         step.writes('V', kept.nextVariance));
  op.finalize();
  step.add(op);
  return step;
}

// A virtual tensor: x combined with `b`, which is broadcast.
inline Descriptor combined(Step& step, cudnnPointwiseMode_t mode, const Descriptor& x,
                           const Descriptor& b, const Layout& layout) {
  Descriptor result = step.edge(layout);
  step.add(pointwise(mode, x, b, result));
  return result;
}

// What a convolution reads: a stored tensor, or ReLU(norm(x)) from a prologue.
using LayerInput = std::variant<DeviceTensor, FusedNorm>;

inline Descriptor describeInput(Step& step, const LayerInput& input) {
  if (const auto* stored = std::get_if<DeviceTensor>(&input)) return step.reads('x', *stored);
  const auto& norm = std::get<FusedNorm>(input);
  const Layout& layout = norm.x.layout();
  const Descriptor x = step.reads('x', norm.x);
  const Descriptor scaled = step.edge(layout, norm.x.type());
  const Descriptor normed = step.edge(layout, norm.x.type());
  Descriptor activated = step.edge(layout, norm.x.type());
  step.add(pointwise(CUDNN_POINTWISE_MUL, x, step.reads('g', norm.gain), scaled));
  step.add(pointwise(CUDNN_POINTWISE_ADD, scaled, step.reads('h', norm.shift), normed));
  step.add(pointwise(CUDNN_POINTWISE_RELU_FWD, normed, activated));
  return activated;
}

inline Step convolved(const std::string& name, const LayerInput& input, const Filters& filters,
                      const DeviceTensor& y) {
  Step step(name);
  const Descriptor x = describeInput(step, input), w = step.reads('w', filters.w);
  step.add(convolutionForward(convolutionMath(filters.shape), x, w, step.writes('y', y)));
  return step;
}

// ---- Backward ----

inline Step weightGradient(const std::string& name, const LayerInput& input, const Filters& filters,
                           const DeviceTensor& dy) {
  Step step(name + ": weight gradient");
  const Descriptor math = convolutionMath(filters.shape), x = describeInput(step, input);
  step.add(convolutionBackwardFilter(math, x, step.reads('Y', dy), step.writes('W', filters.dw)));
  return step;
}

inline Step dataGradient(const std::string& name, const DeviceTensor& dy, const Filters& filters,
                         const DeviceTensor& dx) {
  Step step(name + ": data gradient");
  const Descriptor gradient = step.reads('Y', dy), w = step.reads('w', filters.w);
  step.add(
      convolutionBackwardData(convolutionMath(filters.shape), gradient, w, step.writes('X', dx)));
  return step;
}

// Back through a convolution and the ReLU before it, to d. It also writes the norm's dScale, dBias,
// a, b and c.
inline Step dataGradientWithSums(const std::string& name, const DeviceTensor& dy,
                                 const Filters& filters, const FusedNorm& norm,
                                 const DeviceTensor& d) {
  const NormParameters& kept = norm.parameters;
  const Layout& layout = d.layout();
  Step step(name + ": data gradient");
  const Descriptor gradient = step.reads('Y', dy), w = step.reads('w', filters.w);
  const Descriptor ungated = step.edge(layout), gated = step.writes('d', d);
  step.add(convolutionBackwardData(convolutionMath(filters.shape), gradient, w, ungated));

  // ReLU's gradient needs the sign of norm(x). The engine knows only this way to spell that.
  const Descriptor x = step.reads('x', norm.x), scale = step.reads('s', kept.scale);
  const Descriptor mean = step.reads('m', norm.mean), invStd = step.reads('i', norm.invStd);
  Descriptor normed = combined(step, CUDNN_POINTWISE_SUB, x, mean, layout);
  normed = combined(step, CUDNN_POINTWISE_MUL, normed, invStd, layout);
  normed = combined(step, CUDNN_POINTWISE_MUL, normed, scale, layout);
  normed = combined(step, CUDNN_POINTWISE_ADD, normed, step.reads('b', kept.bias), layout);
  step.add(activationBackward({.mode = CUDNN_POINTWISE_RELU_BWD}, normed, ungated, gated));

  Descriptor sums(CUDNN_BACKEND_OPERATION_BN_BWD_WEIGHTS_DESCRIPTOR);
  sums.set(CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_MATH_PREC, CUDNN_DATA_FLOAT);
  sums.set(CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_DY_DESC, gated);
  sums.set(CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_X_DESC, x);
  sums.set(CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_MEAN_DESC, mean);
  sums.set(CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_INVSTD_DESC, invStd);
  sums.set(CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_BN_SCALE_DESC, scale);
  sums.set(CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_DBN_SCALE_DESC, step.writes('S', kept.dScale));
  sums.set(CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_DBN_BIAS_DESC, step.writes('T', kept.dBias));
  sums.set(CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_EQ_DY_SCALE_DESC, step.writes('A', norm.a));
  sums.set(CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_EQ_X_SCALE_DESC, step.writes('B', norm.b));
  sums.set(CUDNN_ATTR_OPERATION_BN_BWD_WEIGHTS_EQ_BIAS, step.writes('C', norm.c));
  sums.finalize();
  step.add(sums);
  return step;
}

// dx = a·d + b·x + c. It may overwrite d or x.
inline Step normGradient(const DeviceTensor& d, const FusedNorm& norm, const DeviceTensor& dx) {
  const Layout& layout = dx.layout();
  Step step("norm's gradient");
  const Descriptor gradient = step.reads('d', d), x = step.reads('x', norm.x);
  const Descriptor ad =
      combined(step, CUDNN_POINTWISE_MUL, gradient, step.reads('A', norm.a), layout);
  const Descriptor bx = combined(step, CUDNN_POINTWISE_MUL, x, step.reads('B', norm.b), layout);
  const Descriptor both = combined(step, CUDNN_POINTWISE_ADD, ad, bx, layout);
  step.add(pointwise(CUDNN_POINTWISE_ADD, both, step.reads('C', norm.c), step.writes('X', dx)));
  return step;
}

}  // namespace course
