// Lesson 13: batch norm, from training to folding it away.
//
// Builds on lessons 05 and 09. New here: the norm operations, saved and running statistics, and
// folding a trained norm into the convolution before it.

#include "../../common/cases/shape_flags.h"
#include "../../common/cudnn/convolution.h"
#include "../../common/cudnn/norm.h"
#include "../../common/cudnn/pointwise.h"
#include "../../common/reference/convolution.h"
#include "../../common/reference/norms.h"
#include "../../common/run/dump_attributes.h"
#include "../../common/run/steps.h"
#include "../../common/support/table.h"
#include "sweep.h"

using namespace course;

namespace {

constexpr float kVarianceEpsilon = 1e-5F;
constexpr float kFactor = 0.1F;  // the new batch's share of the running statistics

struct Options {
  Dims x;
  cudnnDataType_t type;
  Flags::LayoutMaker layout;
  bool trainingOnly;
  bool tune;
  int64_t sweep;

  Planning planning() const {
    return {.policy = {.candidates = 8}, .tune = tune, .milliseconds = 500};
  }
};

struct Layer {
  DeviceTensor x;                                          // (N, C, H, W)
  DeviceTensor scale, bias, runningMean, runningVariance;  // (1, C, 1, 1), fp32 whatever x is
};

Layer randomLayer(Lesson& lesson, const Options& options) {
  const Dims channels = {1, options.x[1], 1, 1};
  const auto perChannel = [&](const std::string& name, uint32_t seed, double centre) {
    return lesson.input(name, CUDNN_DATA_FLOAT, options.layout(channels),
                        uniform(channels, seed, 0.5, centre));
  };
  // x is off centre: with a mean of zero, forgetting to subtract it would go unseen.
  return {.x = lesson.input("x", options.type, options.layout(options.x),
                            uniform(options.x, kInputSeed, 2, 1)),
          .scale = perChannel("scale", 1, 1),
          .bias = perChannel("bias", 2, 0),
          .runningMean = perChannel("running mean", 3, 0),
          .runningVariance = perChannel("running variance", 4, 1)};
}

// The layer's four vectors, as the references take them.
FrozenNorm vectorsOf(const Layer& layer) {
  return {layer.scale.read(), layer.bias.read(), layer.runningMean.read(),
          layer.runningVariance.read(), kVarianceEpsilon};
}

// For a dump: `inputs`, and then those vectors.
std::vector<DumpedInput> withVectors(const FrozenNorm& norm, std::vector<DumpedInput> inputs) {
  inputs.push_back({"scale", norm.scale});
  inputs.push_back({"bias", norm.bias});
  inputs.push_back({"mean", norm.mean});
  inputs.push_back({"variance", norm.variance});
  return inputs;
}

DeviceTensor outputLike(Lesson& lesson, const std::string& name, const DeviceTensor& model) {
  return lesson.output(name, model.type(), model.layout());
}

Table::Row timeRow(Lesson& lesson, const Step& step) {
  return {step.name(), engineText(step), std::to_string(step.plan().workspaceBytes),
          cell(timeOf(lesson, step.name(), step))};
}

// ---- Training ----

// What training keeps for the backward pass. invStd is 1/√(variance + epsilon).
struct Saved {
  DeviceTensor mean, invStd;
};

Saved train(Lesson& lesson, const Options& options, const Layer& layer, const Array& x,
            const NormReference& reference, Table& table) {
  const Target& target = lesson.target();

  // 1. Tensors. Each gets its UID below, where it is given to the operation.
  const DeviceTensor y = outputLike(lesson, "y", layer.x);
  const DeviceTensor mean = outputLike(lesson, "mean", layer.scale);
  const DeviceTensor invStd = outputLike(lesson, "invStd", layer.scale);
  const DeviceTensor nextMean = outputLike(lesson, "next mean", layer.scale);
  const DeviceTensor nextVar = outputLike(lesson, "next variance", layer.scale);
  Step step("training");

  // 2. One operation: y = scale·(x − mean)·invStd + bias.
  Descriptor norm(CUDNN_BACKEND_OPERATION_NORM_FORWARD_DESCRIPTOR);
  norm.set(CUDNN_ATTR_OPERATION_NORM_FWD_MODE, CUDNN_BATCH_NORM);
  norm.set(CUDNN_ATTR_OPERATION_NORM_FWD_PHASE, CUDNN_NORM_FWD_TRAINING);
  norm.set(CUDNN_ATTR_OPERATION_NORM_FWD_XDESC, step.reads('x', layer.x));
  norm.set(CUDNN_ATTR_OPERATION_NORM_FWD_SCALE_DESC, step.reads('s', layer.scale));
  norm.set(CUDNN_ATTR_OPERATION_NORM_FWD_BIAS_DESC, step.reads('b', layer.bias));
  norm.set(CUDNN_ATTR_OPERATION_NORM_FWD_EPSILON_DESC, step.scalar('e', kVarianceEpsilon));
  norm.set(CUDNN_ATTR_OPERATION_NORM_FWD_YDESC, step.writes('y', y));
  // The saved statistics. INV_VARIANCE is a misnomer for invStd.
  norm.set(CUDNN_ATTR_OPERATION_NORM_FWD_MEAN_DESC, step.writes('m', mean));
  norm.set(CUDNN_ATTR_OPERATION_NORM_FWD_INV_VARIANCE_DESC, step.writes('i', invStd));
  // The running statistics: next = (1 − factor)·old + factor·batch.
  norm.set(CUDNN_ATTR_OPERATION_NORM_FWD_EXP_AVG_FACTOR_DESC, step.scalar('f', kFactor));
  norm.set(CUDNN_ATTR_OPERATION_NORM_FWD_INPUT_RUNNING_MEAN_DESC,
           step.reads('r', layer.runningMean));
  norm.set(CUDNN_ATTR_OPERATION_NORM_FWD_INPUT_RUNNING_VAR_DESC,
           step.reads('v', layer.runningVariance));
  norm.set(CUDNN_ATTR_OPERATION_NORM_FWD_OUTPUT_RUNNING_MEAN_DESC, step.writes('R', nextMean));
  norm.set(CUDNN_ATTR_OPERATION_NORM_FWD_OUTPUT_RUNNING_VAR_DESC, step.writes('V', nextVar));
  norm.finalize();
  step.add(norm);

  // 3. Heuristics: the first-ranked engine that builds.
  const Plan plan = firstPlan(target, step.graph(target));

  // 4. Its workspace, and the variant pack of all twelve UIDs. --tune may find a faster plan.
  step.bind(target, plan);
  if (options.tune) step = planned(target, step, options.planning());
  table.add(timeRow(lesson, step));

  // 5. Execute.
  run(lesson, step);

  // 6. Check. A wrong running statistic leaves y right, and shows only once the model is deployed.
  const FrozenNorm old = vectorsOf(layer);
  const Checked checkedY = lesson.check("training", y, reference.y(old.scale, old.bias));
  const Checked checkedMean = lesson.check("saved mean", mean, reference.mean());
  const Checked checkedInvStd = lesson.check("saved invStd", invStd, reference.invStd());
  const Checked checkedNextMean =
      lesson.check("running mean", nextMean, reference.runningMean(old.mean, kFactor));
  const Checked checkedNextVar =
      lesson.check("running variance", nextVar, reference.runningVariance(old.variance, kFactor));

  // 7. Dump for PyTorch, which calls the factor momentum.
  lesson.dump("batch_norm_training", {{"epsilon", kVarianceEpsilon}, {"momentum", kFactor}},
              withVectors(old, {{"x", x}}),
              {{"y", checkedY},
               {"mean", checkedMean},
               {"inv_std", checkedInvStd},
               {"next_mean", checkedNextMean},
               {"next_variance", checkedNextVar}});
  return {mean, invStd};
}

void backward(Lesson& lesson, const Options& options, const Layer& layer, const Saved& saved,
              const Array& x, const NormReference& reference, Table& table) {
  const DeviceTensor dy =
      lesson.input("dy", layer.x.type(), layer.x.layout(), uniform(options.x, 5, 1, 0.25));
  const DeviceTensor dx = outputLike(lesson, "dx", layer.x);
  const DeviceTensor dscale = outputLike(lesson, "dscale", layer.scale);
  const DeviceTensor dbias = outputLike(lesson, "dbias", layer.scale);

  // One operation gives all three gradients. It reads the saved statistics, not the running ones.
  Step step("backward");
  Descriptor norm(CUDNN_BACKEND_OPERATION_NORM_BACKWARD_DESCRIPTOR);
  norm.set(CUDNN_ATTR_OPERATION_NORM_BWD_MODE, CUDNN_BATCH_NORM);
  norm.set(CUDNN_ATTR_OPERATION_NORM_BWD_XDESC, step.reads('x', layer.x));
  norm.set(CUDNN_ATTR_OPERATION_NORM_BWD_DYDESC, step.reads('Y', dy));
  norm.set(CUDNN_ATTR_OPERATION_NORM_BWD_SCALE_DESC, step.reads('s', layer.scale));
  norm.set(CUDNN_ATTR_OPERATION_NORM_BWD_MEAN_DESC, step.reads('m', saved.mean));
  norm.set(CUDNN_ATTR_OPERATION_NORM_BWD_INV_VARIANCE_DESC, step.reads('i', saved.invStd));
  norm.set(CUDNN_ATTR_OPERATION_NORM_BWD_DXDESC, step.writes('X', dx));
  norm.set(CUDNN_ATTR_OPERATION_NORM_BWD_DSCALE_DESC, step.writes('S', dscale));
  norm.set(CUDNN_ATTR_OPERATION_NORM_BWD_DBIAS_DESC, step.writes('B', dbias));
  norm.finalize();
  step.add(norm);

  step = planned(lesson.target(), step, options.planning());
  table.add(timeRow(lesson, step));
  run(lesson, step);

  const Array scale = layer.scale.read();
  Array dyValues = dy.read();
  lesson.dump("batch_norm_backward", {{"epsilon", kVarianceEpsilon}},
              {{"x", x}, {"scale", scale}, {"dy", dyValues}},
              {{"dx", lesson.check("dx", dx, reference.dx(dyValues, scale))},
               {"dscale", lesson.check("dscale", dscale, reference.dscale(dyValues, scale.dims))},
               {"dbias", lesson.check("dbias", dbias, reference.dbias(dyValues, scale.dims))}});
  if (options.trainingOnly) return;

  // One term missing from a channel's sum can hide in the usual tolerance, but not in a sum of ±1.
  dyValues = signs(x.dims, 6);
  dy.write(dyValues);
  run(lesson, step);
  const Expected counted = reference.scaledDbias(dyValues, scale.dims);
  lesson.dump("batch_norm_backward", {{"epsilon", kVarianceEpsilon}},
              {{"x", x}, {"scale", scale}, {"dy", dyValues}},
              {{"dbias", lesson.check("dbias on ±1", dbias, counted)}});
}

// ---- Inference ----

// With its statistics fixed, a norm is only gain·x + shift for each channel.
std::pair<Array, Array> gainsAndShifts(const FrozenNorm& frozen) {
  Array gains(frozen.scale.dims), shifts(frozen.scale.dims);
  for (int64_t c = 0; c < gains.size(); ++c) {
    gains[c] = frozen.scale[c] / std::sqrt(frozen.variance[c] + frozen.epsilon);
    shifts[c] = frozen.bias[c] - frozen.mean[c] * gains[c];
  }
  return {gains, shifts};
}

// relu(norm(conv(x, w))) with no norm in the graph.
void folded(Lesson& lesson, const Options& options, const FrozenNorm& frozen, Table& table) {
  const cudnnDataType_t type = options.type;
  const ConvolutionShape shape = {
      .x = {2, 16, 14, 14}, .w = {frozen.scale.size(), 16, 3, 3}, .prePad = {1, 1}};
  const DeviceTensor x = lesson.input("image", type, nhwc(shape.x), uniform(shape.x, 7));
  const Array trained = uniform(shape.w, kWeightSeed, 0.25);

  // A convolution is linear, so a channel's gain goes into its filter, and its shift becomes a
  // bias. Fold first, then round to the storage type.
  const auto [gains, shifts] = gainsAndShifts(frozen);
  Array filters = trained;
  for (int64_t i = 0; i < filters.size(); ++i) filters[i] *= gains[i / shape.productsPerOutput()];

  const DeviceTensor w = lesson.input("folded filters", type, nhwc(shape.w), filters);
  const DeviceTensor b = lesson.input("folded bias", type, nhwc(shape.bias()), shifts);
  const DeviceTensor y = lesson.output("y", type, nhwc(shape.y()));
  Step step("folded");
  const Descriptor sum = step.edge('s', y.layout()), biased = step.edge('t', y.layout());
  step.add(convolutionForward(convolutionMath(shape), step.reads('x', x), step.reads('w', w), sum));
  step.add(pointwise(CUDNN_POINTWISE_ADD, sum, step.reads('b', b), biased));
  step.add(pointwise(CUDNN_POINTWISE_RELU_FWD, biased, step.writes('y', y)));
  step = planned(lesson.target(), step, options.planning());
  table.add(timeRow(lesson, step));
  run(lesson, step);

  // The reference starts from the unfolded filters, so it checks the folding too.
  const Array image = x.read();
  const DotProducts sums = convolutionReference(shape, image, trained);
  const Expected expected = relu(foldedNormReference(frozen, sums, type, step.notes()));
  Attributes attributes = attributesOf(shape);
  attributes.emplace_back("epsilon", frozen.epsilon);
  lesson.dump("convolution_batch_norm_relu", attributes,
              withVectors(frozen, {{"x", image}, {"w", trained}}),
              {{"y", lesson.check(step.name(), y, expected)}});
}

// Runs a step that should give y = norm(x), then checks and dumps y.
void runInference(Lesson& lesson, const Step& step, const Layer& layer, const DeviceTensor& y) {
  run(lesson, step);
  const FrozenNorm frozen = vectorsOf(layer);
  const Array x = layer.x.read();
  const Checked checked = lesson.checkQuietly(step.name(), y, frozenNormReference(frozen, x));
  if (checked.judged() && checked.comparison.held()) std::puts(checkLine(checked).c_str());
  lesson.dump("batch_norm_inference", {{"epsilon", frozen.epsilon}},
              withVectors(frozen, {{"x", x}}), {{"y", checked}});
}

void reportRefused(const Step& step, const std::string& reason) {
  std::printf("%s: refused: %s\n", step.name().c_str(), shortened(oneLine(reason), 200).c_str());
}

void pointwiseInference(Lesson& lesson, const Options& options, const Layer& layer, Table& table) {
  const auto [gains, shifts] = gainsAndShifts(vectorsOf(layer));
  const DeviceTensor gain = lesson.input("gain", CUDNN_DATA_FLOAT, layer.scale.layout(), gains);
  const DeviceTensor shift = lesson.input("shift", CUDNN_DATA_FLOAT, layer.scale.layout(), shifts);
  const DeviceTensor y = outputLike(lesson, "y", layer.x);
  Step step("pointwise inference");
  const Descriptor scaled = step.edge('t', y.layout());
  step.add(pointwise(CUDNN_POINTWISE_MUL, step.reads('x', layer.x), step.reads('g', gain), scaled));
  step.add(pointwise(CUDNN_POINTWISE_ADD, scaled, step.reads('h', shift), step.writes('y', y)));
  try {
    step = planned(lesson.target(), step, options.planning());
  } catch (const NoEngine& refusal) {
    if (options.layout == nhwc) throw;  // cuDNN 9.19's pointwise engines refuse only NCHW
    return reportRefused(step, refusal.what());
  }
  table.add(timeRow(lesson, step));
  runInference(lesson, step, layer, y);
}

// The norm's own inference phase, as a graph by itself. It reads the statistics and takes no
// epsilon: the caller turns the variance into invStd. normForward sets the attributes seen above.
void inferencePhase(Lesson& lesson, const Layer& layer, Table& table) {
  Array inverted = layer.runningVariance.read();
  for (double& value : inverted.values) value = 1 / std::sqrt(value + kVarianceEpsilon);
  const DeviceTensor invStd =
      lesson.input("invStd", CUDNN_DATA_FLOAT, layer.scale.layout(), inverted);
  const DeviceTensor y = outputLike(lesson, "y", layer.x);
  Step step("inference phase");
  step.add(normForward(CUDNN_BATCH_NORM, CUDNN_NORM_FWD_INFERENCE,
                       {.x = step.reads('x', layer.x),
                        .scale = step.reads('s', layer.scale),
                        .y = step.writes('y', y),
                        .bias = step.reads('b', layer.bias),
                        .mean = step.reads('m', layer.runningMean),
                        .invStd = step.reads('i', invStd)}));
  try {
    step = planned(lesson.target(), step);
  } catch (const NoEngine& refusal) {
    return reportRefused(step, refusal.what());
  } catch (const CudnnError& error) {  // in cuDNN 9.19 the heuristics query itself fails
    if (!error.notSupported()) throw;
    return reportRefused(step, error.reason);
  }
  runInference(lesson, step, layer, y);
  table.add(timeRow(lesson, step));
}

void walk(Lesson& lesson, const Options& options) {
  if (options.type == CUDNN_DATA_BFLOAT16) lesson.needs(kAmpere, "bf16 needs Ampere");
  if (options.trainingOnly || options.sweep > 0) lesson.needs(kAmpere, "training needs Ampere");
  if (options.sweep > 0) return sweepBatchNorms(lesson, options.sweep);

  const Layer layer = randomLayer(lesson, options);
  Table table("Batch norm's graphs", {"graph", "engine", "workspace bytes", "µs"});
  if (lesson.gpu().capability() >= kAmpere) {
    const Array x = layer.x.read();
    const NormReference reference(
        {.statistics = layer.scale.dims(), .epsilon = kVarianceEpsilon, .onePass = true}, x);
    const Saved saved = train(lesson, options, layer, x, reference, table);
    backward(lesson, options, layer, saved, x, reference, table);
  } else {
    std::puts("training and backward: skipped, since their engines need Ampere");
  }
  if (!options.trainingOnly) {
    folded(lesson, options, vectorsOf(layer), table);
    pointwiseInference(lesson, options, layer, table);
    inferencePhase(lesson, layer, table);
  }
  table.print();
}

Options readFlags(Flags& flags) {
  constexpr double kBytesPerElement = 104;
  const Dims x = shapeFlag(flags, "x", {8, 64, 14, 14}, "input N,C,H,W");
  if (elementCount(x) == x[1]) throw Invalid("--x: a variance needs two values in each channel");
  if (x[1] > (1 << 16)) throw Invalid("--x has more than 65536 channels");
  requireMemory("--x", double(elementCount(x)), kBytesPerElement);
  Options options = {x,
                     flags.dataType({CUDNN_DATA_HALF, CUDNN_DATA_BFLOAT16, CUDNN_DATA_FLOAT}),
                     flags.layout(nhwc),
                     flags.toggle("training-only", "run only forward and backward, once"),
                     flags.toggle("tune", "pick each plan by measuring"),
                     soleSweepFlag(flags)};
  flags.explainAs("batchnorm", {"x", "dtype", "layout"});
  return options;
}

}  // namespace

int main(int argc, char** argv) { return runLesson("13-batchnorm", argc, argv, readFlags, walk); }
