// Lesson 26: ResNet-50, from a picture to its labels.
//
// Builds on lessons 05, 06, 21 and 23. No attribute is new. What is new is the whole: tuned plans
// from a cache, buffers that layers share, a second stream, and one CUDA graph for it all.

#include "../../common/cudnn/convolution.h"
#include "../../common/cudnn/cuda_graph.h"
#include "../../common/cudnn/graph.h"
#include "../../common/cudnn/plan_cache.h"
#include "../../common/cudnn/pointwise.h"
#include "../../common/resnet/figures.h"
#include "../../common/resnet/merged_shortcuts.h"
#include "../../common/resnet/stem.h"

using namespace course;
using namespace course::resnet;

namespace {

const Stopwatch sinceStart;

constexpr std::array<int64_t, 5> kStemChannels = {3, 4, 16, 32, 64};
const std::string kStemChoices = "3, 4, 16, 32 or 64";

// A shortcut runs before its block, beside it on a second stream, or as part of its last layer.
enum class Shortcuts { kInLine, kBranched, kMerged };

// Ways to run the same network. Which of them pay depends on the card and the batch.
struct Ideas {
  int64_t stemChannels;  // 3 as given, or more: see common/resnet/stem.h
  int64_t slice;         // images that go through the first stage together
  Shortcuts shortcuts;
  bool thorough;  // tuning also tries knobs and runtime-compiled engines

  bool operator==(const Ideas&) const = default;
};

struct Options {
  int64_t batch;
  std::string image, model;
  bool random, cold, tryIdeas;
  Ideas ideas;
  Ceilings ceilings;
};

// ---- 1 and 2. One graph for each convolution: y = relu(conv(x, w) + z + b) ----

// Batch norm is absent: in inference it is a scale and a shift, folded into w and b.
Descriptor layerGraph(const Target& target, const Layer& layer, const ConvolutionShape& shape) {
  const Layout out = nhwc(shape.y());
  int64_t remaining = int(layer.z.has_value()) + int(layer.bias) + int(layer.relu);
  const auto nextResult = [&] {  // only the last operation's result is in memory
    const int64_t uid = remaining--;
    return uid == 0 ? tensor('y', kType, out) : virtualTensor(uid, CUDNN_DATA_FLOAT, out);
  };
  Descriptor value = nextResult();
  std::vector<Descriptor> operations = {
      convolutionForward(convolutionMath(shape), tensor('x', kType, nhwc(shape.x)),
                         tensor('w', kType, nhwc(shape.w)), value)};
  const auto add = [&](const Descriptor& addend) {
    const Descriptor sum = nextResult();
    operations.push_back(pointwise(CUDNN_POINTWISE_ADD, value, addend, sum));
    value = sum;
  };
  if (layer.z) add(tensor('z', kType, out));
  if (layer.bias) add(tensor('b', kType, nhwc(shape.bias())));
  if (layer.relu) operations.push_back(pointwise(CUDNN_POINTWISE_RELU_FWD, value, nextResult()));
  return operationGraph(target, operations);
}

// ---- 3 and 4. Tuned plans, through the cache ----

const PlanPolicy kPolicy = {.candidates = 32, .workspaceBytes = 256 << 20};

// Layers with equal keys share a plan, so the network is tuned in half as many searches.
PlanKey layerKey(const Layer& layer, const ConvolutionShape& shape, bool thorough) {
  PlanKey key(thorough ? "resnet layer, tuned thoroughly" : "resnet layer, tuned", kPolicy);
  key.addTensor('x', kType, nhwc(shape.x));
  key.addTensor('w', kType, nhwc(shape.w));
  key.addIntegers("pad", shape.prePad);  // every layer pads both ends alike, and none is dilated
  key.addIntegers("stride", shape.stride);
  key.addIntegers("residual,bias,relu", {layer.z.has_value(), layer.bias, layer.relu});
  return key;
}

// A precompiled candidate costs milliseconds to try, and a compiled one up to a second.
Plan tune(const Target& target, const Descriptor& graph, bool thorough, const Measure& measure) {
  std::vector<EngineConfig> precompiled, compiled;
  for (const EngineConfig& config : configsUnder(target, graph, kPolicy)) {
    if (usesTransform(config.numericalNotes)) continue;  // their error has no derived bound
    (config.has(CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) ? compiled : precompiled)
        .push_back(config);
  }
  TuningLimits limits = {kPolicy.candidates, 400, kPolicy.workspaceBytes};
  const Tuning ranked = [&] {
    try {
      return autotune(target, precompiled, limits, measure);
    } catch (const NoEngine&) {
      return autotune(target, compiled, limits, measure);
    }
  }();
  if (!thorough || ranked.trials.empty()) return ranked.winner();

  const Tuning searched = autotune(target, aroundTheBest(target, graph, ranked), limits, measure);
  compiled.insert(compiled.begin(), searched.winner().config);
  limits = {3, 1000, kPolicy.workspaceBytes};
  return autotune(target, compiled, limits, measure).winner();
}

// What all variants of the network share.
struct Session {
  Lesson& lesson;
  const Target& target;
  const std::vector<Layer>& layers;
  const std::vector<Layer>& mergedLayers;
  const Tensors& tensors;
  PlanCache& cache;
  MemoryWatch& memory;
  std::map<std::string_view, int> plansFrom = {};

