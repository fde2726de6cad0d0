// Lesson 21: a plan cache, in memory and on disk.
//
// Builds on lessons 05 and 20. New here: a plan as JSON, and a key that holds all that went into
// the plan. The list in memory and the files on disk are the job of common/cudnn/plan_cache.h.

#include <future>

#include "../../common/cases/shape_flags.h"
#include "../../common/cudnn/convolution.h"
#include "../../common/cudnn/graph.h"
#include "../../common/cudnn/plan_cache.h"
#include "../../common/cudnn/pointwise.h"
#include "../../common/problems/restart.h"
#include "../../common/support/second_process.h"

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

using Layer = BiasedConvolution;

Descriptor tensorOf(const PlanRequest::Operand& operand) {
  return tensor(operand.uid, operand.type, operand.layout, operand.alignment);
}

Descriptor graphOf(const Target& target, const PlanRequest& request) {
  const Descriptor x = tensorOf(request.x), w = tensorOf(request.w);
  const Descriptor sum = virtualTensor('s', CUDNN_DATA_FLOAT, request.y.layout);
  const Descriptor biased = virtualTensor('t', CUDNN_DATA_FLOAT, request.y.layout);
  return operationGraph(target, {convolutionForward(convolutionMath(request.shape), x, w, sum),
                                 pointwise(CUDNN_POINTWISE_ADD, sum, tensorOf(request.b), biased),
                                 pointwise(CUDNN_POINTWISE_RELU_FWD, biased, tensorOf(request.y))});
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

void roundTrip(Lesson& lesson, const Target& target, const Layer& layer) {
  // 1. Tensors. A request describes them, and holds nothing of their memory.
  const PlanRequest request = requestFor(layer);

  // 2. Operations and the graph.
  const Descriptor graph = graphOf(target, request);

  // 3. Heuristics, and a build that may compile or tune: this is what a cache saves.
  Plan plan = planUnder(target, graph, request.policy);

  // 4. The plan that runs is made from text alone, as another process would make it.
  if (const std::optional<std::string> json = jsonOf(target, plan)) {
    plan = by_hand::loadPlan(target, *json);
    std::printf("JSON: engine %ld's plan is %zu bytes\n", plan.config.engineIndex, json->size());
  }

  // 5. Variant pack and execute. The text kept the UIDs; addresses are no part of a plan.
  const BoundPlan bound(
      lesson, target, plan,
      {{request.x.uid, layer.x}, {request.w.uid, layer.w}, {request.b.uid, layer.b}},
      {{request.y.uid, layer.y}});
  bound.run();

  // 6. Check, with lesson 05's bound. The text kept the engine, and so its notes.
  const Array x = layer.x.read(), w = layer.w.read(), b = layer.b.read();
  const DotProducts sums = convolutionReference(layer.shape, x, w);
  const Expected expected = relu(plus(withinBound(sums, layer.y.type(), bound.notes()), b));
  const Checked checked = lesson.check(layer.name, layer.y, expected);

  // 7. Dump for PyTorch.
  lesson.dump("convolution_bias_relu", attributesOf(layer.shape), {{"x", x}, {"w", w}, {"bias", b}},
              {{"y", checked}});
}

// ---- The same layer, through a cache ----

// Whatever graphOf or planUnder reads must be here. Nothing checks that a plan fits the memory it
// is run on, so what is missing is a wrong answer later, with no error.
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

// On a hit, not even the graph is made.
CachedPlan planOf(PlanCache& cache, const Target& target, const PlanRequest& request) {
  const auto build = [&] { return planUnder(target, graphOf(target, request), request.policy); };
  return cache.get(keyFor(request), build);
}

void warn(const std::string& message) { std::printf("warning: %s\n", oneLine(message).c_str()); }

// Each source of a plan in turn. A second cache on the same folder knows what a new process would.
void requests(Lesson& lesson, const Target& target, const ConvolutionShape& shape) {
  const TemporaryFolder folder;
  Table table("Where each plan came from", {"request", "source", "engine"});
  const auto request = [&](PlanCache& cache, const Layer& layer) {
    const auto [plan, source] = planOf(cache, target, requestFor(layer));
    layer.runAndCheck(lesson, target, plan);
    table.add({layer.name, std::string(source), std::to_string(plan.config.engineIndex)});
  };
  PlanCache cache(target, 1, folder.path(), warn);  // room for one plan
  request(cache, {lesson, "NHWC", shape});
  request(cache, {lesson, "NHWC again", shape});
  request(cache, {lesson, "NCHW", shape, packed});
  request(cache, {lesson, "NHWC after its eviction, on ±1", shape, nhwc, true});
  for (const auto& file : fs::directory_iterator(folder.path())) fs::resize_file(file, 100);
  request(cache, {lesson, "NCHW with its file cut short", shape, packed});

  // A build machine needs no GPU: a profile has no handle, and gives the same key as its card.
  const Target described(nullptr, profileOf(target));
  PlanCache ofBuildMachine(described, 1, folder.path() / "shipped", warn);
  PlanCache ofServer(target, 1, folder.path() / "shipped", warn);
  const Layer shipped(lesson, "NHWC planned from a profile", shape);
  planOf(ofBuildMachine, described, requestFor(shipped));
  request(ofServer, shipped);
  table.print();
}

// Both find the folder empty, and both may build and write: either file is right.
void twoThreads(Lesson& lesson, const ConvolutionShape& shape) {
  const TemporaryFolder folder;
  std::mutex harness;  // which, unlike the rest, is not made for threads
  const auto serve = [&](const Layer& layer) {
    const Target own(lesson.gpu().stream(), lesson.gpu().profileJson());
    PlanCache cache(own, 1, folder.path(), warn);
    const Plan plan = planOf(cache, own, requestFor(layer)).plan;
    const std::lock_guard lock(harness);
    layer.runAndCheck(lesson, own, plan);
  };
  const Layer first(lesson, "thread 1", shape), second(lesson, "thread 2", shape);
  std::future<void> other = std::async(std::launch::async, serve, second);
  serve(first);
  other.get();
}

struct Options {
  ConvolutionShape shape;
  std::string startFrom;
};

void walk(Lesson& lesson, const Options& options) {
  takeGpuAlone();  // start-up is timed
  const Target target(lesson.gpu().stream(), lesson.gpu().profileJson());
  const Restart restart = {lesson, target, options.shape, planOf, warn};
  if (!options.startFrom.empty()) return restart.startFrom(options.startFrom);

  const Layer layer(lesson, "through JSON", options.shape);
  roundTrip(lesson, target, layer);
  requests(lesson, target, options.shape);
  checkKeyIsComplete(lesson, requestFor(layer), keyFor);
  restart.measure();
  twoThreads(lesson, options.shape);
}

Options readFlags(Flags& flags) {
  const ConvolutionShape shape =
      convolutionFlags(flags, {.x = {2, 64, 14, 14}, .w = {64, 64, 3, 3}, .prePad = {1, 1}});
  ConvolutionShape all = shape;  // the batches of 1 to 8 are in memory together
  all.x[0] = Restart::kBatches * (Restart::kBatches + 1) / 2;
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
