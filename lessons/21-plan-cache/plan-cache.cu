// Lesson 21: a plan cache, in memory and on disk.
//
// Builds on lessons 05 and 20. New here: a plan as JSON, and a key that holds all that went into
// the plan. The list in memory and the files on disk are the job of common/cudnn/plan_cache.h.

#include <future>

#include "../../common/cases/shape_flags.h"
#include "../../common/cudnn/convolution.h"
#include "../../common/cudnn/plan_cache.h"
#include "../../common/cudnn/pointwise.h"
#include "../../common/reference/convolution.h"
#include "../../common/run/dump_attributes.h"
#include "../../common/run/steps.h"
#include "second_process.h"
#include "start_up.h"

using namespace course;

namespace {

// ---- The new attribute; the cache uses the same code, from common/cudnn/plan_json.h ----

namespace by_hand {

// The graph, the engine with its knobs and, if a kernel was compiled, its machine code. Throws
// CudnnError for a plan that cuDNN cannot serialize, such as a compiled one with no GPU.
std::string serializePlan(const Plan& plan) {
  const Descriptor::Name name = CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION;
  const auto json = plan.descriptor.get<char>(name, plan.descriptor.count(name, CUDNN_TYPE_CHAR));
  return {json.begin(), json.end()};
}

// No graph, no heuristics and no compiler. With neither a handle nor a profile, cuDNN 9.19 crashes.
Plan loadPlan(const Target& target, const std::string& json, const PlanPolicy& policy = {}) {
  Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  if (target.profile()) {
    plan.set(CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, *target.profile());
  } else {
    plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, target.handle());
  }
  plan.set(CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION, json);
  plan.finalize();
  const std::vector<Descriptor> config =
      plan.get(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR, 1);
  // The text has the graph, so the guard judges a loaded plan as it does a new one.
  return {plan, inspect(config.at(0), policy),
          plan.get<int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE)};
}

}  // namespace by_hand

// ---- Lesson 05's layer, to text and back ----

// y = relu(conv(x, w) + b) in fp16. On inputs of ±1 the check is exact.
struct Layer {
  std::string name;
  ConvolutionShape shape;
  bool onSigns;
  DeviceTensor x, w, b, y;
};

Layer layerOf(Lesson& lesson, const std::string& name, const ConvolutionShape& shape,
              Flags::LayoutMaker layout = nhwc, bool onSigns = false) {
  const auto input = [&](const std::string& letter, const Dims& dims, uint32_t seed) {
    return lesson.input(onSigns ? letter + " of ±1" : letter, CUDNN_DATA_HALF, layout(dims),
                        onSigns ? signs(dims, seed) : uniform(dims, seed));
  };
  return {.name = name,
          .shape = shape,
          .onSigns = onSigns,
          .x = input("x", shape.x, kInputSeed),
          .w = input("w", shape.w, kWeightSeed),
          .b = input("b", shape.bias(), 1),
          .y = lesson.output("y", CUDNN_DATA_HALF, layout(shape.y()))};
}

// All that decides a plan, and no address.
struct PlanRequest {
  struct Operand {
    int64_t uid;
    cudnnDataType_t type;
    Layout layout;
    int64_t alignment = kVectorAlignment;
  };

  std::string graph;  // names the operations, their wiring and their compute type
  PlanPolicy policy;
  ConvolutionShape shape;
  Operand x, w, b, y;
};

PlanRequest requestFor(const Layer& layer, const PlanPolicy& policy = {}) {
  return {.graph = "convolution, bias and ReLU in fp32",
          .policy = policy,
          .shape = layer.shape,
          .x = {'x', layer.x.type(), layer.x.layout()},
          .w = {'w', layer.w.type(), layer.w.layout()},
          .b = {'b', layer.b.type(), layer.b.layout()},
          .y = {'y', layer.y.type(), layer.y.layout()}};
}

Descriptor tensorOf(const PlanRequest::Operand& operand) {
  return tensor(operand.uid, operand.type, operand.layout, operand.alignment);
}

std::vector<Descriptor> operationsOf(const PlanRequest& request) {
  const Descriptor x = tensorOf(request.x), w = tensorOf(request.w);
  const Descriptor sum = Step::edge('s', request.y.layout);
  const Descriptor biased = Step::edge('t', request.y.layout);
  return {convolutionForward(convolutionMath(request.shape), x, w, sum),
          pointwise(CUDNN_POINTWISE_ADD, sum, tensorOf(request.b), biased),
          pointwise(CUDNN_POINTWISE_RELU_FWD, biased, tensorOf(request.y))};
}