  SharedWorkspace newWorkspace() const {
    return SharedWorkspace([this](int64_t bytes) {
      const std::shared_ptr<Buffer> guarded = lesson.buffer("workspace", bytes);
      return std::shared_ptr<void>(guarded, guarded->data());
    });
  }

  // Trials write to the layer's own output, which holds nothing of value yet.
  Plan planFor(const Layer& layer, const ConvolutionShape& shape,
               const std::vector<Binding>& bindings, bool thorough) {
    SharedWorkspace scratch = newWorkspace();
    const Measure measure = [&](const Plan& plan) -> std::optional<double> {
      if (!lesson.gpu().present()) return std::nullopt;
      const ReadyPlan trial = scratch.bind(plan, bindings);
      memory.sample();
      const Launch launch = [&] { trial.execute(target.handle()); };
      return medianMicroseconds(lesson.gpu().stream(), launch, 3);
    };
    const auto [plan, source] = cache.get(layerKey(layer, shape, thorough), [&] {
      return tune(target, layerGraph(target, layer, shape), thorough, measure);
    });
    ++plansFrom[source];
    return plan;
  }
};

// ---- 5. Addresses, and the order of launches ----

// A second stream. Inside a capture, its fork and its join become edges of the CUDA graph.
class SideStream {
 public:
  explicit SideStream(cudaStream_t main) : main_(main) {
    cudaStream_t stream = nullptr;
    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    stream_.reset(stream);
    cudaEvent_t event = nullptr;
    CHECK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
    event_.reset(event);
    target_.emplace(stream);
  }

  const Target& fork() const {
    order(main_, stream_.get());
    return *target_;
  }
  void join() const { order(stream_.get(), main_); }

 private:
  void order(cudaStream_t earlier, cudaStream_t later) const {
    CHECK(cudaEventRecord(event_.get(), earlier));
    CHECK(cudaStreamWaitEvent(later, event_.get()));
  }

  cudaStream_t main_;
  std::unique_ptr<CUstream_st, Release<cudaStreamDestroy>> stream_;
  std::unique_ptr<CUevent_st, Release<cudaEventDestroy>> event_;
  std::optional<Target> target_;
};

// One layer on the batch, or on a slice of it.
struct Step {
  size_t index;  // of the layer
  Operands operands;
  bool endsBatch;
  Launch ownKernel = {};  // runs before the plan, if there are both
  std::optional<Plan> plan = {};
  std::vector<Binding> bindings = {};
  std::optional<ReadyPlan> ready = {};
};

// The first layer over more channels than three, with weights of its own.
struct WideStem {
  PackedStem packed;
  DeviceTensor filters, bias;

