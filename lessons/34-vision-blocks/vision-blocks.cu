// Lesson 34: a MobileNet block and a U-Net step, built around what cuDNN refuses.
//
// Builds on lessons 07 to 09, 11 and 14. New here: hardswish from four operations, and nearest
// upsampling and group norm, which cuDNN 9.19 has names for but no engine.

#include <numeric>

#include "../../common/cases/first_ranked.h"
#include "../../common/cases/refusal.h"
#include "../../common/cases/shape_flags.h"
#include "../../common/cudnn/convolution.h"
#include "../../common/cudnn/convolution_backward.h"
#include "../../common/cudnn/layers.h"
#include "../../common/cudnn/matmul.h"
#include "../../common/cudnn/norm.h"
#include "../../common/cudnn/pointwise.h"
#include "../../common/cudnn/pointwise_parameters.h"
#include "../../common/cudnn/pooling.h"
#include "../../common/run/dump_attributes.h"
#include "../../common/run/steps.h"
#include "vision_reference.h"

using namespace course;

namespace {

// ---- Forms that work; these move to common/cudnn/vision_steps.h ----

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

// A matrix of zeros and ones, (W, 4·W). It turns a row of a picture into two rows, each with every
// pixel twice.
Array doublingMatrix(int64_t width) {
  Array matrix({width, 4 * width});
  for (int64_t to = 0; to < 4 * width; ++to) matrix[to / 2 % width * 4 * width + to] = 1;
  return matrix;
}

// Copies each pixel of x to a square of 2×2 in y. Both are NCHW.
Step doubledByMatmul(const DeviceTensor& x, const DeviceTensor& matrix, const DeviceTensor& y) {
  const int64_t width = x.dims()[3], rows = elementCount(x.dims()) / width;
  return linear("upsampling", x.reshaped({rows, width}), matrix, y.reshaped({rows, 4 * width}));
}

// The same in any layout, as a transposed convolution does it whose stride is its filter's size.
// `ones` is (C, 1, 2, 2): a filter for each channel, full of ones.
Descriptor doubledByConvolution(const Descriptor& x, const Descriptor& ones, const Descriptor& y,
                                const Dims& yDims) {
  const ConvolutionShape halving = {.x = yDims, .w = {yDims[1], 1, 2, 2}, .stride = {2, 2}};
  return convolutionBackwardData(convolutionMath(halving), x, ones, y);
}

// ---- For both blocks ----

struct Options {
  Dims mobile, unet;  // the inputs: N, C, H, W
  int64_t groups;
  bool tune;
};

// Prints whether cuDNN plans the step, and does not run it.
void askFor(const Target& target, const std::string& what, const std::function<Step()>& describe) {
  const std::optional<std::string> reason = whyRefused(target, describe);
  std::printf("asked for %s: %s\n", what.c_str(),
              reason.value_or("it plans, but is not run").c_str());
}

// The first-ranked plan, or the fastest on the step's real input. Winograd and FFT engines are left
// out, since no bound is derived for them.
NetworkOptions choosingPlans(bool tune) {
  return {.planning = {.wanted = sumsProducts, .tune = tune, .milliseconds = 1000},
          .rehearse = tune};
}

// ---- The MobileNet block. Its tensors have their channels last ----

constexpr int64_t kExpansion = 6;  // of the channels, inside the block

// A convolution that keeps the picture's size, with its batch norm folded into filters and bias.
struct FoldedLayer {
  ConvolutionShape shape;
  DeviceTensor filters, bias;
};

struct MobileBlock {
  DeviceTensor x, expanded, filtered, activated, y;
  FoldedLayer expansion, depthwise, projection;
};

// With a gain of 1, the outputs are as large as the inputs.
FoldedLayer foldedLayer(Lesson& lesson, const std::string& name, const Dims& x, const Dims& w,
                        double gain, uint32_t seed) {
  const ConvolutionShape shape = sameSize(x, w);
  const double radius = gain * std::sqrt(3 / double(shape.productsPerOutput()));
  const Dims bias = shape.bias();
  return {shape, lesson.input(name + " filters", kVisionType, nhwc(w), uniform(w, seed, radius)),
          lesson.input(name + " bias", kVisionType, nhwc(bias), uniform(bias, seed + 1))};
}

// The expansion's gain takes some values past 6, so that a ReLU6 that does not clip shows.
MobileBlock mobileBlockOf(Lesson& lesson, const Dims& x) {
  const Dims wide = {x[0], kExpansion * x[1], x[2], x[3]};
  return {.x = lesson.input("block's x", kVisionType, nhwc(x), uniform(x, kInputSeed)),
          .expanded = lesson.output("expanded", kVisionType, nhwc(wide)),
          .filtered = lesson.output("filtered", kVisionType, nhwc(wide)),
          .activated = lesson.output("activated", kVisionType, nhwc(wide)),
          .y = lesson.output("y", kVisionType, nhwc(x)),
          .expansion = foldedLayer(lesson, "expansion", x, {wide[1], x[1], 1, 1}, 6, 10),
          .depthwise = foldedLayer(lesson, "depthwise", wide, {wide[1], 1, 3, 3}, 1, 20),
          .projection = foldedLayer(lesson, "projection", wide, {x[1], wide[1], 1, 1}, 1, 30)};
}

void addConvolution(Step& step, const FoldedLayer& layer, const DeviceTensor& input,
                    const Descriptor& sums) {
  const Descriptor x = step.reads('x', input), w = step.reads('w', layer.filters);
  step.add(convolutionForward(convolutionMath(layer.shape), x, w, sums));
}

void addBiasAndRelu6(Step& step, const Descriptor& sums, const DeviceTensor& bias,
                     const DeviceTensor& y) {
  const Descriptor biased = step.edge('t', y.layout());
  step.add(pointwise(CUDNN_POINTWISE_ADD, sums, step.reads('b', bias), biased));
  step.add(activationForward({.mode = CUDNN_POINTWISE_RELU_FWD, .upperClip = 6}, biased,
                             step.writes('y', y)));
}

Step expandWithRelu6(const MobileBlock& block) {
  Step step("expansion, bias and ReLU6");
  const Descriptor sums = step.edge('s', block.expanded.layout());
  addConvolution(step, block.expansion, block.x, sums);
  addBiasAndRelu6(step, sums, block.expansion.bias, block.expanded);
  return step;
}

// Five pointwise operations on the depthwise convolution's sums. Those come from memory, unless
// that convolution is to be in this graph too.
Step biasAndHardswish(const MobileBlock& block, bool fusesConvolution = false) {
  Step step("bias and hardswish");
  const Layout& layout = block.filtered.layout();
  const Descriptor sums =
      fusesConvolution ? step.edge('s', layout) : step.reads('u', block.filtered);
  const Descriptor biased = step.edge('t', layout);
  const Descriptor three = step.scalar('a', 3), sixth = step.scalar('m', 1.0F / 6);
  step.add(hardswish(biased, three, sixth, step.writes('y', block.activated), layout, 1000));
  step.add(pointwise(CUDNN_POINTWISE_ADD, sums, step.reads('b', block.depthwise.bias), biased));
  if (fusesConvolution) addConvolution(step, block.depthwise, block.expanded, sums);
  return step;
}

// `convolution` is lesson 05's graph, from the library.
Steps filterEachChannel(const MobileBlock& block) {
  return convolution("depthwise convolution", block.depthwise.shape, block.expanded,
                     block.depthwise.filters, block.filtered);
}

// Expand with 1×1 filters, filter each channel by itself, and project back.
Steps stepsOf(const MobileBlock& block) {
  const FoldedLayer& projection = block.projection;
  return {expandWithRelu6(block), filterEachChannel(block), biasAndHardswish(block),
          convolution("projection, residual and bias", projection.shape, block.activated,
                      projection.filters, block.y, {.bias = projection.bias, .residual = block.x})};
}

// No note says whether an epilogue works in fp32, so each addition is charged a rounding before it.
Expected roundedPlus(Expected sums, const Array& addend) {
  return plus(storedAs(kVisionType, std::move(sums)), addend);
}

void checkExpansion(Lesson& lesson, const Step& step) {
  const Array x = step.tensor('x').read(), w = step.tensor('w').read();
  const Array bias = step.tensor('b').read();
  const Expected expected = relu6Of(roundedPlus(sumsOf(x, w, step.notes()), bias));
  const Checked checked = lesson.check(step.name(), step.tensor('y'), expected);
  lesson.dump("expansion", {}, {{"x", x}, {"w", w}, {"bias", bias}}, {{"y", checked}});
}

void checkDepthwise(Lesson& lesson, const Step& step) {
  const Array x = step.tensor('x').read(), w = step.tensor('w').read();
  const Expected expected = ofResults(sumsOf(x, w, step.notes()));
  const Checked checked = lesson.check(step.name(), step.tensor('y'), expected);
  lesson.dump("convolution", attributesOf(sameSize(x.dims, w.dims)), {{"x", x}, {"w", w}},
              {{"y", checked}});
}

void checkHardswish(Lesson& lesson, const Step& step) {
  const Array x = step.tensor('u').read(), bias = step.tensor('b').read();
  const Expected expected = ofResults(hardswishOf(plus(given(x), bias)));
  const Checked checked = lesson.check(step.name(), step.tensor('y'), expected);
  lesson.dump("bias_hardswish", {}, {{"x", x}, {"bias", bias}}, {{"y", checked}});
}

void checkProjection(Lesson& lesson, const Step& step) {
  const Array x = step.tensor('x').read(), w = step.tensor('w').read();
  const Array residual = step.tensor('r').read(), bias = step.tensor('b').read();
  const Expected expected = roundedPlus(roundedPlus(sumsOf(x, w, step.notes()), residual), bias);
  const Checked checked = lesson.check(step.name(), step.tensor('y'), ofResults(expected));
  lesson.dump("projection", {}, {{"x", x}, {"w", w}, {"bias", bias}, {"residual", residual}},
              {{"y", checked}});
}

MobileWeights weightsOf(const MobileBlock& block) {
  return {block.expansion.filters.read(),  block.expansion.bias.read(),
          block.depthwise.filters.read(),  block.depthwise.bias.read(),
          block.projection.filters.read(), block.projection.bias.read()};
}

Checked checkBlock(Lesson& lesson, const MobileBlock& block, const std::string& label) {
  return lesson.check(label, block.y, mobileNetReference(block.x.read(), weightsOf(block)));
}

void dumpBlock(Lesson& lesson, const MobileBlock& block, const Checked& checked) {
  const auto [w1, b1, w2, b2, w3, b3] = weightsOf(block);
  const Array x = block.x.read();
  lesson.dump("mobilenet_block", {},
              {{"x", x}, {"w1", w1}, {"b1", b1}, {"w2", w2}, {"b2", b2}, {"w3", w3}, {"b3", b3}},
              {{"y", checked}});
}

// ---- The same block in three graphs ----

// The values, one copy after another.
Array repeated(const Array& values, const Dims& dims) {
  Array copies(dims);
  for (int64_t i = 0; i < copies.size(); ++i) copies[i] = values[i % values.size()];
  return copies;
}

// Copies of (K, C, 1, 1) filters along the diagonal of a matrix of zeros.
Array onDiagonal(const Array& filters, int64_t copies) {
  const int64_t k = filters.dims[0], c = filters.dims[1];
  Array matrix({1, copies * k, copies * c});
  for (int64_t row = 0; row < copies * k; ++row)
    std::copy_n(&filters.values[row % k * c], c, &matrix[(row * copies + row / k) * c]);
  return matrix;
}

// With the channels last, a 1×1 convolution is a matmul with a row for each pixel. Such short rows
// leave most of a kernel's tile empty, so here a row holds four pixels.
Step expandByMatmul(Lesson& lesson, const MobileBlock& block) {
  const int64_t channels = block.x.dims()[1], pixels = elementCount(block.x.dims()) / channels;
  const int64_t inRow = std::gcd(pixels, 4), rows = pixels / inRow;
  const int64_t k = inRow * channels, n = kExpansion * k;
  const DeviceTensor w = lesson.input("diagonal filters", kVisionType, packed({1, n, k}),
                                      onDiagonal(block.expansion.filters.read(), inRow));
  const DeviceTensor bias = lesson.input("repeated bias", kVisionType, packed({1, 1, n}),
                                         repeated(block.expansion.bias.read(), {1, 1, n}));
  const DeviceTensor x = block.x.view("x", packed({1, rows, k}));
  const DeviceTensor y = block.expanded.view("expanded", packed({1, rows, n}));

  Step step("expansion as a matmul");
  const Descriptor sums = step.edge('s', y.layout());
  step.add(matmul(step.reads('x', x), step.reads('w', w.transposed()), sums));
  addBiasAndRelu6(step, sums, bias, y);
  return step;
}

// Hardswish cannot follow the depthwise convolution, but it can go before the next one, as a
// prologue. Its result then has the filters' type, and is never stored.
Step hardswishAndProjection(const MobileBlock& block) {
  const Layout &wide = block.filtered.layout(), &narrow = block.y.layout();
  Step step("hardswish and projection");
  const Descriptor filtered = step.reads('u', block.filtered);
  const Descriptor biased = step.edge('t', wide), activated = step.edge('h', wide, kVisionType);
  step.add(pointwise(CUDNN_POINTWISE_ADD, filtered, step.reads('c', block.depthwise.bias), biased));
  const Descriptor three = step.scalar('a', 3), sixth = step.scalar('m', 1.0F / 6);
  step.add(hardswish(biased, three, sixth, activated, wide, 1000));

  const FoldedLayer& layer = block.projection;
  const Descriptor w = step.reads('w', layer.filters), bias = step.reads('b', layer.bias);
  const Descriptor sums = step.edge(narrow), joined = step.edge(narrow);
  step.add(convolutionForward(convolutionMath(layer.shape), activated, w, sums));
  step.add(pointwise(CUDNN_POINTWISE_ADD, sums, step.reads('r', block.x), joined));
  step.add(pointwise(CUDNN_POINTWISE_ADD, joined, bias, step.writes('y', block.y)));
  return step;
}

void inThreeGraphs(Lesson& lesson, const MobileBlock& block, const NetworkOptions& choosing) {
  const Target& target = lesson.target();
  const Steps steps = {expandByMatmul(lesson, block), filterEachChannel(block),
                       hardswishAndProjection(block)};
  for (const Step& step : steps) {
    if (const auto reason = whyRefused(target, [&] { return step; })) {
      std::printf("skipped the block in three graphs: %s: %s\n", step.name().c_str(),
                  reason->c_str());
      return;
    }
  }
  const Network network(target, steps, choosing);
  run(lesson, network.steps());
  dumpBlock(lesson, block, checkBlock(lesson, block, "MobileNet block"));
  printSteps(lesson, "The same in three graphs", "MobileNet block",
             withFirstRanked(target, network, choosing));
}

// ---- The walk ----

void mobileNetBlock(Lesson& lesson, const Options& options) {
  const Target& target = lesson.target();

  // 1. Tensors. Every step has an output of its own, so all can be checked after one run.
  const MobileBlock block = mobileBlockOf(lesson, options.mobile);

  // 2. Operations: four graphs, since not every cuDNN takes the middle two as one.
  askFor(target, "a depthwise convolution with hardswish",
         [&] { return biasAndHardswish(block, true); });
  const Steps steps = stepsOf(block);

  // 3. Heuristics.
  const NetworkOptions choosing = choosingPlans(options.tune);

  // 4. A plan for each step, and one workspace for them all.
  const Network network(target, steps, choosing);

  // 5. Execute.
  run(lesson, network.steps());

  // 6. Check each step on the input that it really had, so that it inherits no error. Then check
  // the block as a whole.
  checkExpansion(lesson, network.steps().named("expansion, bias and ReLU6"));
  checkDepthwise(lesson, network.steps().named("depthwise convolution"));
  checkHardswish(lesson, network.steps().named("bias and hardswish"));
  checkProjection(lesson, network.steps().named("projection, residual and bias"));
  const Checked checked = checkBlock(lesson, block, "four graphs");

  // 7. Dump for PyTorch.
  dumpBlock(lesson, block, checked);
  printSteps(lesson, "The MobileNet block's graphs", "four graphs", network.steps());
  inThreeGraphs(lesson, block, choosing);
}

// ---- The U-Net step: upsample, group norm, SiLU. Its tensors are NCHW ----

constexpr float kNormEpsilon = 1e-5F;

struct UNet {
  int64_t groups;
  DeviceTensor x, doubled, normed, y;  // all but x have the doubled size
  DeviceTensor doubling, filterOfOnes, rowOfOnes;
  DeviceTensor scale, bias;  // fp32, (N, C, 1, 1): the same for every picture
};

// Each channel has a level of its own, so that statistics over the wrong channels show.
Array channelsAtLevels(const Dims& dims) {
  Array values = uniform(dims, kInputSeed);
  const Array levels = uniform({dims[0], dims[1], 1, 1}, kWeightSeed, 2);
  for (int64_t i = 0; i < values.size(); ++i) values[i] += levels[i / (dims[2] * dims[3])];
  return values;
}

DeviceTensor forEachPicture(Lesson& lesson, const std::string& name, int64_t pictures,
                            const Array& perChannel) {
  const Array copies = repeated(perChannel, {pictures, perChannel.size(), 1, 1});
  return lesson.input(name, CUDNN_DATA_FLOAT, packed(copies.dims), copies);
}

DeviceTensor ofFirstPicture(const DeviceTensor& copies) {
  return copies.view(copies.name(), packed({1, copies.dims()[1], 1, 1}));
}

UNet uNetOf(Lesson& lesson, const Dims& x, int64_t groups) {
  const Dims y = {x[0], x[1], 2 * x[2], 2 * x[3]};
  const auto ones = [&](const std::string& name, const Dims& dims) {
    return lesson.input(name, kVisionType, packed(dims), Array(dims, 1));
  };
  const DeviceTensor doubling = lesson.output("doubling", kVisionType, packed({x[3], 4 * x[3]}));
  doubling.write(doublingMatrix(x[3]));
  return {.groups = groups,
          .x = lesson.input("step's x", kVisionType, packed(x), channelsAtLevels(x)),
          .doubled = lesson.output("doubled", kVisionType, packed(y)),
          .normed = lesson.output("normed", kVisionType, packed(y)),
          .y = lesson.output("y", kVisionType, packed(y)),
          .doubling = doubling,
          .filterOfOnes = ones("filter of ones", {x[1], 1, 2, 2}),
          .rowOfOnes = ones("row of ones", {1, y[1] / groups * y[2] * y[3], 1, 1}),
          .scale = forEachPicture(lesson, "scale", x[0], uniform({x[1]}, 1, 0.5, 1)),
          .bias = forEachPicture(lesson, "bias", x[0], uniform({x[1]}, 2))};
}

// Resampling with a stride of one half, as the header suggests.
Step upsampleByName(const UNet& unet) {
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
  Step step("nearest upsampling");
  step.add(poolingForward(math, step.reads('x', unet.x), step.writes('y', unet.doubled)));
  return step;
}

// The shape of the statistics, (N, G, 1, 1), is what gives the number of groups.
Step groupNormByName(const UNet& unet) {
  const Layout perGroup = packed({unet.y.dims()[0], unet.groups, 1, 1});
  Step step("group norm");
  step.add(normForward(CUDNN_GROUP_NORM, CUDNN_NORM_FWD_TRAINING,
                       {.x = step.reads('x', unet.doubled),
                        .scale = step.reads('g', ofFirstPicture(unet.scale)),
                        .y = step.writes('y', unet.y),
                        .bias = step.reads('b', ofFirstPicture(unet.bias)),
                        .epsilon = step.scalar('e', kNormEpsilon),
                        .mean = tensor('m', CUDNN_DATA_FLOAT, perGroup),
                        .invStd = tensor('i', CUDNN_DATA_FLOAT, perGroup)}));
  return step;
}

// In NCHW, a group's channels lie one after another. So a group is one long row to a layer norm.
// That norm would scale each column, not each channel: it gets a scale of ones and no bias.
Step normalizeGroups(const UNet& unet, const DeviceTensor& x, const DeviceTensor& y) {
  const int64_t rows = x.dims()[0] * unet.groups, columns = elementCount(x.dims()) / rows;
  const DeviceTensor ones = unet.rowOfOnes.view("ones", packed({columns}));
  return layerNorm("layer norm of each group", x.reshaped({rows, columns}),
                   y.reshaped({rows, columns}), {.scale = ones, .epsilon = kNormEpsilon});
}

// In cuDNN 9.19 the pointwise engines refuse NCHW, but take the same memory as (N, C, H·W).
// They then accept a scale of (1, C, 1) and read N·C values from it, so each picture has a copy.
Step scaleAndSilu(const UNet& unet, const DeviceTensor& normed, const DeviceTensor& y) {
  const Dims& dims = y.dims();
  const Dims planes = {dims[0], dims[1], dims[2] * dims[3]}, perPlane = {dims[0], dims[1], 1};
  Step step("scale, bias and SiLU");
  const Descriptor x = step.reads('x', normed.reshaped(planes));
  const Descriptor scale = step.reads('g', unet.scale.reshaped(perPlane));
  const Descriptor bias = step.reads('b', unet.bias.reshaped(perPlane));
  const Descriptor scaled = step.edge('s', packed(planes)), biased = step.edge('t', packed(planes));
  step.add(pointwise(CUDNN_POINTWISE_MUL, x, scale, scaled));
  step.add(pointwise(CUDNN_POINTWISE_ADD, scaled, bias, biased));
  step.add(pointwise(CUDNN_POINTWISE_SWISH_FWD, biased, step.writes('y', y.reshaped(planes))));
  return step;
}

// In the order in which a U-Net is written.
Steps doublingFirst(const UNet& unet) {
  Step step("upsampling");
  const Descriptor x = step.reads('x', unet.x), ones = step.reads('w', unet.filterOfOnes);
  step.add(doubledByConvolution(x, ones, step.writes('y', unet.doubled), unet.doubled.dims()));
  return {step, normalizeGroups(unet, unet.doubled, unet.normed),
          scaleAndSilu(unet, unet.normed, unet.y)};
}

// Copies change neither a group's mean nor its variance. So the doubling can come last, and the
// other two work on a quarter of the data.
Steps doublingLast(const UNet& unet) {
  const DeviceTensor normed = unet.normed.view("normed", unet.x.layout());
  const DeviceTensor activated = unet.doubled.view("activated", unet.x.layout());
  return {normalizeGroups(unet, unet.x, normed), scaleAndSilu(unet, normed, activated),
          doubledByMatmul(activated, unet.doubling, unet.y)};
}

void checkUpsampling(Lesson& lesson, const UNet& unet) {
  const Array x = unet.x.read();
  Expected exact = given(doubledPictures(x));
  exact.exact = true;
  exact.derivation = {"none: each output is a copy of one input"};
  lesson.dump("nearest_doubling", {}, {{"x", x}},
              {{"y", lesson.check("upsampling", unet.doubled, exact)}});
}

void checkUNet(Lesson& lesson, const UNet& unet) {
  const Array x = unet.x.read();
  const Array scale = ofFirstPicture(unet.scale).read(), bias = ofFirstPicture(unet.bias).read();
  const Expected expected =
      groupNormAndSilu(doubledPictures(x), unet.groups, kNormEpsilon, scale, bias);
  lesson.dump("unet_step", {{"groups", unet.groups}, {"epsilon", kNormEpsilon}},
              {{"x", x}, {"scale", scale}, {"bias", bias}},
              {{"y", lesson.check("U-Net step", unet.y, expected)}});
}

void uNetStep(Lesson& lesson, const Options& options) {
  const Target& target = lesson.target();
  const UNet unet = uNetOf(lesson, options.unet, options.groups);
  askFor(target, "nearest upsampling", [&] { return upsampleByName(unet); });
  askFor(target, "group norm", [&] { return groupNormByName(unet); });

  const Network asWritten(target, doublingFirst(unet), choosingPlans(false));
  run(lesson, asWritten.steps());
  checkUpsampling(lesson, unet);
  checkUNet(lesson, unet);
  printSteps(lesson, "The U-Net step's graphs", "doubling first", asWritten.steps());

  const NetworkOptions choosing = choosingPlans(options.tune);
  const Network reordered(target, doublingLast(unet), choosing);
  run(lesson, reordered.steps());
  checkUNet(lesson, unet);
  printSteps(lesson, "The same with the doubling last", "U-Net step",
             withFirstRanked(target, reordered, choosing));
}

void walk(Lesson& lesson, const Options& options) {
  lesson.needs(kAmpere, "bf16 needs Ampere");
  mobileNetBlock(lesson, options);
  uNetStep(lesson, options);
}

Options readFlags(Flags& flags) {
  const Dims mobile =
      shapeFlag(flags, "mobile", {2, 16, 14, 14}, "the MobileNet block's input N,C,H,W");
  const Dims unet = shapeFlag(flags, "unet", {2, 32, 8, 12}, "the U-Net step's input N,C,H,W");
  const int64_t groups = flags.integer("groups", 8, 1, 1 << 16, "of the group norm");
  if (unet[1] % groups != 0) throw Invalid("--groups must divide the channels in --unet");
  const double picture = double(kExpansion * elementCount(mobile)) / double(mobile[0]);
  if (picture > 0x1p23 || picture * double(mobile[1] + 9) > 0x1p31) {
    throw Invalid(
        "--mobile: one expanded picture is past the limit of 2^23 values or 2^31 products");
  }
  requireMemory("--mobile", picture * double(mobile[0]), 96);
  requireMemory("--mobile: the filters", 16 * kExpansion * std::pow(mobile[1], 2), 24);
  if (unet[3] > 1024) throw Invalid("--unet is past the limit of 1024 columns");
  requireMemory("--unet", 4 * double(elementCount(unet)), 96);
  return {mobile, unet, groups, flags.toggle("tune", "autotune every graph")};
}

}  // namespace

int main(int argc, char** argv) {
  return runLesson("34-vision-blocks", argc, argv, readFlags, walk);
}
