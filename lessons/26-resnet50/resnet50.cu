// Lesson 26: ResNet-50, from a picture to its labels.
//
// Builds on lessons 05, 06, 21 and 23. No attribute is new. What is new is the whole: tuned plans
// from a cache, buffers that layers share, and one CUDA graph for it all.

#include <numeric>

#include "../../common/cases/kept_plans.h"
#include "../../common/cudnn/layers.h"
#include "../../common/cudnn/network.h"
#include "../../common/run/dump_attributes.h"
#include "../../common/run/steps.h"
#include "contest.h"
#include "ideas.h"
#include "kernels.h"
#include "other_tunings.h"
#include "reference.h"

using namespace course;
using namespace course::resnet;

namespace {

const Stopwatch sinceStart;

// ---- The network ----

ConvolutionShape square(const Dims& x, int64_t filters, int64_t size, int64_t stride = 1) {
  return {.x = x,
          .w = {filters, x[1], size, size},
          .prePad = {size / 2, size / 2},
          .stride = {stride, stride}};
}

// A bottleneck block: narrow the channels, filter them, widen them again, and add the input. After
// a layer's shape come the buffers that it reads and writes, and that of its residual.
void addBlock(std::vector<Layer>& layers, const std::string& name, int64_t width, int64_t stride,
              Slot out) {
  const Dims x = layers.back().shape.y();
  const Slot in = layers.back().y;
  const ConvolutionShape reduce = square(x, width, 1);
  const ConvolutionShape filter = square(reduce.y(), width, 3, stride);
  const ConvolutionShape expand = square(filter.y(), 4 * width, 1);

  const bool changesShape = expand.y() != x;
  if (changesShape) {
    layers.push_back({.name = name + " shortcut",
                      .shape = square(x, 4 * width, 1, stride),
                      .x = in,
                      .y = kShortcut,
                      .bias = false,  // the export adds it to that of "expand"
                      .relu = false});
  }
  layers.push_back({name + " reduce", reduce, in, kReduced});
  layers.push_back({name + " 3x3", filter, kReduced, kFiltered});
  layers.push_back({name + " expand", expand, kFiltered, out, changesShape ? kShortcut : in});
}

// ResNet-50 v1.5, for one image.
std::vector<Layer> architecture() {
  const ConvolutionShape stem = square({1, 3, kSide, kSide}, 64, 7, 2);
  const ConvolutionShape windows = {
      .x = stem.y(), .w = {64, 1, 3, 3}, .prePad = {1, 1}, .stride = {2, 2}};
  std::vector<Layer> layers = {{"stem", stem, kImages, kOdd},
                               {"max pool", windows, kOdd, kEven, {}, Kind::kMaxPool}};

  constexpr int kBlocks[] = {3, 4, 6, 3};
  for (int stage = 0; stage < 4; ++stage) {
    for (int block = 0; block < kBlocks[stage]; ++block) {
      const int64_t width = 64 << stage, stride = stage > 0 && block == 0 ? 2 : 1;
      const bool endsFirstStage = stage == 0 && block + 1 == kBlocks[stage];
      const Slot other = layers.back().y == kEven ? kOdd : kEven;
      addBlock(layers, formatted("%d.%d", stage + 1, block), width, stride,
               endsFirstStage ? kHandOver : other);
    }
  }

  const Dims x = layers.back().shape.y();
  const ConvolutionShape mean = {.x = x, .w = {x[1], 1, x[2], x[3]}};
  layers.push_back({"average pool", mean, layers.back().y, kReduced, {}, Kind::kAveragePool});
  layers.push_back({.name = "classifier",
                    .shape = square(mean.y(), kClasses, 1),
                    .x = kReduced,
                    .y = kLogits,
                    .relu = false});

  for (size_t i = 1; i < layers.size(); ++i) {
    layers[i].firstWeight = layers[i - 1].firstWeight + layers[i - 1].weightCount();
  }
  return layers;
}

// A pooling is a kernel of our own, and a convolution is lesson 05's graph, from the library. Batch
// norm is absent: in inference it is a scale and a shift, folded into the filters and the bias.
Steps stepsOf(const Tensors& tensors, const PlacedLayer& placed) {
  const Layer& layer = placed.layer;
  if (layer.kind == Kind::kMaxPool) return maxPool(layer.name, placed.x, placed.y);
  if (layer.kind == Kind::kAveragePool) return averagePool(layer.name, placed.x, placed.y);

  Epilogue epilogue = {.residual = placed.z};
  if (layer.bias) epilogue.bias = tensors.bias(layer);
  if (layer.relu) epilogue.activation = CUDNN_POINTWISE_RELU_FWD;
  return convolution(layer.name, withBatch(layer.shape, placed.images()), placed.x,
                     tensors.filters(layer), placed.y, epilogue);
}

std::vector<PlacedLayer> describeLayers(const Target& target, const Tensors& tensors,
                                        const std::vector<Layer>& layers, const Ideas& ideas) {
  std::vector<PlacedLayer> described = placeLayers(tensors, layers, ideas);
  for (PlacedLayer& placed : described) placed.steps = stepsOf(tensors, placed);
  applyIdeas(target, tensors, ideas, described);  // a variation only rewrites some of the steps
  return described;
}

// ---- Its plans ----

NetworkOptions tuningOptions(const Target& target, PlanCache& cache, MemoryWatch& memory) {
  const Timer timer = [&memory](const Target& gpu, const Launch& launch) {
    memory.sample();                     // while the candidate has its workspace
    return medianTimer(1)(gpu, launch);  // the finals time the best again
  };
  const Planning planning = {.policy = {.candidates = 32, .workspaceBytes = 256 << 20},
                             .wanted = sumsProducts,  // Winograd and FFT have no derived bound
                             .precompiledFirst = true,
                             .tune = true,
                             .searchKnobs = false,
                             .milliseconds = 400,
                             .timer = timer};

  // A rehearsal runs each step as soon as it has a plan, so that the next is tuned on its real
  // input: on NaN no plan could be told from a wrong one, and zeros run faster than data.
  return {.planning = planning, .cache = &cache, .rehearse = target.isGpu()};
}

// ---- Its checks ----

Parameters parametersOf(const Tensors& tensors, const Layer& layer) {
  if (layer.kind != Kind::kConvolution) return {};
  return {tensors.filters(layer).read(), layer.bias ? tensors.bias(layer).read() : Array()};
}

// The one that a wrong offset or a ragged tile is likeliest to spoil.
DeviceTensor lastImage(const DeviceTensor& batch) {
  const Dims one = withBatch(batch.dims(), 1);
  return batch.view(batch.name(), nhwc(one), (batch.dims()[0] - 1) * elementCount(one));
}

// On the input that the layer really had. Returns the worst error over its tolerance.
double checkAndDumpLayer(Lesson& lesson, const Tensors& tensors, const PlacedLayer& placed) {
  const Layer& layer = placed.layer;
  const Step& last = placed.steps.back();
  const Parameters own = parametersOf(tensors, layer);
  Array x = lastImage(placed.x).read();
  const Array z = placed.z ? lastImage(*placed.z).read() : Array();
  if (layer.merged) x = sideBySide(z, x);  // from the originals, so the copy is checked too
  const NumericalNotes notes = last.isKernel() ? NumericalNotes() : last.notes();
  Expected expected = layerReference(layer, own, x, z, notes);
  expected.fromResults = true;
  const Checked y = lesson.checkQuietly(layer.name, lastImage(placed.y), expected);

  std::vector<DumpedInput> inputs = {{"x", x}};
  if (layer.kind == Kind::kMaxPool) {
    lesson.dump("max_pool", attributesOf(layer.pooling()), inputs, {{"y", y}});
  } else if (layer.kind == Kind::kAveragePool) {
    lesson.dump("average_pool", attributesOf(layer.pooling(), true), inputs, {{"y", y}});
  } else {
    inputs.push_back({"w", own.w});
    if (layer.bias) inputs.push_back({"bias", own.bias});
    if (layer.z) inputs.push_back({"residual", z});
    const char* withoutRelu = layer.bias ? "classifier" : "convolution";
    lesson.dump(layer.relu ? "convolution_bias_relu" : withoutRelu, attributesOf(layer.shape),
                inputs, {{"y", y}});
  }
  return y.comparison.worstRatio;
}

// One by one, since a layer's input is soon overwritten. Of slices, the last one is checked.
void checkEachLayer(Lesson& lesson, const Tensors& tensors, const std::vector<PlacedLayer>& layers,
                    const Ceilings& ceilings) {
  Table table("Each layer", {"layer", "engine", "error/tolerance", "µs", "floor µs"});
  std::map<std::string, std::optional<double>> times;  // over all of a layer's slices
  for (const PlacedLayer& placed : layers) {
    run(lesson, placed.steps);
    if (!lesson.hasResults()) return;
    std::optional<double>& time = times[placed.layer.name];
    if (lesson.gpu().present()) {
      takeGpuAlone();
      const Launch launch = [&] { placed.steps.launch(); };
      time = time.value_or(0) + medianMicroseconds(lesson.gpu().stream(), launch, 3);
    }
    if (!placed.endsBatch) continue;
    const double ratio = checkAndDumpLayer(lesson, tensors, placed);
    table.add({placed.layer.name, engineText(placed.steps.back()), cell(ratio, "%.3f"), cell(time),
               cell(floorMicroseconds(placed.layer, tensors.batch(), ceilings))});
  }
  table.print();
}

// The classes of one row of logits, likeliest first.
std::vector<int> ranking(const double* logits) {
  std::vector<int> classes(kClasses);
  std::iota(classes.begin(), classes.end(), 0);
  std::ranges::stable_sort(classes, std::greater(), [&](int each) { return logits[each]; });
  return classes;
}

Checked checkLogits(Lesson& lesson, const Tensors& tensors, const std::vector<Layer>& layers,
                    const std::vector<Parameters>& parameters) {
  std::vector<Array> distinct;
  for (int64_t n = 0; n < tensors.distinctImages(); ++n) {
    distinct.push_back(networkReference(layers, parameters, tensors.pictures(n, 1).read()));
  }
  Expected expected = logitsWithinBudget(distinct, tensors.batch(), layers.size());
  expected.fromResults = true;  // it varies by machine: one with no network has random weights
  Checked checked = lesson.check("logits", tensors.logits(), expected);

  bool same = checked.comparison.nonFinite == 0;
  for (int64_t n = 0; same && n < tensors.batch(); ++n) {
    same = ranking(&checked.result[n * kClasses]).front() ==
           ranking(distinct[size_t(n) % distinct.size()].values.data()).front();
  }
  lesson.require(same, "every image has the top class that it has in float64");
  return checked;
}

// With the images and every weight, from which PyTorch computes them again.
void dumpLogits(Lesson& lesson, const Tensors& tensors, const std::vector<Parameters>& parameters,
                const Checked& logits) {
  const Array x = tensors.pictures(0, tensors.distinctImages()).read();
  std::vector<DumpedInput> inputs = {{"x", x}};
  int convolutions = 0;
  for (const auto& [w, bias] : parameters) {
    if (w.values.empty()) continue;
    const std::string number = std::to_string(convolutions++);
    inputs.push_back({"w" + number, w});
    if (!bias.values.empty()) inputs.push_back({"b" + number, bias});
  }
  lesson.dump("resnet50", {{"batch", tensors.batch()}}, inputs, {{"logits", logits}});
}

// ---- What it prints ----

void printStartUp(const Lesson& lesson, const Tensors& tensors, const Network& network,
                  const PlanCache& cache, MemoryWatch& memory) {
  std::printf("plans: %d built, %d from disk, %d shared\n", cache.count("built"),
              cache.count("disk"), cache.count("memory"));
  if (lesson.gpu().present()) {
    lesson.checkGuards();  // waits for the logits
    memory.sample();
    std::printf("start-up: %.2f s to the first logits, from a CUDA graph of %zu nodes\n",
                sinceStart.milliseconds() / 1e3, network.nodeCount());
  } else {
    std::puts("start-up: tuning, --ideas and the CUDA graph need a GPU; the steps run one by one");
  }
  std::printf("memory in MB: weights %.0f, activations %.0f, workspace %.0f; measured peak %s\n",
              double(tensors.weightBytes()) / 1e6, double(tensors.activationBytes()) / 1e6,
              double(network.workspaceBytes()) / 1e6, cell(memory.peakMegabytes(), "%.0f").c_str());
}

void printTopFive(const Array& logits, const std::vector<std::string>& labels) {
  const std::vector<int> classes = ranking(logits.values.data());
  const auto weight = [&](int each) { return std::exp(logits[each] - logits[classes.front()]); };
  double total = 0;
  for (const int each : classes) total += weight(each);
  Table table("Top five", {"label", "probability"});
  for (size_t i = 0; i < 5; ++i) {
    table.add({labels[size_t(classes[i])], cell(weight(classes[i]) / total, "%.3f")});
  }
  table.print();
}

// The timer captures the steps in a CUDA graph of its own.
void printTime(Lesson& lesson, const std::string& label, const Network& network, int64_t batch) {
  const double time = lesson.time(label, [&] { network.enqueue(); }).value();
  std::printf("%s: %.1f µs for a batch of %ld, %.0f images a second\n", label.c_str(), time, batch,
              1e6 * double(batch) / time);
}

// ---- The walk ----

struct Options {
  int64_t batch;
  std::string image, model;
  bool random, cold, tryIdeas;
  Ideas ideas;
  Ceilings ceilings;
};

Model chooseModel(const Options& options, const std::vector<Layer>& layers) {
  const fs::path folder = options.model.empty() ? "models/resnet50" : options.model;
  if (options.random || (options.model.empty() && !fs::exists(folder / "weights.bin"))) {
    std::puts("weights: seeded random numbers, so the labels mean nothing");
    return randomModel(layers);
  }
  std::printf("weights: %s\n", folder.c_str());
  return readModel(folder, layers);
}

Array choosePicture(const Options& options) {
  const fs::path cat = "lessons/26-resnet50/chelsea.ppm";
  if (!options.image.empty()) return readPicture(options.image);
  if (fs::exists(cat)) return readPicture(cat);
  std::puts("picture: seeded noise, since the default one is found only from the course's folder");
  return uniform({1, 3, kSide, kSide}, kInputSeed);
}

// Those of the flags or, with --ideas, the winners of a contest between forms of the network.
Ideas chooseIdeas(const Target& target, const Tensors& tensors, const std::vector<Layer>& layers,
                  const NetworkOptions& usual, const Options& options) {
  if (!options.tryIdeas || !target.isGpu()) return options.ideas;
  return bestIdeas(target.stream(), options.batch, options.ideas, [&](const Ideas& ideas) {
    const std::vector<PlacedLayer> placed = describeLayers(target, tensors, layers, ideas);
    return Network(target, allSteps(placed),
                   ideas.thorough ? thoroughly(target, placed, usual, options.ceilings) : usual);
  });
}

void walk(Lesson& lesson, const Options& options) {
  const bool onGpu = lesson.gpu().present();
  if (!onGpu && options.batch > 8) throw Skip("a batch of more than 8 needs a GPU");
  const std::vector<Layer> layers = architecture();
  const Array picture = choosePicture(options);
  Model model = chooseModel(options, layers);
  appendMergedWeights(model, layers);
  MemoryWatch memory(lesson.gpu());  // before cuDNN has a handle
  const Target& target = lesson.target();
  PlanCache cache = keptPlans(target, "resnet50-plans", options.cold);
  const NetworkOptions usual = tuningOptions(target, cache, memory);

  // 1. Tensors: one buffer of weights, and eight of activations that all layers share.
  const Tensors tensors(lesson, layers, model, options.batch);
  tensors.feed(target, picture);
  const Ideas ideas = chooseIdeas(target, tensors, layers, usual, options);
  std::printf("running as: %s\n", flagsFor(ideas).c_str());

  // 2. Operations: each layer's steps, on its views of those buffers. Nothing runs yet.
  const std::vector<PlacedLayer> placed = describeLayers(target, tensors, layers, ideas);

  // 3. Heuristics: which of their candidates are timed, and for how long.
  const NetworkOptions tuning =
      ideas.thorough ? thoroughly(target, placed, usual, options.ceilings) : usual;

  // 4. Plans, from the cache or tuned, and one workspace for them all. Equal graphs share a plan.
  Network network(target, allSteps(placed), tuning);

  // 5. Execute. With no GPU, the steps run only in their checks.
  if (onGpu) {
    network.launch();  // step by step, after which the steps are captured
    network.launch();  // the CUDA graph
  }
  printStartUp(lesson, tensors, network, cache, memory);

  // 6. Check each layer, and then the logits against the plain network in float64.
  checkEachLayer(lesson, tensors, withPlansOf(network, placed), options.ceilings);
  if (!lesson.hasResults()) return;
  if (onGpu) {  // the logits that count are the graph's, with nothing left over to lean on
    for (const PlacedLayer& each : placed) each.y.fillWithNan();
    network.launch();
  }
  std::vector<Parameters> parameters;
  parameters.reserve(layers.size());
  for (const Layer& layer : layers) parameters.push_back(parametersOf(tensors, layer));
  const Checked logits = checkLogits(lesson, tensors, layers, parameters);
  if (logits.comparison.nonFinite == 0) printTopFive(logits.result, model.labels);

  // 7. Dump them for PyTorch. Each layer was dumped with its check.
  dumpLogits(lesson, tensors, parameters, logits);

  if (!onGpu) return;
  printTime(lesson, "network", network, options.batch);
  if (options.tryIdeas || ideas.shortcuts == Shortcuts::kMerged) {  // what `make bench` runs
    const Network firstRanked(target, allSteps(placed), withoutTuning(usual));
    printTime(lesson, "network, untuned", firstRanked, options.batch);
  }
}

Options readFlags(Flags& flags) {
  const int64_t batch =
      flags.integer("batch", 1, 1, 1024, "images: the picture and its mirror image in turn");
  return {
      batch,
      flags.text("image", "", "the picture to classify, instead of the cat"),
      flags.text("model", "", "a folder with an export, or with timm's model.safetensors"),
      flags.toggle("random", "use seeded random weights, and fetch nothing"),
      flags.toggle("cold", "empty the plan cache first"),
      flags.toggle("ideas", "time the network under each of the next six, and keep what pays"),
      readIdeas(flags, batch),
      {flags.integer("tflops", 800, 1, 100'000, "the card's fp16 TFLOP/s, for the floors"),
       flags.integer("gb-per-s", 3000, 1, 100'000, "its memory's speed; both default to an H100")}};
}

}  // namespace

int main(int argc, char** argv) { return runLesson("26-resnet50", argc, argv, readFlags, walk); }