// The layer's memory, under the request's UIDs. Given a plan, a step needs no operations.
Step stepOn(const Layer& layer, const PlanRequest& request) {
  Step step(layer.name);
  step.reads(request.x.uid, layer.x);
  step.reads(request.w.uid, layer.w);
  step.reads(request.b.uid, layer.b);
  step.writes(request.y.uid, layer.y);
  return step;
}

// With lesson 05's bound.
Expected expectedOf(const Layer& layer, const NumericalNotes& notes) {
  const DotProducts sums = convolutionReference(layer.shape, layer.x.read(), layer.w.read());
  const Expected sum = (layer.onSigns ? exactly : withinBound)(sums, layer.y.type(), notes);
  return relu(plus(sum, layer.b.read()));
}

void dumpLayer(Lesson& lesson, const Layer& layer, const Checked& checked) {
  const Array x = layer.x.read(), w = layer.w.read(), b = layer.b.read();
  lesson.dump("convolution_bias_relu", attributesOf(layer.shape), {{"x", x}, {"w", w}, {"bias", b}},
              {{"y", checked}});
}

// Not every plan has a text: not this layer's in cuDNN 9.8, nor a compiled one for a profile.
std::optional<std::string> jsonOf(const Target& target, const Plan& plan) {
  try {
    return by_hand::serializePlan(plan);
  } catch (const CudnnError& error) {
    const bool compiled = plan.config.has(CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION);
    if (!error.notSupported() && !(compiled && target.profile())) throw;
    std::printf("JSON: none, so the plan runs as built: %s\n", oneLine(error.what()).c_str());
    return std::nullopt;
  }
}

void roundTrip(Lesson& lesson, const Layer& layer) {
  const Target& target = lesson.target();

  // 1. Tensors. A request describes them, and holds nothing of their memory. The step does.
  const PlanRequest request = requestFor(layer);
  Step step = stepOn(layer, request);

  // 2. Operations and the graph.
  step.add(operationsOf(request));
  const Descriptor graph = step.graph(target);

  // 3. Heuristics, and a build that may compile or tune: this is what a cache saves.
  Plan plan = planUnder(target, graph, request.policy);

  // 4. The plan that runs is made from text alone, as another process would make it.
  if (const std::optional<std::string> json = jsonOf(target, plan)) {
    plan = by_hand::loadPlan(target, *json);
    std::printf("JSON: engine %ld's plan is %zu bytes\n", plan.config.engineIndex, json->size());
  }

  // 5. Variant pack and execute. The text kept the UIDs; addresses are no part of a plan.
  step.bind(target, plan);
  run(lesson, step);

  // 6. Check. The text kept the engine, and so the notes that the bound follows.
  const Checked checked = lesson.check(layer.name, layer.y, expectedOf(layer, step.notes()));

  // 7. Dump for PyTorch.
  dumpLayer(lesson, layer, checked);
}

// ---- The same layer, through a cache ----

// Whatever operationsOf or planUnder reads must be here. Nothing checks that a plan fits the memory
// it is run on, so what is missing is a wrong answer later, with no error.
PlanKey keyFor(const PlanRequest& request) {
  PlanKey key(request.graph, request.policy);
  for (const auto& [uid, type, layout, alignment] : {request.x, request.w, request.b, request.y}) {
    key.addTensor(uid, type, layout, alignment);
  }
  key.addIntegers("prePad", request.shape.prePad);
  key.addIntegers("postPad", request.shape.postPad);
  key.addIntegers("stride", request.shape.stride);
  key.addIntegers("dilation", request.shape.dilation);
  key.addScalar("alpha", 1);  // convolutionForward bakes these two in
  key.addScalar("beta", 0);
  return key;
}

