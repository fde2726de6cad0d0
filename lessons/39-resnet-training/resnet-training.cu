// Lesson 39: training a ResNet, a step as one CUDA graph.
//
// Builds on lessons 26 and 38. No attribute is new. What is new is a network in which no norm
// has a forward pass of its own, and a loss scale.

#include "../../common/cases/fused_norm_card.h"
#include "../../common/cudnn/pooling_backward.h"
#include "../../common/run/steps.h"
#include "benchmark.h"
#include "checks.h"
#include "kernels.h"
#include "pictures.h"
#include "training.h"

using namespace course;
using namespace course::training;

namespace {

// ---- Forward ----

// Lesson 38's two graphs. They leave the layer's output as a FusedNorm.
Steps layer(const std::string& name, const LayerInput& input, const Layer& own) {
  return {withSums(convolved(name, input, own.filters, own.norm.x), own.norm),
          statistics(own.norm, kVarianceEpsilon, kRunningFactor)};
}

Steps block(const Block& b) {
  Steps steps = layer("reduce", b.input, b.reduce);
  steps += layer("middle", b.reduce.norm, b.middle);
  steps += layer("expand", b.middle.norm, b.expand);
  if (b.projection) steps += layer("projection", b.input, *b.projection);
  const LayerInput shortcut = b.projection ? LayerInput(b.projection->norm) : b.input;
  steps += join(b.expand.norm, shortcut, b.output, b.gates);
  return steps;
}

Descriptor averageOverPixels(const DeviceTensor& x) {
  const Dims window = {x.dims()[2], x.dims()[3]};
  return poolingMath({x.dims(), window}, CUDNN_RESAMPLE_AVGPOOL_INCLUDE_PADDING);
}

Step average(const DeviceTensor& x, const DeviceTensor& y) {
  Step step("average");
  step.add(poolingForward(averageOverPixels(x), step.reads('x', x), step.writes('y', y)));
  return step;
}

// The stem has three channels, and the fast engines for that take no GEN_STATS.
Steps forward(const Training& t) {
  Steps steps = {convolved("stem", t.pictures, t.stem.filters, t.stem.norm.x),
                 channelSums(t.stem.norm, t.partialSums),
                 statistics(t.stem.norm, kVarianceEpsilon, kRunningFactor),
                 normAndPool(t.stem.norm, t.pooled, t.winners)};
  for (const Block& each : t.blocks) steps += block(each);
  steps += {average(t.blocks.back().output, t.features),
            convolved("classifier", t.features, t.classifier, t.logits),
            crossEntropy(t.logits, t.classifierBias.bias, t.labels, t.optimizer.scaling, t.losses,
                         t.dLogits)};
  return steps;
}

// ---- Backward, the same list from its end ----

// Expand and projection write their norm's gradient over their own x, which nothing needs again.
// So d stays for the shortcut.
Steps blockGradient(const Training& t, const Block& b) {
  const Layer &reduce = b.reduce, &middle = b.middle, &expand = b.expand;
  const DeviceTensor d = t.dShortcut.like(b.output), dExpanded = expand.norm.x;
  const DeviceTensor dMiddle = t.dMiddle.like(middle.norm.x);
  const DeviceTensor dReduced = t.dReduced.like(reduce.norm.x);
  Steps steps = {joinGradient(d, t.dBranch.like(b.output), b.gates, expand.norm, t.partialSums),
                 normGradient(d, expand.norm, dExpanded),
                 dataGradientWithSums("expand", dExpanded, expand.filters, middle.norm, dMiddle),
                 weightGradient("expand", middle.norm, expand.filters, dExpanded),

                 normGradient(dMiddle, middle.norm, dMiddle),
                 dataGradientWithSums("middle", dMiddle, middle.filters, reduce.norm, dReduced),
                 weightGradient("middle", reduce.norm, middle.filters, dMiddle),

                 normGradient(dReduced, reduce.norm, dReduced),
                 dataGradient("reduce", dReduced, reduce.filters, t.dBranch.like(b.input)),
                 weightGradient("reduce", b.input, reduce.filters, dReduced)};
  if (!b.projection) return steps;

  const Layer& projection = *b.projection;
  const DeviceTensor dProjected = projection.norm.x;
  steps += {gradientSums(d, projection.norm, t.partialSums),
            normGradient(d, projection.norm, dProjected),
            dataGradient("projection", dProjected, projection.filters, t.dShortcut.like(b.input)),
            weightGradient("projection", b.input, projection.filters, dProjected)};
  return steps;
}

Step averageGradient(const DeviceTensor& dy, const DeviceTensor& dx) {
  Step step("average's gradient");
  step.add(poolingBackward(averageOverPixels(dx), step.reads('Y', dy), step.writes('X', dx)));
  return step;
}

Steps backward(const Training& t) {
  const DeviceTensor& last = t.blocks.back().output;
  Steps steps = {biasGradient(t.dLogits, t.classifierBias.dBias),
                 dataGradient("classifier", t.dLogits, t.classifier, t.dFeatures),
                 weightGradient("classifier", t.features, t.classifier, t.dLogits),
                 averageGradient(t.dFeatures, t.dBranch.like(last)),
                 setToZero(t.dShortcut.like(last))};
  for (size_t i = t.blocks.size(); i-- > 0;) steps += blockGradient(t, t.blocks[i]);

  const DeviceTensor d = t.dMiddle.like(t.stem.norm.x);
  const DeviceTensor dShortcut = t.dShortcut.like(t.pooled), dBranch = t.dBranch.like(t.pooled);
  steps += poolGradient(dShortcut, dBranch, t.winners, d, t.stem.norm, t.partialSums);
  steps += normGradient(d, t.stem.norm, d);
  steps += weightGradient("stem", t.pictures, t.stem.filters, d);
  return steps;
}

Steps trainingStep(const Training& t) { return {forward(t), backward(t), t.optimizer.steps()}; }

// ---- The walk, on a network small enough for float64 ----

// Two stages of two blocks: every kind of block that ResNet-50 has.
Sizes smallNetwork(int64_t batch) {
  return {.batch = batch, .side = 32, .width = 16, .blocks = {2, 2}, .classes = kShapes.size()};
}

// Winograd and FFT engines are left out, since the budgets are for sums of products.
Planning planningOf(bool tune) {
  constexpr int64_t kWorkspaceBytes = 200'000'000;
  return {.policy = {.candidates = 12, .workspaceBytes = kWorkspaceBytes},
          .wanted = sumsProducts,
          .precompiledFirst = true,
          .tune = tune,
          .searchKnobs = false,
          .milliseconds = 500,
          .timer = medianTimer(3)};
}

void checkSmallNetwork(Lesson& lesson) {
  constexpr float kRate = 0.05F, kLossScale = 256;

  // 1. Tensors: a batch, the parameters, and all that the two passes write.
  const Training t(lesson, smallNetwork(6));
  const Examples examples = examplesOf(0, t.net.sizes.batch, t.net.sizes.side);
  t.feed(examples.pictures, examples.labels);
  t.optimizer.load(seededParameters(t.net));
  t.optimizer.setRate(kRate);
  t.optimizer.setLossScale(kLossScale);
  for (const DeviceTensor& input : {t.pictures, t.optimizer.filters, t.optimizer.vectors})
    lesson.printOnce(inputLine(input));

  // 2. Operations: forward, backward, and SGD.
  const Steps steps = trainingStep(t);

  // 3. Heuristics, once for each distinct graph.
  PlanCache plans(lesson.target(), steps.size());
  const NetworkOptions options = {.planning = planningOf(false), .cache = &plans};

  // 4. Plans, and their variant packs over one workspace.
  Network network(lesson.target(), steps, options);
  std::printf("one step of training has %zu parts, on %d plans\n", steps.size(),
              plans.count("built"));

  // 5. Execute, with a pause to see what the ReLUs decided. A second forward pass might decide
  // otherwise, since GEN_STATS adds with atomics.
  const Parameters start = parametersOf(t);
  const size_t forwardSteps = forward(t).size();
  for (size_t i = 0; i < forwardSteps; ++i) network.steps()[i].launch();
  if (!lesson.hasResults()) return;
  const Decisions decisions = decisionsOf(t);
  t.optimizer.dFilters.fillWithNan();
  for (size_t i = forwardSteps; i < steps.size(); ++i) network.steps()[i].launch();

  // 6. Check the losses, the running statistics and every gradient. Then the optimizer.
  const Array pictures = t.pictures.read();
  const Reference reference(t.net, start, pictures, examples.labels, decisions);
  std::vector<Checked> checked = checkGradients(lesson, t, reference, kLossScale);
  checked.push_back(lesson.check("losses", t.losses, ofResults(reference.losses())));
  checked.push_back(lesson.check("running statistics", t.optimizer.running,
                                 ofResults(reference.runningStatistics())));
  checkUpdate(lesson, t.optimizer, network, kRate);
  checkOverflow(lesson, t.optimizer, network);

  // 7. Dump for PyTorch's autograd.
  Attributes attributes = attributesOf(t.net.sizes);
  attributes.emplace_back("loss_scale", kLossScale);
  std::vector<DumpedOutput> outputs;
  outputs.reserve(checked.size());
  for (const Checked& each : checked) outputs.push_back({each.label, each});
  lesson.dump("resnet_gradients", attributes,
              {{"filters", start.filters},
               {"scales", start.scales},
               {"biases", start.biases},
               {"pictures", pictures},
               {"labels", examples.labels},
               {"decisions", inOneRow(decisions)}},
              outputs);
}

// ---- Learning to tell shapes apart ----

struct Options {
  int64_t steps, batch;
  bool stepsNamed;  // with no GPU, only a number of steps that the reader named is replayed
  bool asShipped, tune, bench;
};

// Up over the first tenth of the steps, and then down to 0.
double rateAt(int64_t step, int64_t steps) {
  constexpr double kHighestRate = 0.2;
  const double progress = (double(step) + 0.5) / double(steps);
  return kHighestRate * std::min(progress / 0.1, (1 - progress) / 0.9);
}

void train(const Training& t, Network& network, int64_t steps) {
  Table table("Loss", {"step", "loss"});
  const int64_t period = std::max<int64_t>(steps / 20, 1);
  double sum = 0;
  for (int64_t step = 1; step <= steps; ++step) {
    const Examples examples = examplesOf(step, t.net.sizes.batch, t.net.sizes.side);
    t.feed(examples.pictures, examples.labels);
    t.optimizer.setRate(rateAt(step - 1, steps));
    network.launch();
    sum += meanOf(t.losses.read());
    if (step % period != 0) continue;
    const double loss = std::exchange(sum, 0) / double(period);
    const LossScale scaling = t.optimizer.lossScale();
    std::printf("step %ld of %ld: mean loss %.4f, loss scale %.0f, %.0f skipped so far\n", step,
                steps, loss, scaling.scale, scaling.skippedSteps);
    table.add({std::to_string(step), cell(loss, "%.4f")});
  }
  table.print();
}

// Inference is the same forward pass, with each gain and shift fixed by the running statistics.
Steps frozen(const Training& t, const Steps& training) {
  for (const Layer& each : t.normedLayers()) {
    const NormParameters& kept = each.norm.parameters;
    const Array mean = kept.runningMean.read(), variance = kept.runningVariance.read();
    Array gain = kept.scale.read(), shift = kept.bias.read();
    for (int64_t c = 0; c < gain.size(); ++c) {
      gain[c] /= std::sqrt(variance[c] + kVarianceEpsilon);
      shift[c] -= gain[c] * mean[c];
    }
    each.norm.gain.write(gain);
    each.norm.shift.write(shift);
  }
  Steps steps;
  for (const Step& step : training) {
    if (step.name() == "cross-entropy") break;
    if (step.name() != "statistics") steps += step;
  }
  return steps;
}

std::vector<size_t> guessesOf(const Training& t) {
  const Array logits = t.logits.read(), bias = t.classifierBias.bias.read();
  std::vector<size_t> guesses;
  for (int64_t n = 0; n < logits.dims[0]; ++n) {
    std::vector<double> scores = bias.values;
    for (int64_t k = 0; k < bias.size(); ++k) scores[k] += logits.at({n, k});
    guesses.push_back(std::ranges::max_element(scores) - scores.begin());
  }
  return guesses;
}

// On pictures with negative numbers, which training never draws.
double shareRight(const Training& t, const Steps& inference, int64_t batches) {
  const int64_t batch = t.net.sizes.batch;
  int64_t right = 0;
  for (int64_t number = -batches; number < 0; ++number) {
    const Examples examples = examplesOf(number, batch, t.net.sizes.side);
    t.feed(examples.pictures, examples.labels);
    inference.launch();
    const std::vector<size_t> guesses = guessesOf(t);
    for (int64_t n = 0; n < batch; ++n) right += double(guesses[n]) == examples.labels[n];
    if (number < -1) continue;
    const auto caption = [&](size_t n) { return std::string("seen: ") + kShapes[guesses[n]].name; };
    printPictures(examples.pictures, {caption(0), caption(1), caption(2)});
  }
  std::printf("%ld of %ld unseen pictures are right\n", right, batches * batch);
  return double(right) / double(batches * batch);
}

void learn(Lesson& lesson, const Options& options) {
  const Stopwatch watch;
  const Training t(lesson, smallNetwork(options.batch));
  t.optimizer.load(seededParameters(t.net));
  t.optimizer.setLossScale(0x1p20);  // too high, so that it finds its own level
  Network network(lesson.target(), trainingStep(t), {planningOf(false)});
  train(t, network, options.steps);

  const bool onGpu = lesson.gpu().present();
  if (onGpu) std::printf("trained in %.1f s, planning included\n", watch.milliseconds() / 1e3);
  const double share = shareRight(t, frozen(t, network.steps()), onGpu ? 16 : 1);
  lesson.checkGuards();
  if (options.asShipped) lesson.require(share >= 0.95, "at least 95% of them are right");
}

void walk(Lesson& lesson, const Options& options) {
  requireFusedNormCard(lesson);
  if (options.bench) return benchmarkTraining(lesson, planningOf(options.tune), trainingStep);
  checkSmallNetwork(lesson);
  if (lesson.gpu().present() || (options.stepsNamed && lesson.hasResults()))
    return learn(lesson, options);
  std::puts("skipped: learning needs a GPU; with a few --steps, the replay takes those");
}

Options readFlags(Flags& flags) {
  const Options options = {
      .steps = flags.integer("steps", 300, 1, 1'000'000, "of training"),
      .batch = flags.integer("batch", 64, 3, 1024, "pictures in a step"),
      .stepsNamed = flags.has("steps"),
      .asShipped = !flags.has("steps") && !flags.has("batch"),
      .tune = flags.toggle("tune", "with --bench: time each graph's plans, and keep the fastest"),
      .bench = flags.toggle("bench", "time a step of ResNet-50 on 256 pictures, and nothing else")};
  if (options.bench && !options.asShipped) throw Invalid("--bench takes no --steps or --batch");
  if (options.tune && !options.bench) throw Invalid("--tune goes with --bench");
  return options;
}

}  // namespace

int main(int argc, char** argv) {
  return runLesson("39-resnet-training", argc, argv, readFlags, walk);
}