  WideStem(const Session& session, const Layer& stem, int64_t channels)
      : packed(packedStem(stem.shape, session.tensors.filters(stem).read(), channels)),
        filters(session.lesson.output("stem filters", kType, nhwc(packed.shape.w))),
        bias(session.lesson.output("stem bias", kType, nhwc(packed.shape.bias()))) {
    filters.write(packed.w);
    bias.write(repeatedBias(packed, session.tensors.bias(stem).read()));
  }
};

class Network {
 public:
  Network(Session& session, const Ideas& ideas)
      : session_(session),
        ideas_(ideas),
        layers_(ideas.shortcuts == Shortcuts::kMerged ? session.mergedLayers : session.layers) {
    const Gpu& gpu = session.lesson.gpu();
    if (ideas.stemChannels != 3) stem_.emplace(session, layers_.front(), ideas.stemChannels);
    if (ideas.shortcuts == Shortcuts::kBranched && gpu.present()) side_.emplace(gpu.stream());

    // The first stage is bound by memory. Slices that fit in the L2 cache may spare it the trips.
    const size_t sliced = std::ranges::find(layers_, kHandOver, &Layer::y) - layers_.begin() + 1;
    const int64_t batch = session.tensors.batch();
    for (int64_t first = 0; first < batch; first += ideas.slice) {
      for (size_t i = 0; i < sliced; ++i) addStep(i, first, std::min(ideas.slice, batch - first));
    }
    for (size_t i = sliced; i < layers_.size(); ++i) addStep(i, 0, batch);

    // One workspace for each stream, since only plans on different streams overlap.
    SharedWorkspace main = session.newWorkspace(), beside = session.newWorkspace();
    for (const Step& step : steps_) {
      if (step.plan) (forks(step) ? beside : main).reserve(*step.plan);
    }
    for (Step& step : steps_) {
      if (step.plan) step.ready = (forks(step) ? beside : main).bind(*step.plan, step.bindings);
    }
    workspaceBytes_ = main.bytes() + beside.bytes();
  }

  const std::vector<Layer>& layers() const { return layers_; }
  const std::vector<Step>& steps() const { return steps_; }
  int64_t workspaceBytes() const { return workspaceBytes_; }

  void launch(const Step& step, const Target& target) const {
    if (step.ownKernel) step.ownKernel();
    if (!step.ready) return;
    if (target.handle()) return step.ready->execute(target.handle());
    session_.lesson.replay(step.plan->descriptor.raw(), step.ready->pack.raw());
  }

  // The whole network, as it is captured.
  void enqueue() const {
    for (const Step& step : steps_) {
      if (side_ && layers_[step.index].z == kShortcut) side_->join();
      launch(step, forks(step) ? side_->fork() : session_.target);
    }
  }

 private:
  bool forks(const Step& step) const { return side_ && layers_[step.index].y == kShortcut; }

  void addStep(size_t index, int64_t first, int64_t count) {
    const Layer& layer = layers_[index];
    const Tensors& tensors = session_.tensors;
    // Every slice works at the same addresses; only what enters and leaves has a place of its own.
    const auto at = [&](Slot slot, const Dims& one, int64_t plane = 0) {
      const bool ownPlace = slot == kImages || slot == kHandOver;
      return tensors.images(slot, one, ownPlace ? first : plane * count, count);
    };
    Step step = {index,
                 {at(layer.x, layer.shape.x), at(layer.y, layer.shape.y(), layer.plane), {}},
                 first + count == tensors.batch()};
    if (layer.z) step.operands.z = at(*layer.z, layer.shape.y());
    void *x = step.operands.x.data(), *y = step.operands.y.data();
    const Gpu& gpu = session_.lesson.gpu();
    const auto own = [&gpu, count, from = x](auto kernel, void* to) {
      return Launch([&gpu, count, from, kernel, to] { kernel(gpu, count, from, to); });
    };

    if (layer.kind == Kind::kMaxPool) {
      step.ownKernel = own(&launchOver<MaxPool>, y);
    } else if (layer.kind == Kind::kAveragePool) {
      step.ownKernel = own(&launchOver<AveragePool>, y);
    } else {
      ConvolutionShape shape = layer.shape;
      void *w = tensors.filters(layer).data(),
           *b = layer.bias ? tensors.bias(layer).data() : nullptr;
      if (index == 0 && stem_) {
        shape = stem_->packed.shape;
        w = stem_->filters.data();
        b = stem_->bias.data();
        x = at(kReduced, shape.x).data();  // free until the first block
        step.ownKernel = own(stem_->packed.pack, x);
      }
      shape.x[0] = count;
      if (const std::optional<MergedShortcut>& merged = layer.merged) {
        shape = overPlanes(layer, count);
        // The plan reads all the planes. The check starts from what they were made of.
        step.operands.x = at(layer.x, merged->planeDims, merged->copiedPlanes());
        step.operands.z = at(merged->x, merged->xDims);
        if (merged->x != layer.x) {
          step.ownKernel = [&gpu, &merged, count, from = step.operands.z->data(), x] {
            copyToPlanes(gpu, *merged, count, from, x);
          };
        }
      }
      step.bindings = {{'x', x}, {'w', w}, {'y', y}};
      if (layer.z) step.bindings.push_back({'z', step.operands.z->data()});
      if (layer.bias) step.bindings.push_back({'b', b});
      step.plan = session_.planFor(layer, shape, step.bindings, ideas_.thorough);
    }
    steps_.push_back(step);
  }