// Copies of `request` that differ from it in one thing each, by that thing's name.
std::map<std::string, PlanRequest> nearTwinsOf(const PlanRequest& request) {
  std::map<std::string, PlanRequest> twins;
  const auto twin = [&](const std::string& name) -> PlanRequest& {
    return twins.emplace(name, request).first->second;
  };
  twin("graph").graph += ", rewired";
  twin("policy").policy.deterministic = !request.policy.deterministic;
  ++twin("prePad").shape.prePad.back();
  ++twin("postPad").shape.postPad.back();
  ++twin("stride").shape.stride.back();
  ++twin("dilation").shape.dilation.back();
  for (const auto operand : {&PlanRequest::x, &PlanRequest::w, &PlanRequest::b, &PlanRequest::y}) {
    const std::string owner = formatted("%c's ", char((request.*operand).uid));
    const bool isFloat = (request.*operand).type == CUDNN_DATA_FLOAT;
    ++(twin(owner + "UID").*operand).uid;
    (twin(owner + "type").*operand).type = isFloat ? CUDNN_DATA_HALF : CUDNN_DATA_FLOAT;
    ++(twin(owner + "dims").*operand).layout.dims.front();
    ++(twin(owner + "strides").*operand).layout.strides.front();
    (twin(owner + "alignment").*operand).alignment /= 2;
  }
  return twins;
}

// No plan is built, so this also finds a gap that today's layers happen not to fall into.
void checkKeyIsComplete(Lesson& lesson, const PlanRequest& request) {
  const std::map<std::string, PlanRequest> twins = nearTwinsOf(request);
  std::vector<std::string> lacking;
  for (const auto& [name, twin] : twins) {
    if (keyFor(twin).text() == keyFor(request).text()) lacking.push_back(name);
  }
  if (!lacking.empty()) std::printf("the key lacks: %s\n", joined(lacking, ", ").c_str());
  lesson.require(lacking.empty(),
                 formatted("each of a request's %zu ingredients changes its key", twins.size()));
}

// On a hit, not even the graph is made.
CachedPlan planOf(PlanCache& cache, const Target& target, const PlanRequest& request) {
  const auto build = [&] {
    return planUnder(target, operationGraph(target, operationsOf(request)), request.policy);
  };
  return cache.get(keyFor(request), build);
}

// Steps 5 to 7, for a plan from a cache.
void runAndCheck(Lesson& lesson, const Target& target, const Layer& layer, const Plan& plan) {
  Step step = stepOn(layer, requestFor(layer));
  step.bind(target, plan);
  run(lesson, step);
  dumpLayer(lesson, layer, lesson.check(layer.name, layer.y, expectedOf(layer, step.notes())));
}

void warn(const std::string& message) { std::printf("warning: %s\n", oneLine(message).c_str()); }

// Each source of a plan in turn. A second cache on the same folder knows what a new process would.
void requests(Lesson& lesson, const ConvolutionShape& shape) {
  const Target& target = lesson.target();
  const TemporaryFolder folder;
  Table table("Where each plan came from", {"request", "source", "engine"});
  const auto request = [&](PlanCache& cache, const Layer& layer) {
    const auto [plan, source] = planOf(cache, target, requestFor(layer));
    runAndCheck(lesson, target, layer, plan);
    table.add({layer.name, std::string(source), std::to_string(plan.config.engineIndex)});
  };
  PlanCache cache(target, 1, folder.path(), warn);  // room for one plan
  request(cache, layerOf(lesson, "NHWC", shape));
  request(cache, layerOf(lesson, "NHWC again", shape));
  request(cache, layerOf(lesson, "NCHW", shape, packed));
  request(cache, layerOf(lesson, "NHWC after its eviction, on ±1", shape, nhwc, true));
  for (const auto& file : fs::directory_iterator(folder.path())) fs::resize_file(file, 100);
  request(cache, layerOf(lesson, "NCHW with its file cut short", shape, packed));

  // A build machine needs no GPU: a profile has no handle, and gives the same key as its card.
  const Target described(nullptr, profileOf(target));
  PlanCache ofBuildMachine(described, 1, folder.path() / "shipped", warn);
  PlanCache ofServer(target, 1, folder.path() / "shipped", warn);
  const Layer shipped = layerOf(lesson, "NHWC planned from a profile", shape);
  planOf(ofBuildMachine, described, requestFor(shipped));
  request(ofServer, shipped);
  table.print();
}

