// Lesson 34: a MobileNet block and a U-Net step, built around what cuDNN refuses.
//
// Builds on lessons 07 to 10 and 14. New here: hardswish from four operations, and nearest
// upsampling and group norm, which cuDNN 9.19 has names for but no engine.

#include "../../common/cases/refusal.h"
#include "../../common/cudnn/convolution.h"
#include "../../common/cudnn/convolution_backward.h"
#include "../../common/cudnn/norm.h"
#include "../../common/cudnn/pointwise.h"
#include "../../common/cudnn/pointwise_parameters.h"
#include "../../common/cudnn/pooling.h"
#include "../../common/problems/mobile_block.h"
#include "../../common/problems/unet_step.h"

using namespace course;

namespace {

// ---- Two forms that work; these move to common/cudnn/vision_steps.h ----

// y = x·ReLU6(x + 3) / 6, for which there is no mode. `three` and `sixth` are scalars, and the
// three edges take the UIDs from `edges` on.
std::vector<Descriptor> hardswish(const Descriptor& x, const Descriptor& three,
                                  const Descriptor& sixth, const Descriptor& y,
                                  const Layout& layout, int64_t edges) {
  const auto edge = [&] { return virtualTensor(edges++, CUDNN_DATA_FLOAT, layout); };
  const Descriptor shifted = edge(), gate = edge(), gated = edge();
  return {pointwise(CUDNN_POINTWISE_ADD, x, three, shifted),
          activationForward({.mode = CUDNN_POINTWISE_RELU_FWD, .upperClip = 6}, shifted, gate),
          pointwise(CUDNN_POINTWISE_MUL, x, gate, gated),
          pointwise(CUDNN_POINTWISE_MUL, gated, sixth, y)};
}

// Copies each pixel of x to a square of 2×2 in y, as a transposed convolution does whose stride is
// its filter's size. `ones` is (C, 1, 2, 2): a filter for each channel, full of ones.
Descriptor doubledByConvolution(const Descriptor& x, const Descriptor& ones, const Descriptor& y,
                                const Dims& yDims) {
  const ConvolutionShape halving = {.x = yDims, .w = {yDims[1], 1, 2, 2}, .stride = {2, 2}};
  return convolutionBackwardData(convolutionMath(halving), x, ones, y);
}

// ---- The walk, for the end of the MobileNet block's depthwise layer ----

std::vector<Descriptor> biasAndHardswish(Wiring& wiring, MobileBlock& block,
                                         const Descriptor& sums) {
  const Layout& layout = block.filtered.layout();
  const Descriptor biased = virtualTensor('t', CUDNN_DATA_FLOAT, layout);
  std::vector<Descriptor> operations =
      hardswish(biased, wiring.scalar('a', 4, block.three), wiring.scalar('m', 4, block.sixth),
                wiring.writes('y', block.activated), layout, 1000);
  operations.push_back(
      pointwise(CUDNN_POINTWISE_ADD, sums, wiring.reads('b', block.depthwise.bias), biased));
  return operations;
}

PlannedStep activate(Lesson& lesson, const StepPlanner& planner, MobileBlock& block) {
  // 1. Tensors. The depthwise convolution has left its sums in memory.
  Wiring wiring;
  const Descriptor sums = wiring.reads('u', block.filtered);  // (N, C, H, W), channels last

  // 2. Operations: five, all pointwise.
  const std::vector<Descriptor> operations = biasAndHardswish(wiring, block, sums);

  // 3. Heuristics.
  // 4. The first-ranked plan, or with --tune the fastest.
  PlannedStep step = planner.plan("bias and hardswish", operations, wiring);

  // 5. Execute.
  step.bound.run();

  // 6. Check on the input that the step really had, so that it inherits no error.
  const Array x = block.filtered.read(), bias = block.depthwise.bias.read();
  const Expected expected = ofResults(hardswishOf(plus(given(x), bias)));
  const Checked checked = lesson.check(step.name, block.activated, expected);

  // 7. Dump for PyTorch.
  lesson.dump("bias_hardswish", {}, {{"x", x}, {"bias", bias}}, {{"y", checked}});
  return step;
}

// Expand with 1×1 filters, filter each channel by itself, and project back.
void mobileNetBlock(Lesson& lesson, const Target& target, const VisionOptions& options) {
  const StepPlanner planner(lesson, target, options.tune);
  MobileBlock block(lesson, planner, options.mobile);

  reportRefusal("a depthwise convolution with hardswish", target, [&] {
    Wiring wiring;
    const Descriptor sums = virtualTensor('s', CUDNN_DATA_FLOAT, block.filtered.layout());
    std::vector<Descriptor> operations = biasAndHardswish(wiring, block, sums);
    operations.push_back(block.depthwise.convolve(wiring, block.expanded, sums));
    return operations;
  });

  const PlannedSteps steps = {block.expandWithRelu6(), block.filterDepthwise(),
                              activate(lesson, planner, block), block.projectAndAddInput()};
  block.checkWhole();
  printSteps(lesson, "The MobileNet block's graphs", "MobileNet block", steps);
}

// ---- The U-Net step: upsample, group norm, SiLU. Its tensors are NCHW ----

// Resampling with a stride of one half, as the header suggests.
Descriptor doubledByResampling(const Descriptor& x, const Descriptor& y) {
  using Fractions = std::vector<cudnnFraction_t>;
  Descriptor math(CUDNN_BACKEND_RESAMPLE_DESCRIPTOR);
  math.set(CUDNN_ATTR_RESAMPLE_MODE, CUDNN_RESAMPLE_NEAREST);
  math.set(CUDNN_ATTR_RESAMPLE_PADDING_MODE, CUDNN_EDGE_VAL_PAD);
  math.set(CUDNN_ATTR_RESAMPLE_COMP_TYPE, CUDNN_DATA_FLOAT);
  math.set(CUDNN_ATTR_RESAMPLE_SPATIAL_DIMS, int64_t{2});
  math.set(CUDNN_ATTR_RESAMPLE_WINDOW_DIMS, Fractions(2, {1, 1}));
  math.set(CUDNN_ATTR_RESAMPLE_STRIDES, Fractions(2, {1, 2}));
  math.set(CUDNN_ATTR_RESAMPLE_PRE_PADDINGS, Fractions(2, {0, 1}));
  math.set(CUDNN_ATTR_RESAMPLE_POST_PADDINGS, Fractions(2, {1, 2}));
  math.finalize();
  return poolingForward(math, x, y);
}

// The shape of the statistics, (N, G, 1, 1), is what gives the number of groups.
Descriptor groupNormByName(Wiring& wiring, UNetStep& unet) {
  const Layout perGroup = packed({unet.y.dims()[0], unet.groups, 1, 1});
  const Layout perChannel = packed({1, unet.y.dims()[1], 1, 1});
  return normForward(CUDNN_GROUP_NORM, CUDNN_NORM_FWD_TRAINING,
                     {.x = wiring.reads('x', unet.doubled),
                      .scale = wiring.reads('g', unet.scale.view("scale", perChannel)),
                      .y = wiring.writes('y', unet.y),
                      .bias = wiring.reads('b', unet.bias.view("bias", perChannel)),
                      .epsilon = wiring.scalar('e', 4, unet.epsilon),
                      .mean = tensor('m', CUDNN_DATA_FLOAT, perGroup),
                      .invStd = tensor('i', CUDNN_DATA_FLOAT, perGroup)});
}

PlannedStep upsample(const StepPlanner& planner, const UNetStep& unet) {
  Wiring wiring;
  const Descriptor x = wiring.reads('x', unet.x), ones = wiring.reads('w', unet.filterOfOnes);
  const Descriptor y = wiring.writes('y', unet.doubled);
  return planner.plan("upsampling", {doubledByConvolution(x, ones, y, unet.y.dims())}, wiring);
}

// In NCHW, a group's channels lie one after another. So a group is one long row to a layer norm.
// That norm would scale each column, not each channel: it gets a scale of ones and no bias.
PlannedStep normalizeGroups(const StepPlanner& planner, UNetStep& unet) {
  const int64_t rows = unet.y.dims()[0] * unet.groups;
  const Layout asRows = packed({rows, elementCount(unet.y.dims()) / rows, 1, 1});
  Wiring wiring;
  const Descriptor norm = normForward(CUDNN_LAYER_NORM, CUDNN_NORM_FWD_INFERENCE,
                                      {.x = wiring.reads('x', unet.doubled.view("rows", asRows)),
                                       .scale = wiring.reads('g', unet.rowOfOnes),
                                       .y = wiring.writes('y', unet.normed.view("rows", asRows)),
                                       .epsilon = wiring.scalar('e', 4, unet.epsilon)});
  return planner.plan("layer norm of each group", {norm}, wiring);
}

// In cuDNN 9.19 the pointwise engines refuse NCHW, but take the same memory as (N, C, H·W).
// They then accept a scale of (1, C, 1) and read N·C values from it, so each picture has a copy.
PlannedStep scaleAndSilu(const StepPlanner& planner, const UNetStep& unet) {
  const Dims& dims = unet.y.dims();
  const Layout planes = packed({dims[0], dims[1], dims[2] * dims[3]});
  const Layout perPlane = packed({dims[0], dims[1], 1});
  Wiring wiring;
  const Descriptor x = wiring.reads('x', unet.normed.view("planes", planes));
  const Descriptor scale = wiring.reads('g', unet.scale.view("scale", perPlane));
  const Descriptor bias = wiring.reads('b', unet.bias.view("bias", perPlane));
  const Descriptor y = wiring.writes('y', unet.y.view("planes", planes));
  const Descriptor scaled = virtualTensor('s', CUDNN_DATA_FLOAT, planes);
  const Descriptor biased = virtualTensor('t', CUDNN_DATA_FLOAT, planes);
  return planner.plan("scale, bias and SiLU",
                      {pointwise(CUDNN_POINTWISE_MUL, x, scale, scaled),
                       pointwise(CUDNN_POINTWISE_ADD, scaled, bias, biased),
                       pointwise(CUDNN_POINTWISE_SWISH_FWD, biased, y)},
                      wiring);
}

void uNetStep(Lesson& lesson, const Target& target, const VisionOptions& options) {
  UNetStep unet(lesson, options.unet, options.groups);
  Wiring unused;
  reportRefusal("nearest upsampling", target, [&] {
    return std::vector{
        doubledByResampling(unused.reads('x', unet.x), unused.writes('y', unet.doubled))};
  });
  reportRefusal("group norm", target, [&] { return std::vector{groupNormByName(unused, unet)}; });

  const StepPlanner planner(lesson, target, options.tune);
  const PlannedSteps steps = {upsample(planner, unet), normalizeGroups(planner, unet),
                              scaleAndSilu(planner, unet)};
  runAll(steps);
  unet.check(lesson);
  printSteps(lesson, "The U-Net step's graphs", "U-Net step", steps);
}

void walk(Lesson& lesson, const VisionOptions& options) {
  lesson.needs(kAmpere, "bf16 needs Ampere");
  const Target target(lesson.gpu().stream(), lesson.gpu().profileJson());
  mobileNetBlock(lesson, target, options);
  uNetStep(lesson, target, options);
}

}  // namespace

int main(int argc, char** argv) {
  return runLesson("34-vision-blocks", argc, argv, visionFlags, walk);
}
