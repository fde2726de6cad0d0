// Lesson 23: a block of a network as one CUDA graph.
//
// Builds on lessons 05 and 10. New here: a kernel of our own as a Step, a Network that plans a list
// of steps over one workspace, stream capture, and the calls with which cuDNN fills in a CUDA graph
// itself.

#include "../../common/cases/shape_flags.h"
#include "../../common/cudnn/convolution.h"
#include "../../common/cudnn/network.h"
#include "../../common/cudnn/pointwise.h"
#include "../../common/cudnn/pooling.h"
#include "../../common/reference/convolution.h"
#include "../../common/reference/pooling.h"
#include "../../common/run/dump_attributes.h"
#include "../../common/run/steps.h"
#include "bias_kernel.h"
#include "launch_times.h"
#include "nvtx_range.h"

using namespace course;

namespace {

// ---- CUDA graphs; the library has these calls in core/capture.h and cuda_graph.h ----

namespace by_hand {

// What is launched is an instance of a graph. Both hold bare addresses, and own none of the memory.
using OwnedGraph = std::unique_ptr<CUgraph_st, Release<cudaGraphDestroy>>;
using GraphInstance = std::unique_ptr<CUgraphExec_st, Release<cudaGraphExecDestroy>>;

// Records what `enqueue` sends to the stream, and runs none of it. Call `enqueue` once before: a
// first execution may load code or allocate, which a capture may refuse.
OwnedGraph captureGraph(cudaStream_t stream, const Launch& enqueue) {
  // In the global mode, a cudaMalloc on any other thread would spoil the capture.
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  std::exception_ptr failure;
  try {
    enqueue();
  } catch (...) {
    failure = std::current_exception();  // a stream left capturing would never run anything
  }
  cudaGraph_t captured = nullptr;
  const cudaError_t ended = cudaStreamEndCapture(stream, &captured);
  OwnedGraph graph(captured);
  if (failure) {
    static_cast<void>(cudaGetLastError());  // the failure is the cause; drop its consequence
    std::rethrow_exception(failure);
  }
  checkStatus(ended, "cudaStreamEndCapture");
  return graph;
}

GraphInstance instantiate(const OwnedGraph& graph) {
  cudaGraphExec_t instance = nullptr;
  CHECK(cudaGraphInstantiate(&instance, graph.get(), 0));
  return GraphInstance(instance);
}

}  // namespace by_hand

// A profiler shows each step by its name.
void launchAll(const Steps& steps) {
  for (const Step& step : steps) {
    const NvtxRange range(step.name().c_str());
    step.launch();
  }
}

// The steps run once, and are then recorded.
GraphInstance capture(cudaStream_t stream, const Steps& steps) {
  launchAll(steps);
  const OwnedGraph graph = by_hand::captureGraph(stream, [&] { launchAll(steps); });
  size_t nodes = 0;
  CHECK(cudaGraphGetNodes(graph.get(), nullptr, &nodes));
  std::printf("capture: %zu steps became %zu nodes\n", steps.size(), nodes);
  return by_hand::instantiate(graph);
}

// With no capture: cuDNN writes the nodes of `first` into an empty graph, and later gives them the
// addresses of `second`, which has the same plan.
void launchNatively(const Target& target, const ReadyPlan& first, const ReadyPlan& second) {
  cudnnHandle_t handle = target.handle();
  cudaStream_t stream = target.stream();
  cudnnBackendDescriptor_t plan = first.plan.descriptor.raw();
  cudaGraph_t empty = nullptr;
  CHECK(cudaGraphCreate(&empty, 0));
  const OwnedGraph graph(empty);
  CHECK(cudnnBackendPopulateCudaGraph(handle, plan, first.pack.raw(), graph.get()));
  const GraphInstance instance = by_hand::instantiate(graph);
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

constexpr cudnnDataType_t kType = CUDNN_DATA_HALF;

// x → sum → biased → active → y, all in NHWC.
struct Block {
  ConvolutionShape shape;
  PoolingShape pooling;
  DeviceTensor w, b, x, sum, biased, active, y;
};

// Three operation graphs, and a kernel. The kernel's tensors only say what it reads and writes.
Steps stepsOf(const Block& block) {
  Step convolution("convolution");
  const Descriptor x = convolution.reads('x', block.x), w = convolution.reads('w', block.w);
  const Descriptor sum = convolution.writes('y', block.sum);
  convolution.add(convolutionForward(convolutionMath(block.shape), x, w, sum));

  const Kernel kernel = biasKernel(block.sum, block.b, block.biased);
  const Step bias("bias", kernel, {block.sum, block.b}, {block.biased});

  Step activation("ReLU");
  activation.add(pointwise(CUDNN_POINTWISE_RELU_FWD, activation.reads('x', block.biased),
                           activation.writes('y', block.active)));

  Step pool("max pool");
  pool.add(poolingForward(poolingMath(block.pooling), pool.reads('x', block.active),
                          pool.writes('y', block.y)));
  return {convolution, bias, activation, pool};
}

// The addresses are fixed, so a new input is copied to where the old one was.
void feed(const Target& target, const Block& block, const DeviceTensor& input) {
  if (!target.isGpu()) return block.x.write(input.read());
  CHECK(cudaMemcpyAsync(block.x.data(), input.data(), size_t(input.bytes()),
                        cudaMemcpyDeviceToDevice, target.stream()));
}

// Input i starts i elements into one long tensor.
DeviceTensor inputAt(const Block& block, const DeviceTensor& inputs, int64_t i) {
  return inputs.view("input", block.x.layout(), i);
}

// From NaN, so that no step's earlier answer is taken for a new one.
void runBlock(const Block& block, const Launch& launch) {
  for (const DeviceTensor& each : {block.sum, block.biased, block.active, block.y})
    each.fillWithNan();
  launch();
}

void checkReplaysEqualSteps(Lesson& lesson, const Block& block, const DeviceTensor& inputs,
                            int64_t count, const Launch& replay, const Launch& stepByStep) {
  int64_t agreed = 0;
  for (int64_t i = 0; i < count; ++i) {
    feed(lesson.target(), block, inputAt(block, inputs, i));
    runBlock(block, replay);
    const Array replayed = block.y.read();
    runBlock(block, stepByStep);
    agreed += replayed.values == block.y.read().values;
  }
  lesson.require(agreed == count,
                 formatted("all %ld replays equal the steps run one by one", count));
}

// The convolution's step alone, when its inputs hold ±1.
void checkExactly(Lesson& lesson, const std::string& label, const ConvolutionShape& shape,
                  const Step& convolution) {
  const Array x = convolution.tensor('x').read(), w = convolution.tensor('w').read();
  const Expected expected = exactly(convolutionReference(shape, x, w), kType, convolution.notes());
  const Checked checked = lesson.check(label + " on ±1", convolution.tensor('y'), expected);
  lesson.dump("convolution", attributesOf(shape), {{"x", x}, {"w", w}}, {{"y", checked}});
}

// A Network makes that same capture by itself, so later lessons only call launch().
void networksGraph(Lesson& lesson, const Block& block, Network& network) {
  if (lesson.gpu().present()) network.launch();  // the first runs the steps, and captures them
  block.x.write(signs(block.shape.x, 2));
  block.w.write(signs(block.shape.w, 3));
  runBlock(block, [&] { network.launch(); });  // every later one is a launch of the CUDA graph
  checkExactly(lesson, "replay", block.shape, network.steps().front());
}

bool native(const EngineConfig& config) {
  return config.has(CUDNN_BEHAVIOR_NOTE_SUPPORTS_CUDA_GRAPH_NATIVE_API);
}

// The convolution alone, still on ±1, by an engine that can fill in a CUDA graph itself.
void nativeGraph(Lesson& lesson, const Block& block, Step first) {
  const Target& target = lesson.target();
  const Descriptor graph = first.graph(target);
  if (allConfigs(target, graph, native).empty()) {
    std::puts("native: skipped, since no engine with the note takes this convolution here");
    return;
  }
  first.bind(target, firstPlan(target, graph, native));
  std::printf("native: engine %ld has the note\n", first.engine());

  // The same plan and workspace, with a variant pack of other addresses.
  Step second = first;
  second.rebind('x', lesson.input("other x", kType, block.x.layout(), signs(block.shape.x, 4)));
  second.rebind('y', lesson.output("other sum", kType, block.sum.layout()));
  if (target.isGpu()) {
    block.sum.fillWithNan();
    launchNatively(target, first.ready(), second.ready());
  } else {
    run(lesson, {first, second});
  }
  checkExactly(lesson, "populated", block.shape, first);
  checkExactly(lesson, "updated", block.shape, second);
}

void walk(Lesson& lesson, const Options& options) {
  const auto& [shape, replays, tune] = options;
  const Target& target = lesson.target();

  // 1. Tensors: the block's, and on the device the inputs that it will be fed.
  const PoolingShape pooling = {.x = shape.y(), .window = {2, 2}};
  const Block block = {.shape = shape,
                       .pooling = pooling,
                       .w = lesson.input("w", kType, nhwc(shape.w), uniform(shape.w, kWeightSeed)),
                       .b = lesson.input("b", kType, nhwc(shape.bias()), uniform(shape.bias(), 1)),
                       .x = lesson.output("x", kType, nhwc(shape.x)),
                       .sum = lesson.output("sum", kType, nhwc(shape.y())),
                       .biased = lesson.output("biased", kType, nhwc(shape.y())),
                       .active = lesson.output("active", kType, nhwc(shape.y())),
                       .y = lesson.output("y", kType, nhwc(pooling.y()))};
  std::puts(NvtxRange::kAvailable ? "NVTX: each step is a range"
                                  : "NVTX: no ranges, since this nvcc has no nvtx3/nvToolsExt.h");
  const Dims length = {elementCount(shape.x) + replays};
  const DeviceTensor inputs =
      lesson.input("inputs", kType, packed(length), uniform(length, kInputSeed));

  // 2. Operations, each in a step of its own.
  const Steps described = stepsOf(block);

  // 3. Heuristics. Whatever compiles, measures or allocates must happen before the capture. The
  // convolution must be deterministic, since replays are compared with ==. Pooling has many knobs.
  const std::map<std::string, Planning> planningOf = {
      {"convolution", {.policy = {.deterministic = true}}},
      {"ReLU", {}},
      {"max pool", {.policy = {.candidates = 128}, .tune = tune, .milliseconds = 4000}}};
  const auto search = [&](const Step& step) {
    return choosePlan(target, step, planningOf.at(step.name())).winner;
  };

  // 4. Plans on one stream never overlap, so they need the largest workspace and not the sum. A
  // Network gets every plan, allocates that much once, and then makes the variant packs.
  Network network(target, described, {.search = search});
  const Steps& steps = network.steps();
  const Step& convolution = steps.named("convolution");
  std::printf("workspace: the plans need %ld, %ld and %ld bytes, and share %ld\n",
              convolution.plan().workspaceBytes, steps.named("ReLU").plan().workspaceBytes,
              steps.named("max pool").plan().workspaceBytes, network.workspaceBytes());

  // 5. One capture, and then one launch in place of an execute for each step.
  const Launch stepByStep = [&] { launchAll(steps); };
  Launch replay = stepByStep;
  GraphInstance instance;
  if (target.isGpu()) {
    instance = capture(target.stream(), steps);
    replay = [&] { CHECK(cudaGraphLaunch(instance.get(), target.stream())); };
  } else {
    std::puts("capture: needs a GPU, so the steps run one by one, on the first and last input");
  }

  for (const int64_t i : std::set<int64_t>{0, replays - 1}) {
    const DeviceTensor input = inputAt(block, inputs, i);
    feed(target, block, input);
    runBlock(block, replay);

    // 6. Check the first and the last replay: up to the ReLU against float64, and then the pooling,
    // which is exact, from what it read. docs/tolerances/cnn-block.md derives the bound.
    const Array x = input.read(), w = block.w.read(), b = block.b.read();
    const Array active = block.active.read();
    const Expected sums =
        storedAs(kType, withinBound(convolutionReference(shape, x, w), kType, convolution.notes()));
    Expected maxima = maxPoolReference(pooling, active);
    maxima.fromResults = true;
    const std::string label = formatted("replay %ld", i + 1);
    const Checked activated = lesson.check(label + ", ReLU", block.active, relu(plus(sums, b)));
    const Checked pooled = lesson.check(label + ", pooled", block.y, maxima);

    // 7. Dump for PyTorch.
    lesson.dump("convolution_bias_relu", attributesOf(shape), {{"x", x}, {"w", w}, {"bias", b}},
                {{"y", activated}});
    lesson.dump("max_pool", attributesOf(pooling), {{"x", active}}, {{"y", pooled}});
  }
  if (instance) {
    checkReplaysEqualSteps(lesson, block, inputs, replays, replay, stepByStep);
    printIterationTimes(target.stream(), stepByStep, replay);
    printStepTimes(lesson, steps);
  }
  networksGraph(lesson, block, network);
  nativeGraph(lesson, block, described.front());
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
