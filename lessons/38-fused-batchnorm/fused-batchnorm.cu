// Lesson 38: batch norm fused into the convolutions around it.
//
// Builds on lessons 05, 08 and 13. New here: a prologue, and the three operations into which a norm
// falls apart so that its output is never stored.

#include <variant>

#include "../../common/cases/fused_norm_card.h"
#include "../../common/cases/relative_error.h"
#include "../../common/cases/shape_flags.h"
#include "../../common/cudnn/convolution.h"
#include "../../common/cudnn/convolution_backward.h"
#include "../../common/cudnn/network.h"
#include "../../common/cudnn/norm.h"
#include "../../common/cudnn/pointwise.h"
#include "../../common/cudnn/pointwise_parameters.h"
#include "../../common/run/dump_attributes.h"
#include "../../common/run/steps.h"
#include "../../common/support/table.h"
#include "prologue_reference.h"

using namespace course;

namespace {

constexpr cudnnDataType_t kType = CUDNN_DATA_HALF;
constexpr float kVarianceEpsilon = 1e-5F;
constexpr float kFactor = 0.1F;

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

FusedNorm fusedNormOf(const Target& target, const DeviceTensor& x,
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

// ---- Forward; these move to common/cudnn/fused_norm.h ----

// Makes a step that writes norm.x, as 'y', also add up each channel and its squares.
Step withSums(Step step, const FusedNorm& norm) {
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
Descriptor countScalar(Step& step, int64_t uid, int64_t count) {
  Descriptor tensor = unfinishedTensor(uid, CUDNN_DATA_INT64, packed({1, 1, 1, 1}), sizeof count);
  tensor.set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, true);
  tensor.finalize();
  step.add(Scalar(uid, count));
  return tensor;
}

// From the two sums to all else. `factor` is the batch's share of the running statistics.
Step statistics(const FusedNorm& norm, float epsilon, float factor) {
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
Descriptor combined(Step& step, cudnnPointwiseMode_t mode, const Descriptor& x, const Descriptor& b,
                    const Layout& layout) {
  Descriptor result = step.edge(layout);
  step.add(pointwise(mode, x, b, result));
  return result;
}

// What a convolution reads: a stored tensor, or ReLU(norm(x)) from a prologue.
using LayerInput = std::variant<DeviceTensor, FusedNorm>;

Descriptor describeInput(Step& step, const LayerInput& input) {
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

Step convolved(const std::string& name, const LayerInput& input, const Filters& filters,
               const DeviceTensor& y) {
  Step step(name);
  const Descriptor x = describeInput(step, input), w = step.reads('w', filters.w);
  step.add(convolutionForward(convolutionMath(filters.shape), x, w, step.writes('y', y)));
  return step;
}

// ---- Backward; these move there too ----

Step weightGradient(const std::string& name, const LayerInput& input, const Filters& filters,
                    const DeviceTensor& dy) {
  Step step(name + ": weight gradient");
  const Descriptor math = convolutionMath(filters.shape), x = describeInput(step, input);
  step.add(convolutionBackwardFilter(math, x, step.reads('Y', dy), step.writes('W', filters.dw)));
  return step;
}

Step dataGradient(const std::string& name, const DeviceTensor& dy, const Filters& filters,
                  const DeviceTensor& dx) {
  Step step(name + ": data gradient");
  const Descriptor gradient = step.reads('Y', dy), w = step.reads('w', filters.w);
  step.add(
      convolutionBackwardData(convolutionMath(filters.shape), gradient, w, step.writes('X', dx)));
  return step;
}

// Back through a convolution and the ReLU before it, to d. It also writes the norm's dScale, dBias,
// a, b and c.
Step dataGradientWithSums(const std::string& name, const DeviceTensor& dy, const Filters& filters,
                          const FusedNorm& norm, const DeviceTensor& d) {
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
Step normGradient(const DeviceTensor& d, const FusedNorm& norm, const DeviceTensor& dx) {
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

// ---- Two convolutions, with a norm and a ReLU between them ----

struct Sizes {
  ConvolutionShape first, second;
};

struct Pair {
  DeviceTensor input, dInput;
  Filters first;
  FusedNorm norm;
  DeviceTensor d, dx;
  Filters second;
  FusedNorm next;  // its x is the pair's result
  DeviceTensor dy;
};

class RandomTensors {
 public:
  explicit RandomTensors(Lesson& lesson) : lesson_(&lesson) {}

  DeviceTensor empty(const std::string& name, const Dims& dims, cudnnDataType_t type = kType) {
    return lesson_->output(name, type, nhwc(dims));
  }

  DeviceTensor filled(DeviceTensor tensor, double radius, double centre) {
    tensor.write(uniform(tensor.dims(), ++seed_, radius, centre));
    return tensor;
  }

  Filters filters(const std::string& name, const ConvolutionShape& shape) {
    const double radius = std::sqrt(3 / double(shape.productsPerOutput()));
    return {shape, filled(empty(name, shape.w), radius, 0), empty("dw", shape.w)};
  }

  FusedNorm normAfter(const ConvolutionShape& shape) {
    const auto vector = [&](const char* name) {
      return empty(name, shape.bias(), CUDNN_DATA_FLOAT);
    };
    return fusedNormOf(lesson_->target(), empty("x", shape.y()),
                       {.scale = filled(vector("scale"), 0.5, 1),
                        .bias = filled(vector("bias"), 0.5, 0),
                        .dScale = vector("dScale"),
                        .dBias = vector("dBias"),
                        .runningMean = filled(vector("running mean"), 0.5, 0),
                        .runningVariance = filled(vector("running variance"), 0.5, 1),
                        .nextMean = vector("next mean"),
                        .nextVariance = vector("next variance")});
  }

 private:
  Lesson* lesson_;
  uint32_t seed_ = kInputSeed;
};

// The input is off centre, so that the channels of x have means to subtract.
Pair randomPair(Lesson& lesson, const Sizes& sizes) {
  RandomTensors make(lesson);
  return {.input = make.filled(make.empty("picture", sizes.first.x), 1, 0.5),
          .dInput = make.empty("dInput", sizes.first.x),
          .first = make.filters("first w", sizes.first),
          .norm = make.normAfter(sizes.first),
          .d = make.empty("d", sizes.second.x),
          .dx = make.empty("dx", sizes.second.x),
          .second = make.filters("second w", sizes.second),
          .next = make.normAfter(sizes.second),
          .dy = make.filled(make.empty("dy", sizes.second.y()), 1, 0.25)};
}

// The precompiled engine takes a prologue only together with the sums, which in a network the next
// norm wants anyway.
Steps fusedForm(const Pair& p) {
  return {withSums(convolved("first", p.input, p.first, p.norm.x), p.norm),
          statistics(p.norm, kVarianceEpsilon, kFactor),
          withSums(convolved("second", p.norm, p.second, p.next.x), p.next),

          weightGradient("second", p.norm, p.second, p.dy),
          dataGradientWithSums("second", p.dy, p.second, p.norm, p.d),
          normGradient(p.d, p.norm, p.dx),
          weightGradient("first", p.input, p.first, p.dx),
          dataGradient("first", p.dx, p.first, p.dInput)};
}

// ---- The walk ----

// Lesson 13's references, for a variance from sums of squares, of values not yet rounded to fp16.
Norm normOf(const FusedNorm& norm) {
  return {.statistics = norm.mean.dims(),
          .epsilon = kVarianceEpsilon,
          .onePass = true,
          .roundoff = numberType(kType).roundoff};
}

void checkFirstConvolution(Lesson& lesson, const Pair& pair, const Step& step) {
  const Array input = pair.input.read(), w = pair.first.w.read();
  const DotProducts sums = convolutionReference(pair.first.shape, input, w);
  lesson.dump("convolution", attributesOf(pair.first.shape), {{"x", input}, {"w", w}},
              {{"y", lesson.check("x", pair.norm.x, withinBound(sums, kType, step.notes()))}});
}

void checkNorm(Lesson& lesson, const Pair& pair, const Array& x, const NormReference& reference) {
  const NormParameters& kept = pair.norm.parameters;
  const Array scale = kept.scale.read(), bias = kept.bias.read(), d = pair.d.read();
  const Array mean = kept.runningMean.read(), variance = kept.runningVariance.read();
  const auto check = [&](const DeviceTensor& result, const Expected& expected) {
    return lesson.check(result.name(), result, ofResults(expected));
  };
  lesson.dump(
      "batch_norm_training", {{"epsilon", kVarianceEpsilon}, {"momentum", kFactor}},
      {{"x", x}, {"scale", scale}, {"bias", bias}, {"mean", mean}, {"variance", variance}},
      {{"mean", check(pair.norm.mean, reference.mean())},
       {"inv_std", check(pair.norm.invStd, reference.invStd())},
       {"next_mean", check(kept.nextMean, reference.runningMean(mean, kFactor))},
       {"next_variance", check(kept.nextVariance, reference.runningVariance(variance, kFactor))}});
  lesson.dump("batch_norm_backward", {{"epsilon", kVarianceEpsilon}},
              {{"x", x}, {"scale", scale}, {"dy", d}},
              {{"dscale", check(kept.dScale, reference.dscale(d, scale.dims))},
               {"dbias", check(kept.dBias, reference.dbias(d, scale.dims))},
               {"dx", check(pair.dx, reference.dx(d, scale))}});
}

void checkedPair(Lesson& lesson, const Sizes& sizes) {
  // 1. Tensors. None of them holds ReLU(norm(x)).
  const Pair pair = randomPair(lesson, sizes);
  for (const DeviceTensor& input : {pair.input, pair.first.w, pair.second.w, pair.dy})
    lesson.printOnce(inputLine(input));

  // 2. Operations: eight graphs.
  const Steps steps = fusedForm(pair);

  // 3. Heuristics. The engines that were made for these graphs are precompiled.
  const Planning planning = {.wanted = sumsProducts, .precompiledFirst = true};

  // 4. Plans, and their variant packs over one workspace.
  const Network network(lesson.target(), steps, {planning});

  // 5. Execute.
  run(lesson, network.steps());
  if (!lesson.hasResults()) return;

  // 6. Check x, and then the rest from x as it was stored.
  checkFirstConvolution(lesson, pair, network.steps().front());
  const Array x = pair.norm.x.read(), w = pair.second.w.read(), dy = pair.dy.read();
  const Array scale = pair.norm.parameters.scale.read(), bias = pair.norm.parameters.bias.read();
  const NormReference reference(normOf(pair.norm), x);
  checkNorm(lesson, pair, x, reference);
  const PrologueReference second(sizes.second, reference, x, scale, bias);
  const auto notesOf = [&](const char* step) { return network.steps().named(step).notes(); };
  const Checked y = lesson.check("y", pair.next.x, second.y(w, notesOf("second")));
  const Checked dw =
      lesson.check("dw", pair.second.dw, second.dw(dy, notesOf("second: weight gradient")));
  const Checked d = lesson.check("d", pair.d, second.d(dy, w, notesOf("second: data gradient")));

  // 7. Dump for PyTorch, which stores the normalized tensor and asks autograd.
  Attributes attributes = attributesOf(sizes.second);
  attributes.emplace_back("epsilon", kVarianceEpsilon);
  lesson.dump("norm_relu_convolution", attributes,
              {{"x", x}, {"scale", scale}, {"bias", bias}, {"w", w}, {"dy", dy}},
              {{"y", y}, {"dw", dw}, {"d", d}});
}

// ---- Against lesson 13's form, which stores ReLU(norm(x)) ----

Step normAndRelu(const FusedNorm& norm, const DeviceTensor& activated) {
  Step step("norm and ReLU");
  const Descriptor normed = step.edge(activated.layout());
  step.add(normForward(CUDNN_BATCH_NORM, CUDNN_NORM_FWD_TRAINING,
                       {.x = step.reads('x', norm.x),
                        .scale = step.reads('s', norm.parameters.scale),
                        .y = normed,
                        .bias = step.reads('b', norm.parameters.bias),
                        .epsilon = step.scalar('e', kVarianceEpsilon),
                        .mean = step.writes('m', norm.mean),
                        .invStd = step.writes('i', norm.invStd)}));
  step.add(pointwise(CUDNN_POINTWISE_RELU_FWD, normed, step.writes('y', activated)));
  return step;
}

Steps storedForm(const Pair& p, const DeviceTensor& activated) {
  const NormParameters& kept = p.norm.parameters;
  Step gate("ReLU's gradient"), back("whole norm's gradient");
  gate.add(activationBackward({.mode = CUDNN_POINTWISE_RELU_BWD}, gate.reads('y', activated),
                              gate.reads('Y', p.dx), gate.writes('d', p.d)));
  back.add(normBackward(CUDNN_BATCH_NORM, {.x = back.reads('x', p.norm.x),
                                           .dy = back.reads('d', p.d),
                                           .scale = back.reads('s', kept.scale),
                                           .mean = back.reads('m', p.norm.mean),
                                           .invStd = back.reads('i', p.norm.invStd),
                                           .dx = back.writes('X', p.dx),
                                           .dscale = back.writes('S', kept.dScale),
                                           .dbias = back.writes('T', kept.dBias)}));
  return {convolved("first", p.input, p.first, p.norm.x),
          normAndRelu(p.norm, activated),
          convolved("second", activated, p.second, p.next.x),

          weightGradient("second", activated, p.second, p.dy),
          dataGradient("second", p.dy, p.second, p.dx),
          gate,
          back,
          weightGradient("first", p.input, p.first, p.dx),
          dataGradient("first", p.dx, p.first, p.dInput)};
}

// A whole norm needs its sums before its first output, and so it reads its inputs twice.
double megabytesOf(const Step& step) {
  const auto first = step.operations().front().type();
  const bool readsTwice = first == CUDNN_BACKEND_OPERATION_NORM_FORWARD_DESCRIPTOR ||
                          first == CUDNN_BACKEND_OPERATION_NORM_BACKWARD_DESCRIPTOR;
  return ((readsTwice ? 2 : 1) * bytesMoved(step.inputs()) + bytesMoved(step.outputs())) / 1e6;
}

struct Cost {
  double megabytes;
  std::optional<double> microseconds;
  Array dw;  // of the first convolution, which all else leads to
};

Cost costOf(Lesson& lesson, const std::string& form, const Pair& pair, const Steps& steps) {
  const bool tune = lesson.gpu().present();
  const Planning planning = {
      .policy = {.candidates = 10}, .tune = tune, .searchKnobs = false, .milliseconds = 400};
  const Network network(lesson.target(), steps, {.planning = planning, .rehearse = tune});
  run(lesson, network.steps());
  Cost cost = {0, timeOf(lesson, form, network.steps()), pair.first.dw.read()};
  Table table("The " + form + " form", {"step", "engine", "MB", "µs"});
  for (const Step& step : network.steps()) {
    cost.megabytes += megabytesOf(step);
    table.add({step.name(), engineText(step), cell(megabytesOf(step)),
               cell(timeOf(lesson, form + ", " + step.name(), step))});
  }
  table.add({"all", "", cell(cost.megabytes), cell(cost.microseconds)});
  table.print();
  return cost;
}

void compareForms(Lesson& lesson, const Sizes& sizes) {
  std::printf("comparing the forms on an x of %s\n", toString(sizes.second.x).c_str());
  const Pair pair = randomPair(lesson, sizes);
  const DeviceTensor activated = lesson.output("activated", kType, pair.norm.x.layout());
  const Cost stored = costOf(lesson, "stored", pair, storedForm(pair, activated));
  const Cost fused = costOf(lesson, "fused", pair, fusedForm(pair));
  std::printf("gain that the bytes predict: %.2f\n", stored.megabytes / fused.megabytes);
  if (fused.microseconds && stored.microseconds)
    std::printf("gain as measured: %.2f\n", *stored.microseconds / *fused.microseconds);
  if (!lesson.hasResults()) return;

  // The forms round differently, so up to a share u of the ReLUs may decide differently. A sum of
  // terms with random signs then moves by √u of itself.
  const double gap = relativeError(fused.dw, given(stored.dw));
  lesson.require(gap <= std::sqrt(numberType(kType).roundoff), "both forms give the same dw");
}

// ---- A variance from sums of squares, on data with a large mean ----

void largeMeans(Lesson& lesson) {
  const ConvolutionShape shape = {.x = {8, 16, 32, 32}, .w = {16, 16, 1, 1}};
  const Pair pair = randomPair(lesson, {shape, shape});
  Array identity(shape.w);
  for (int64_t c = 0; c < shape.w[0]; ++c) identity[c * shape.w[1] + c] = 1;
  pair.first.w.write(identity);
  const Steps all = fusedForm(pair);
  const Steps fused = planned(lesson.target(), {all[0], all[1]}, {.precompiledFirst = true});
  const Step whole = planned(lesson.target(), normAndRelu(pair.norm, pair.d));

  Table table("The error of invStd, in percent", {"mean/σ", "fused", "lesson 13's norm"});
  for (const double mean : {1, 10, 100, 300, 1000}) {
    pair.input.write(uniform(shape.x, kInputSeed, std::sqrt(3), mean));
    const Array x = pair.input.read();
    const Expected truth = NormReference(normOf(pair.norm), x).invStd();
    Table::Row row = {cell(mean, "%.0f")};
    for (const Steps& form : {fused, Steps(whole)}) {
      run(lesson, form);
      row.push_back(cell(100 * relativeError(pair.norm.invStd.read(), truth), "%.2g"));
    }
    table.add(row);
  }
  table.print();
}

void walk(Lesson& lesson, const Sizes& sizes) {
  requireFusedNormCard(lesson);
  checkedPair(lesson, sizes);

  // Bytes decide the time only once x is far larger than the L2 cache. Here it has 206 MB.
  const Sizes large = {{.x = {128, 64, 56, 56}, .w = {256, 64, 1, 1}},
                       {.x = {128, 256, 56, 56}, .w = {64, 256, 1, 1}}};
  compareForms(lesson, lesson.gpu().present() ? large : sizes);
  if (lesson.hasResults()) largeMeans(lesson);
}

Sizes readFlags(Flags& flags) {
  const ConvolutionShape second =
      convolutionFlags(flags, {.x = {4, 32, 14, 14}, .w = {48, 32, 3, 3}, .prePad = {1, 1}});
  const Dims& x = second.x;
  if (second.groups() != 1 || x[1] % 8 != 0 || second.w[0] % 8 != 0)
    throw Invalid("--x and --w: the fused engines need multiples of 8 channels, in one group");
  if (elementCount(x) == x[1]) throw Invalid("--x: a variance needs two values in each channel");
  if (elementCount(x) > 1 << 22 || elementCount(second.y()) > 1 << 22 || second.flops() > 0x1p32)
    throw Invalid("--x and --w are past the limit of 2^22 values in a tensor, or of 2^31 products");
  constexpr int64_t kInputChannels = 16;
  return {{.x = {x[0], kInputChannels, x[2], x[3]}, .w = {x[1], kInputChannels, 1, 1}}, second};
}

}  // namespace

int main(int argc, char** argv) {
  return runLesson("38-fused-batchnorm", argc, argv, readFlags, walk);
}