// Both find the folder empty, and both may build and write: either file is right.
void twoThreads(Lesson& lesson, const ConvolutionShape& shape) {
  const TemporaryFolder folder;
  std::mutex harness;  // which, unlike the rest, is not made for threads
  const Hooks& hooks = lesson.target().hooks();
  const auto serve = [&](const Layer& layer) {
    const Target own(lesson.gpu().stream(), lesson.gpu().profileJson(), hooks);  // its own handle
    PlanCache cache(own, 1, folder.path(), warn);
    const Plan plan = planOf(cache, own, requestFor(layer)).plan;
    const std::lock_guard lock(harness);
    runAndCheck(lesson, own, layer, plan);
  };
  const Layer first = layerOf(lesson, "thread 1", shape);
  const Layer second = layerOf(lesson, "thread 2", shape);
  std::future<void> other = std::async(std::launch::async, serve, second);
  serve(first);
  other.get();
}

// ---- What the cache saves a server that starts again ----

constexpr int64_t kBatches = 8;

// Gets a plan for each batch size from 1 to kBatches. The checks are not timed.
StartUp startUp(Lesson& lesson, ConvolutionShape shape, const fs::path& folder, bool check) {
  const Target& target = lesson.target();
  std::vector<Layer> layers;
  for (shape.x[0] = 1; shape.x[0] <= kBatches; ++shape.x[0]) {
    layers.push_back(layerOf(lesson, formatted("batch %ld", shape.x[0]), shape));
  }
  PlanPolicy policy;  // with no GPU a compiled plan does not serialize, so others stand in
  if (lesson.gpu().present()) policy.preferredNotes = {CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION};

  StartUp result;
  std::vector<Plan> plans;
  const Stopwatch watch;
  PlanCache cache(target, kBatches, folder, warn);
  for (const Layer& layer : layers) {
    const auto [plan, source] = planOf(cache, target, requestFor(layer, policy));
    plans.push_back(plan);
    result.compiled += int(plan.config.has(CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION));
    result.fromDisk += int(source == "disk");
    result.allMs = watch.milliseconds();
    if (++result.plans == 1) result.firstMs = result.allMs;
  }
  for (size_t i = 0; check && i < plans.size(); ++i)
    runAndCheck(lesson, target, layers[i], plans[i]);
  return result;
}

// With an empty folder, then with a new cache, and then as a new process.
void measureRestart(Lesson& lesson, const ConvolutionShape& shape) {
  const TemporaryFolder folder;
  const StartUp cold = startUp(lesson, shape, folder.path(), /*check=*/false);
  const auto saved = std::distance(fs::directory_iterator(folder.path()), {});
  const StartUp warm = startUp(lesson, shape, folder.path(), /*check=*/true);
  const StartUp next = StartUp::of(runAgain({"--start-from", folder.path()}, "start-up:"));
  printStartUps(cold, warm, next, lesson.gpu().present());
  lesson.require(next.fromDisk == saved, "a new process loads every plan that was saved");
}

// All that the new process does.
void startFrom(Lesson& lesson, const ConvolutionShape& shape, const fs::path& folder) {
  const bool check = lesson.gpu().present();  // it has no replay to stand in for a GPU
  std::printf("start-up: %s\n", startUp(lesson, shape, folder, check).text().c_str());
}

struct Options {
  ConvolutionShape shape;
  std::string startFrom;
};

void walk(Lesson& lesson, const Options& options) {
  takeGpuAlone();  // start-up is timed
  if (!options.startFrom.empty()) return startFrom(lesson, options.shape, options.startFrom);

  const Layer layer = layerOf(lesson, "through JSON", options.shape);
  roundTrip(lesson, layer);
  requests(lesson, options.shape);
  checkKeyIsComplete(lesson, requestFor(layer));
  measureRestart(lesson, options.shape);
  twoThreads(lesson, options.shape);
}

Options readFlags(Flags& flags) {
  const ConvolutionShape shape =
      convolutionFlags(flags, {.x = {2, 64, 14, 14}, .w = {64, 64, 3, 3}, .prePad = {1, 1}});
  ConvolutionShape all = shape;  // the batches of 1 to 8 are in memory together
  all.x[0] = kBatches * (kBatches + 1) / 2;
  requireFits("--x: the eight batches", all.x);
  requireValid(all);
  return {shape, flags.text("start-from", "", "only get the eight plans, through this folder")};
}

}  // namespace

int main(int argc, char** argv) {
  // The compiler has a disk cache of its own, which would hide what a first build costs.
  setenv("CUDA_CACHE_DISABLE", "1", 1);
  return runLesson("21-plan-cache", argc, argv, readFlags, walk);
}