  Session& session_;
  Ideas ideas_;
  const std::vector<Layer>& layers_;
  std::optional<WideStem> stem_;
  std::optional<SideStream> side_;
  std::vector<Step> steps_;
  int64_t workspaceBytes_ = 0;
};

// Changes one thing at a time, and keeps a change only if the whole network gains 1%. A GPU's clock
// drifts by more than that as it warms, so the best so far is timed again beside each rival.
Ideas bestIdeas(Session& session, Ideas best) {
  Table table("Ideas", {"idea", "µs without", "µs with", "kept"});
  const auto time = [&](const Network& network) {
    return medianMicroseconds(session.lesson.gpu().stream(), [&] { network.enqueue(); });
  };
  auto holder = std::make_unique<const Network>(session, best);
  const auto attempt = [&](const std::string& name, auto Ideas::*choice, auto value) {
    Ideas changed = best;
    changed.*choice = value;
    if (changed == best) return;
    try {
      auto rival = std::make_unique<const Network>(session, changed);
      time(*rival);  // a rested GPU is faster, which would favour whichever is timed first
      const double without = time(*holder), with = time(*rival);
      const bool pays = with < 0.99 * without;
      if (pays) {
        best = changed;
        holder = std::move(rival);
      }
      table.add({name, cell(without), cell(with), pays ? "yes" : "no"});
    } catch (const NoEngine&) {
      table.add({name, "-", "-", "no engine"});
    } catch (const CudnnError& error) {
      table.add({name, "-", "-", shortened(oneLine(error.what()), 80)});
    }
  };
  attempt("shortcuts on a second stream", &Ideas::shortcuts, Shortcuts::kBranched);
  attempt("shortcuts merged", &Ideas::shortcuts, Shortcuts::kMerged);
  for (const int64_t channels : kStemChannels) {
    attempt(formatted("stem of %ld channels", channels), &Ideas::stemChannels, channels);
  }
  for (const int64_t slice : {16, 8, 4}) {
    if (slice >= session.tensors.batch()) continue;
    attempt(formatted("slices of %ld", slice), &Ideas::slice, slice);
  }
  attempt("knobs and compiled engines", &Ideas::thorough, true);
  table.print();
  return best;
}

// ---- 6 and 7. Run, check and report ----

// Step by step, since a layer's input is soon overwritten. Of slices, the last one is checked.
void checkEachLayer(Session& session, const Network& network, const Ceilings& ceilings) {
  Lesson& lesson = session.lesson;
  const Checks checks(lesson, network.layers(), session.tensors);
  Table table("Each layer", {"layer", "engine", "error/tolerance", "µs", "floor µs"});
  std::vector<std::optional<double>> times(network.layers().size());
  for (const Step& step : network.steps()) {
    const Layer& layer = network.layers()[step.index];
    const Launch launch = [&] { network.launch(step, session.target); };
    step.operands.y.fillWithNan();
    launch();
    if (!lesson.hasResults()) return;
    std::optional<double>& time = times[step.index];
    if (lesson.gpu().present()) {
      time = time.value_or(0) + medianMicroseconds(lesson.gpu().stream(), launch, 3);
    }
    if (!step.endsBatch) continue;
    const double ratio = checks.layer(
        step.index, step.operands, step.plan ? step.plan->config.numericalNotes : NumericalNotes());
    table.add({layer.name, step.plan ? std::to_string(step.plan->config.engineIndex) : "own",
               cell(ratio, "%.3f"), cell(time),
               cell(floorMicroseconds(layer, session.tensors.batch(), ceilings))});
  }
  table.print();
}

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

void walk(Lesson& lesson, const Options& options) {
  const Gpu& gpu = lesson.gpu();
  if (!gpu.present() && options.batch > 8) throw Skip("a batch of more than 8 needs a GPU");
  const std::vector<Layer> layers = architecture();
  const Array picture = choosePicture(options);
  Model model = chooseModel(options, layers);
  const std::vector<Layer> mergedLayers = mergeShortcuts(layers, model);
  MemoryWatch memory(gpu);
  const Target target(gpu.stream(), gpu.profileJson());
  const Tensors tensors(lesson, layers, model, options.batch);
  tensors.feed(picture);
  tensors.repeatImages(gpu);

  // With no GPU nothing is tuned, so nothing is worth keeping on disk.
  const fs::path plans = gpu.present() ? programFolder() / "resnet50-plans" : fs::path();
  if (options.cold && gpu.present()) fs::remove_all(plans);
  PlanCache cache(target, 256, plans, [](const std::string& warning) {
    std::printf("warning: %s\n", warning.c_str());
  });
  Session session = {lesson, target, layers, mergedLayers, tensors, cache, memory};
  const Ideas ideas =
      options.tryIdeas && gpu.present() ? bestIdeas(session, options.ideas) : options.ideas;
  std::printf("running as: --stem-channels %ld --slice %ld%s%s%s\n", ideas.stemChannels,
              ideas.slice, ideas.shortcuts == Shortcuts::kBranched ? " --branch" : "",
              ideas.shortcuts == Shortcuts::kMerged ? " --merge" : "",
              ideas.thorough ? " --thorough" : "");
  const Network network(session, ideas);
  std::printf("plans: %d built, %d from disk, %d shared\n", session.plansFrom["built"],
              session.plansFrom["disk"], session.plansFrom["memory"]);

  std::optional<CudaGraph> graph;
  if (gpu.present()) {
    network.enqueue();
    graph = CudaGraph::capture(gpu.stream(), [&] { network.enqueue(); });
    graph->launch(gpu.stream());
    lesson.checkGuards();
    memory.sample();
    std::printf("start-up: %.2f s to the first logits, from a CUDA graph of %zu nodes\n",
                sinceStart.milliseconds() / 1e3, graph->nodeCount());
  } else {
    std::puts("start-up: tuning, --ideas and the CUDA graph need a GPU; the steps run one by one");
  }
  std::printf("memory in MB: weights %.0f, activations %.0f, workspace %.0f; measured peak %s\n",
              double(tensors.weightBytes()) / 1e6, double(tensors.activationBytes()) / 1e6,
              double(network.workspaceBytes()) / 1e6, cell(memory.peakMegabytes(), "%.0f").c_str());

  checkEachLayer(session, network, options.ceilings);
  if (!lesson.hasResults()) return;
  if (graph) {  // the logits that count are the graph's, with nothing left over to lean on
    for (const Step& step : network.steps()) step.operands.y.fillWithNan();
    graph->launch(gpu.stream());
  }
  const Checked logits = Checks(lesson, layers, tensors).logits();  // against the plain network
  if (logits.comparison.nonFinite == 0) printTopFive(logits.result, model.labels);
  if (const auto time = lesson.time("network", [&] { network.enqueue(); })) {
    std::printf("network: %.1f µs for a batch of %ld, %.0f images a second\n", *time, options.batch,
                1e6 * double(options.batch) / *time);
  }
}

Shortcuts readShortcuts(Flags& flags) {
  const bool branch = flags.toggle("branch", "run the shortcuts on a second stream");
  const bool merge = flags.toggle("merge", "make each shortcut part of its block's last layer");
  if (branch && merge) throw Invalid("--branch: --merge leaves no shortcut for a second stream");
  if (merge) return Shortcuts::kMerged;
  return branch ? Shortcuts::kBranched : Shortcuts::kInLine;
}

Options readFlags(Flags& flags) {
  Options options = {
      flags.integer("batch", 1, 1, 1024, "images: the picture and its mirror image in turn"),
      flags.text("image", "", "the picture to classify, instead of the cat"),
      flags.text("model", "", "a folder with an export, or with timm's model.safetensors"),
      flags.toggle("random", "use seeded random weights, and fetch nothing"),
      flags.toggle("cold", "empty the plan cache first"),
      flags.toggle("ideas", "time the network under each of the next five, and keep what pays"),
      {flags.integer("stem-channels", 64, 3, 64, kStemChoices + ": the first layer's input"),
       flags.integer("slice", 1024, 1, 1024, "images that go through the first stage together"),
       readShortcuts(flags),
       flags.toggle("thorough", "also tune over knobs and runtime-compiled engines")},
      {flags.integer("tflops", 800, 1, 100'000, "the card's fp16 TFLOP/s, for the floors"),
       flags.integer("gb-per-s", 3000, 1, 100'000, "its memory's speed; both default to an H100")}};
  if (std::ranges::count(kStemChannels, options.ideas.stemChannels) == 0)
    throw Invalid("--stem-channels: must be " + kStemChoices);
  options.ideas.slice = std::min(options.ideas.slice, options.batch);
  return options;
}

}  // namespace

int main(int argc, char** argv) { return runLesson("26-resnet50", argc, argv, readFlags, walk); }
