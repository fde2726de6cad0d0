// Lesson 23: a block of a network as one CUDA graph.
//
// Builds on lessons 05 and 10. New here: stream capture, with a kernel of our own between cuDNN's
// and one workspace for all plans, and the calls with which cuDNN fills in a CUDA graph itself.

#include "../../common/cases/shape_flags.h"
#include "../../common/cudnn/convolution.h"
#include "../../common/cudnn/graph.h"
#include "../../common/cudnn/plan_policy.h"
#include "../../common/cudnn/pointwise.h"
#include "../../common/cudnn/pooling.h"
#include "../../common/cudnn/shared_workspace.h"
#include "../../common/problems/bias_step.h"
#include "../../common/problems/graph_against_steps.h"
#include "../../common/run/describe.h"
#include "../../common/run/tuned_plan.h"

using namespace course;

namespace {

// ---- CUDA graphs; common/cudnn/cuda_graph.h has these calls as a class ----

// What is launched is an instance of a graph. Both hold bare addresses, and own none of the memory.
using Graph = std::unique_ptr<CUgraph_st, Release<cudaGraphDestroy>>;
using Instance = std::unique_ptr<CUgraphExec_st, Release<cudaGraphExecDestroy>>;

Instance instantiate(const Graph& graph) {
  cudaGraphExec_t instance = nullptr;
  CHECK(cudaGraphInstantiate(&instance, graph.get(), 0));
  return Instance(instance);
}

// Records what the steps send to the stream, and runs none of it.
Instance capture(cudaStream_t stream, const std::vector<NamedStep>& steps) {
  launchAll(steps);  // a first execution may load code or allocate, which a capture may refuse

  // In the global mode, a cudaMalloc on any other thread would spoil the capture.
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  std::exception_ptr failure;
  try {
    launchAll(steps);
  } catch (...) {
    failure = std::current_exception();  // a stream left capturing would never run anything
  }
  cudaGraph_t captured = nullptr;
  const cudaError_t ended = cudaStreamEndCapture(stream, &captured);
  const Graph graph(captured);
  if (failure) std::rethrow_exception(failure);
  checkStatus(ended, "cudaStreamEndCapture");

  size_t nodes = 0;
  CHECK(cudaGraphGetNodes(graph.get(), nullptr, &nodes));
  std::printf("capture: %zu steps became %zu nodes\n", steps.size(), nodes);
  return instantiate(graph);
}

// With no capture: cuDNN writes the nodes of `first` into an empty graph, and later gives them the
// addresses of `second`, which has the same plan.
void launchNatively(cudnnHandle_t handle, cudaStream_t stream, const ReadyPlan& first,
                    const ReadyPlan& second) {
  cudnnBackendDescriptor_t plan = first.plan.descriptor.raw();
  cudaGraph_t empty = nullptr;
  CHECK(cudaGraphCreate(&empty, 0));
  const Graph graph(empty);
  CHECK(cudnnBackendPopulateCudaGraph(handle, plan, first.pack.raw(), graph.get()));
  const Instance instance = instantiate(graph);
  CHECK(cudaGraphLaunch(instance.get(), stream));

  // cuDNN edits the graph. The instance keeps the old addresses until it too is updated.
  CHECK(cudnnBackendUpdateCudaGraph(handle, plan, second.pack.raw(), graph.get()));
  cudaGraphExecUpdateResultInfo result{};
  CHECK(cudaGraphExecUpdate(instance.get(), graph.get(), &result));  // for later launches only
  CHECK(cudaGraphLaunch(instance.get(), stream));
  CHECK(cudaStreamSynchronize(stream));
}

// ---- The block: convolution, our own bias kernel, ReLU, max pooling ----

struct Options {
  ConvolutionShape shape;
  int64_t replays;
  bool tune;
};

enum Uid : int64_t { kX = 'x', kW = 'w', kY = 'y' };  // in each of the three operation graphs

Descriptor convolutionGraphOf(const Target& target, const CnnBlock& block) {
  const Descriptor x = describe(kX, block.x), w = describe(kW, block.w);
  const Descriptor y = describe(kY, block.sum);
  return operationGraph(target, {convolutionForward(convolutionMath(block.shape), x, w, y)});
}

bool native(const EngineConfig& config) {
  return config.has(CUDNN_BEHAVIOR_NOTE_SUPPORTS_CUDA_GRAPH_NATIVE_API);
}

Plan tunedPooling(const Target& target, const CnnBlock& block, const Descriptor& graph) {
  const TuningLimits limits = {.candidates = 128, .milliseconds = 4000};  // knobs are many
  const std::vector<BoundTensor> inputs = {{kX, block.active}}, outputs = {{kY, block.y}};
  return tunedPlan(block.lesson, target, graph, inputs, outputs, {}, anyEngine, limits).plan();
}

// A ReadyPlan has its workspace and variant pack, so executing it allocates nothing.
Launch stepOf(Lesson& lesson, const Target& target, const ReadyPlan& ready) {
  if (cudnnHandle_t handle = target.handle()) return [ready, handle] { ready.execute(handle); };
  return [ready, &lesson] { lesson.replay(ready.plan.descriptor.raw(), ready.pack.raw()); };
}

// The addresses are fixed, so a new input is copied to where the old one was.
void feed(const CnnBlock& block, const DeviceTensor& input) {
  if (!block.lesson.gpu().present()) return block.x.write(input.read());
  CHECK(cudaMemcpyAsync(block.x.data(), input.data(), size_t(input.bytes()),
                        cudaMemcpyDeviceToDevice, block.lesson.gpu().stream()));
}

void capturedBlock(Lesson& lesson, const Target& target, const CnnBlock& block,
                   SharedWorkspace& workspace, const Options& options) {
  // 1. Tensors. The block has its own; input i starts i elements into one buffer on the device.
  const Dims length = {elementCount(block.shape.x) + options.replays};
  const DeviceTensor inputs =
      lesson.input("inputs", CnnBlock::kType, packed(length), uniform(length, kInputSeed));
  const auto input = [&](int64_t i) { return inputs.view("input", block.x.layout(), i); };

  // 2. Operations, each in an operation graph of its own.
  const Descriptor convolutionGraph = convolutionGraphOf(target, block);
  const Descriptor reluGraph =
      operationGraph(target, {pointwise(CUDNN_POINTWISE_RELU_FWD, describe(kX, block.biased),
                                        describe(kY, block.active))});
  const Descriptor poolGraph =
      operationGraph(target, {poolingForward(poolingMath(block.pooling), describe(kX, block.active),
                                             describe(kY, block.y))});

  // 3. Heuristics. Whatever compiles, measures or allocates must happen before the capture.
  // The convolution must be deterministic, since replays are compared with ==.
  const Plan convolution = firstPlan(target, convolutionGraph, {.deterministic = true});
  const Plan relu = firstPlan(target, reluGraph);
  const Plan pool =
      options.tune ? tunedPooling(target, block, poolGraph) : firstPlan(target, poolGraph);

  // 4. One workspace. Plans on one stream never overlap, so they need the largest and not the sum.
  for (const Plan& plan : {convolution, relu, pool}) workspace.reserve(plan);
  std::printf("workspace: the plans need %ld, %ld and %ld bytes, and share %ld\n",
              convolution.workspaceBytes, relu.workspaceBytes, pool.workspaceBytes,
              workspace.bytes());

  // 5. Variant packs, and then one capture in place of an execute for each step.
  const auto step = [&](const Plan& plan, const std::vector<Binding>& bindings) {
    return stepOf(lesson, target, workspace.bind(plan, bindings));
  };
  const std::vector<NamedStep> steps = {
      {"convolution",
       step(convolution, {{kX, block.x.data()}, {kW, block.w.data()}, {kY, block.sum.data()}})},
      {"bias", biasStep(block)},
      {"ReLU", step(relu, {{kX, block.biased.data()}, {kY, block.active.data()}})},
      {"max pool", step(pool, {{kX, block.active.data()}, {kY, block.y.data()}})}};
  Instance instance;
  Launch replay = [&] { launchAll(steps); };
  if (lesson.gpu().present()) {
    instance = capture(lesson.gpu().stream(), steps);
    replay = [&] { CHECK(cudaGraphLaunch(instance.get(), lesson.gpu().stream())); };
  } else {
    std::puts("capture: needs a GPU, so the steps run one by one, on the first and last input");
  }

  const NumericalNotes& notes = convolution.config.numericalNotes;
  for (const int64_t i : std::set<int64_t>{0, options.replays - 1}) {
    feed(block, input(i));
    block.run(replay);

    // 6. Check the first and the last replay against float64.
    const auto results = block.checkResults(formatted("replay %ld", i + 1), input(i), notes);

    // 7. Dump for PyTorch.
    block.dump(results);
  }
  if (instance) {
    const auto feedInput = [&](int64_t i) { feed(block, input(i)); };
    checkReplaysEqualSteps(block, steps, replay, options.replays, feedInput);
    printLaunchTimes(lesson, steps, replay);
  }

  block.x.write(signs(block.shape.x, 2));
  block.w.write(signs(block.shape.w, 3));
  block.run(replay);
  block.checkExactly("replay", block.x, block.sum, notes);
}

// The convolution alone, still on ±1, by an engine that can fill in a CUDA graph itself.
void nativeGraph(Lesson& lesson, const Target& target, const CnnBlock& block,
                 SharedWorkspace& workspace) {
  const Descriptor graph = convolutionGraphOf(target, block);
  if (allConfigs(target, graph, native).empty()) {
    std::puts("native: skipped, since no engine with the note takes this convolution here");
    return;
  }
  const Plan plan = firstPlan(target, graph, native);
  std::printf("native: engine %ld has the note\n", plan.config.engineIndex);
  const DeviceTensor otherX =
      lesson.input("other x", CnnBlock::kType, block.x.layout(), signs(block.shape.x, 4));
  const DeviceTensor otherSum = block.empty("other sum", block.shape.y());
  const auto bind = [&](const DeviceTensor& x, const DeviceTensor& sum) {
    sum.fillWithNan();
    return workspace.bind(plan, {{kX, x.data()}, {kW, block.w.data()}, {kY, sum.data()}});
  };
  const ReadyPlan first = bind(block.x, block.sum), second = bind(otherX, otherSum);
  if (target.handle()) {
    launchNatively(target.handle(), lesson.gpu().stream(), first, second);
  } else {
    for (const ReadyPlan& ready : {first, second}) stepOf(lesson, target, ready)();
  }
  block.checkExactly("populated", block.x, block.sum, plan.config.numericalNotes);
  block.checkExactly("updated", otherX, otherSum, plan.config.numericalNotes);
}

void walk(Lesson& lesson, const Options& options) {
  const Target target(lesson.gpu().stream(), lesson.gpu().profileJson());
  const CnnBlock block = {lesson, options.shape};
  SharedWorkspace workspace([&](int64_t bytes) {
    const std::shared_ptr<Buffer> guarded = lesson.buffer("workspace", bytes);
    return std::shared_ptr<void>(guarded, guarded->data());
  });
  printNvtxNote();
  capturedBlock(lesson, target, block, workspace, options);
  nativeGraph(lesson, target, block, workspace);
}

Options readFlags(Flags& flags) {
  const ConvolutionShape shape =
      convolutionFlags(flags, {.x = {8, 64, 56, 56}, .w = {64, 64, 3, 3}, .prePad = {1, 1}});
  if (shape.y()[2] < 2 || shape.y()[3] < 2) {
    throw Invalid("--x and --w: the 2×2 pooling needs an output of at least 2×2");
  }
  return {shape, flags.integer("replays", 100, 1, 10'000, "launches of the graph, all compared"),
          flags.toggle("tune", "autotune the pooling plan")};
}

}  // namespace

int main(int argc, char** argv) { return runLesson("23-cuda-graphs", argc, argv, readFlags, walk); }
