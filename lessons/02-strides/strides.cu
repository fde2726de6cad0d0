// Lesson 02: layout is nothing but strides.
//
// Builds on lesson 01. New here: two small classes, Descriptor and Step, that shrink the walk to a
// page, and with them one convolution in NCHW, in NHWC and on views into larger buffers.
//
// Later lessons take both classes, and the functions between them, from common/cudnn/, where they
// have more options.

#include <map>
#include <numeric>

#include "../../common/cases/shape_flags.h"
#include "../../common/reference/convolution.h"
#include "../../common/run/dump_attributes.h"
#include "../../common/run/lesson.h"
#include "../../common/support/table.h"

using namespace course;

namespace {

// ---- The wrapper ----

// In lesson 01 the type tag and the count only repeated what the compiler knew. There is no tag
// for int on purpose: cuDNN would read eight bytes from its four.
constexpr auto tagOf(char) { return CUDNN_TYPE_CHAR; }
constexpr auto tagOf(int64_t) { return CUDNN_TYPE_INT64; }
constexpr auto tagOf(float) { return CUDNN_TYPE_FLOAT; }
constexpr auto tagOf(void*) { return CUDNN_TYPE_VOID_PTR; }
constexpr auto tagOf(cudnnHandle_t) { return CUDNN_TYPE_HANDLE; }
constexpr auto tagOf(cudnnDataType_t) { return CUDNN_TYPE_DATA_TYPE; }
constexpr auto tagOf(cudnnConvolutionMode_t) { return CUDNN_TYPE_CONVOLUTION_MODE; }
constexpr auto tagOf(cudnnBackendHeurMode_t) { return CUDNN_TYPE_HEUR_MODE; }
constexpr auto tagOf(cudnnBackendNumericalNote_t) { return CUDNN_TYPE_NUMERICAL_NOTE; }

// set, get and finalize are one backend call each. Copies share the descriptor.
class Descriptor {
 public:
  using Name = cudnnBackendAttributeName_t;

  explicit Descriptor(cudnnBackendDescriptorType_t type) {
    cudnnBackendDescriptor_t created = nullptr;
    CHECK(cudnnBackendCreateDescriptor(type, &created));
    state_->owned.reset(created);
  }

  cudnnBackendDescriptor_t raw() const { return state_->owned.get(); }

  template <class T>
  void set(Name name, const std::vector<T>& values) {
    CHECK(cudnnBackendSetAttribute(raw(), name, tagOf(T{}), values.size(), values.data()));
  }

  template <class T>
  void set(Name name, T value) {
    set(name, std::vector<T>{value});
  }

  // Holding on to the others lets a function return an operation and forget its parts.
  void set(Name name, const std::vector<Descriptor>& others) {
    std::vector<cudnnBackendDescriptor_t> values;
    for (const Descriptor& other : others) {
      values.push_back(other.raw());
      state_->referenced.push_back(other.state_);
    }
    CHECK(cudnnBackendSetAttribute(raw(), name, CUDNN_TYPE_BACKEND_DESCRIPTOR, values.size(),
                                   values.data()));
  }

  void finalize() { CHECK(cudnnBackendFinalize(raw())); }

  size_t count(Name name, cudnnBackendAttributeType_t type) const {
    return fill(name, type, 0, nullptr);
  }

  template <class T>
  std::vector<T> get(Name name, size_t room) const {
    std::vector<T> values(room);
    values.resize(fill(name, tagOf(T{}), room, values.data()));
    return values;
  }

  std::vector<Descriptor> get(Name name, cudnnBackendDescriptorType_t type, size_t room) const {
    std::vector<Descriptor> results;
    std::vector<cudnnBackendDescriptor_t> slots(room);
    for (auto& slot : slots) slot = results.emplace_back(type).raw();
    const size_t filled = fill(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, room, slots.data());
    return {results.begin(), results.begin() + filled};
  }

 private:
  size_t fill(Name name, cudnnBackendAttributeType_t type, size_t room, void* values) const {
    int64_t filled = 0;
    CHECK(cudnnBackendGetAttribute(raw(), name, type, room, &filled, values));
    return filled;
  }

  struct State {
    std::vector<std::shared_ptr<State>> referenced;  // declared first, so destroyed last
    std::unique_ptr<void, Release<cudnnBackendDestroyDescriptor>> owned;
  };
  std::shared_ptr<State> state_ = std::make_shared<State>();
};

// ---- Lesson 01's functions, once more ----

struct Target {
  explicit Target(Lesson& owner) : lesson(owner) {
    const Gpu& gpu = lesson.gpu();
    if (gpu.present()) {
      cudnnHandle_t created = nullptr;
      CHECK(cudnnCreate(&created));
      handle.reset(created);
      CHECK(cudnnSetStream(created, gpu.stream()));
    } else {
      const std::vector<char> json(gpu.profileJson().begin(), gpu.profileJson().end());
      profile.emplace(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR);
      profile->set(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, json);
      profile->finalize();
    }
  }
  Lesson& lesson;  // for memory and, without a GPU, for the replay
  std::unique_ptr<cudnnContext, Release<cudnnDestroy>> handle;
  std::optional<Descriptor> profile;
};

// 1. There is no layout attribute. Dimensions are always N, C, H, W; the strides say the rest.
Descriptor tensor(int64_t uid, cudnnDataType_t type, const Layout& layout, int64_t alignment) {
  Descriptor result(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  result.set(CUDNN_ATTR_TENSOR_UNIQUE_ID, uid);
  result.set(CUDNN_ATTR_TENSOR_DATA_TYPE, type);
  result.set(CUDNN_ATTR_TENSOR_DIMENSIONS, layout.dims);
  result.set(CUDNN_ATTR_TENSOR_STRIDES, layout.strides);
  result.set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, alignment);
  result.finalize();
  return result;
}

// 2. The mathematics, the operation and the graph.
Descriptor convolutionMath(const ConvolutionShape& shape) {
  Descriptor math(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
  math.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_DATA_FLOAT);
  math.set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, CUDNN_CROSS_CORRELATION);
  math.set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, int64_t(shape.spatialRank()));
  math.set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, shape.prePad);
  math.set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, shape.postPad);
  math.set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, shape.stride);
  math.set(CUDNN_ATTR_CONVOLUTION_DILATIONS, shape.dilation);
  math.finalize();
  return math;
}

Descriptor convolutionForward(const Descriptor& math, const Descriptor& x, const Descriptor& w,
                              const Descriptor& y) {
  Descriptor operation(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC, math);
  operation.set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, x);
  operation.set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W, w);
  operation.set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y, y);
  operation.set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA, 1.0F);
  operation.set(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA, 0.0F);
  operation.finalize();
  return operation;
}

Descriptor operationGraph(const Target& target, const std::vector<Descriptor>& operations) {
  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations);
  if (target.handle) graph.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, target.handle.get());
  graph.finalize();
  return graph;
}

// 3. Heuristics.
std::vector<Descriptor> rankedConfigs(const Target& target, const Descriptor& graph,
                                      cudnnBackendHeurMode_t mode) {
  Descriptor heuristics(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristics.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph);
  heuristics.set(CUDNN_ATTR_ENGINEHEUR_MODE, mode);
  if (target.profile) heuristics.set(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP, *target.profile);
  heuristics.finalize();
  const auto results = CUDNN_ATTR_ENGINEHEUR_RESULTS;
  return heuristics.get(results, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                        heuristics.count(results, CUDNN_TYPE_BACKEND_DESCRIPTOR));
}

// 4. Plan and workspace.
struct Plan {
  Descriptor descriptor;
  int64_t workspaceBytes;
  int64_t engineIndex;
  NumericalNotes notes;
};

Plan firstPlan(const Target& target, const Descriptor& graph) {
  for (const auto mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    for (const Descriptor& config : rankedConfigs(target, graph, mode)) {
      Descriptor plan(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
      plan.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, config);
      if (target.handle) plan.set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, target.handle.get());
      if (target.profile) plan.set(CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP, *target.profile);
      if (cudnnBackendFinalize(plan.raw()) != CUDNN_STATUS_SUCCESS) continue;
      const Descriptor engine =
          config.get(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
      return {plan, plan.get<int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, 1).at(0),
              engine.get<int64_t>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, 1).at(0),
              engine.get<cudnnBackendNumericalNote_t>(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                                      CUDNN_NUMERICAL_NOTE_TYPE_COUNT)};
    }
  }
  throw NoEngine(shortened(lastCudnnError(), 200));
}

// 5. The variant pack.
Descriptor variantPack(const std::map<int64_t, DeviceTensor>& memoryByUid, void* workspace) {
  std::vector<int64_t> uids;
  std::vector<void*> addresses;
  for (const auto& [uid, memory] : memoryByUid) {
    uids.push_back(uid);
    addresses.push_back(memory.data());
  }
  Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  pack.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, uids);
  pack.set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, addresses);
  pack.set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, workspace);
  pack.finalize();
  return pack;
}

// ---- The step ----

// One graph, with all that it takes to launch it. Lesson 01 named each UID twice, for its
// descriptor and for its address. A step remembers the memory behind each, so once is enough.
class Step {
 public:
  // To cuDNN, inputs and outputs are alike: only the operations tell them apart.
  Descriptor reads(int64_t uid, const DeviceTensor& memory, int64_t alignment = 16) {
    return describe(uid, memory, alignment);
  }
  Descriptor writes(int64_t uid, const DeviceTensor& memory, int64_t alignment = 16) {
    return describe(uid, memory, alignment);
  }

  void add(const Descriptor& operation) { operations_.push_back(operation); }
  Descriptor graph(const Target& target) const { return operationGraph(target, operations_); }

  // Gives a plan of that graph its workspace and its variant pack.
  void bind(const Target& target, const Plan& plan) {
    target_ = &target;
    plan_ = plan.descriptor;
    workspace_ = target.lesson.buffer("workspace", plan.workspaceBytes);
    pack_ = variantPack(memoryByUid_, workspace_->data());
  }

  // Other memory of the same type and layout. A plan stays, and gets a new variant pack.
  void rebind(int64_t uid, const DeviceTensor& memory) {
    memoryByUid_.at(uid) = memory;
    if (plan_) pack_ = variantPack(memoryByUid_, workspace_->data());
  }

  // Queues the kernels, and allocates nothing.
  void launch() const {
    if (!target_->handle) return target_->lesson.replay(plan_->raw(), pack_->raw());
    CHECK(cudnnBackendExecute(target_->handle.get(), plan_->raw(), pack_->raw()));
  }

 private:
  Descriptor describe(int64_t uid, const DeviceTensor& memory, int64_t alignment) {
    memoryByUid_.emplace(uid, memory);
    return tensor(uid, memory.type(), memory.layout(), alignment);
  }

  std::map<int64_t, DeviceTensor> memoryByUid_;
  std::vector<Descriptor> operations_;
  const Target* target_ = nullptr;  // bind() sets this and the rest
  std::optional<Descriptor> plan_;
  std::shared_ptr<Buffer> workspace_;
  std::optional<Descriptor> pack_;
};

// ---- The experiments ----

constexpr cudnnDataType_t kHalf = CUDNN_DATA_HALF;

struct Case {
  std::string name;
  DeviceTensor x;
};

// One plan, and the cases that run on it. Their inputs x differ in nothing but the address.
struct Experiment {
  ConvolutionShape shape;
  DeviceTensor w, y;
  std::vector<Case> cases;
  int64_t xAlignment = 16;
};

void run(const Target& target, Table& table, const Experiment& experiment) {
  Lesson& lesson = target.lesson;
  const DeviceTensor &w = experiment.w, &y = experiment.y;

  // 1. Tensors. Each descriptor takes its type and its strides from the memory.
  Step step;
  const Descriptor xTensor = step.reads('x', experiment.cases.front().x, experiment.xAlignment);
  const Descriptor wTensor = step.reads('w', w);
  const Descriptor yTensor = step.writes('y', y);

  // 2. The operation.
  step.add(convolutionForward(convolutionMath(experiment.shape), xTensor, wTensor, yTensor));

  // 3. The heuristics see the strides and the alignments. So does the plan, but it sees no address.
  const Plan plan = firstPlan(target, step.graph(target));

  // 4. The workspace, and a first variant pack.
  step.bind(target, plan);

  for (const auto& [name, x] : experiment.cases) {
    // 5. Another address takes only another variant pack.
    step.rebind('x', x);
    y.fillWithNan();
    step.launch();

    // 6. The inputs are ±1, so every layout must give the very same numbers.
    const DotProducts sums = convolutionReference(experiment.shape, x.read(), w.read());
    const Checked checked = lesson.check(name, y, exactly(sums, kHalf, plan.notes));

    // 7. The dump holds values in logical order, whatever their layout.
    lesson.dump("convolution", attributesOf(experiment.shape), {{"x", x.read()}, {"w", w.read()}},
                {{"y", checked}});
    table.add({name, toString(x.layout().strides), toString(w.layout().strides),
               std::to_string(plan.engineIndex), std::to_string(plan.workspaceBytes),
               cell(lesson.time(name, [&] { step.launch(); }))});
  }
}

void walk(Lesson& lesson, const ConvolutionShape& shape) {
  const Target target(lesson);
  Table table("One convolution, many descriptions",
              {"case", "x strides", "w strides", "engine", "workspace", "µs"});
  const Array xValues = signs(shape.x, kInputSeed);
  const Array wValues = signs(shape.w, kWeightSeed);

  // The same values in two orders. Tensor cores want a pixel's channels side by side, so for NCHW
  // the engine transposes into its workspace and back, on every call.
  const DeviceTensor xNchw = lesson.input("x NCHW", kHalf, packed(shape.x), xValues);
  const DeviceTensor wNchw = lesson.input("w NCHW", kHalf, packed(shape.w), wValues);
  const DeviceTensor yNchw = lesson.output("y NCHW", kHalf, packed(shape.y()));
  run(target, table, {shape, wNchw, yNchw, {{"NCHW", xNchw}}});
  const DeviceTensor x = lesson.input("x", kHalf, nhwc(shape.x), xValues);
  const DeviceTensor w = lesson.input("w", kHalf, nhwc(shape.w), wValues);
  const DeviceTensor y = lesson.output("y", kHalf, nhwc(shape.y()));
  run(target, table, {shape, w, y, {{"NHWC", x}}});

  // A view has its own dimensions and its parent's strides. These two are the halves of a tensor
  // with twice the channels. They differ only in address, so one plan serves both.
  const int64_t channels = shape.x[1];
  const Layout wide = nhwc({shape.x[0], 2 * channels, shape.x[2], shape.x[3]});
  const Layout slice = {shape.x, wide.strides};
  const DeviceTensor parent = lesson.input("parent", kHalf, wide, signs(wide.dims, 2));
  const DeviceTensor first = parent.view("first half", slice);
  const DeviceTensor second = parent.view("second half", slice, channels);
  first.write(xValues);
  Experiment views = {shape, w, y, {{"view, first pack", first}, {"view, second pack", second}}};
  views.xAlignment = std::gcd<int64_t>(16, channels * sizeof(__half));
  run(target, table, views);

  // Alignment is a promise about every address that the plan will ever get. One element into a
  // buffer, two bytes is all that can be promised, and engines that load 16 at a time drop out.
  const DeviceTensor shifted = parent.view("shifted", x.layout(), 1);
  shifted.write(xValues);
  run(target, table, {shape, w, y, {{"aligned to 2 bytes", shifted}}, sizeof(__half)});

  // The stride of a dimension of size 1 is never used, so for 1×1 filters NCHW and NHWC are the
  // same bytes. But cuDNN guesses the layout from the strides: see whether the plan changes.
  const ConvolutionShape narrow = {.x = shape.x, .w = {shape.w[0], shape.w[1], 1, 1}};
  const DeviceTensor w1 =
      lesson.input("w 1×1", kHalf, nhwc(narrow.w), signs(narrow.w, kWeightSeed));
  const DeviceTensor w1Nchw = w1.view("w 1×1 as NCHW", packed(narrow.w));
  const DeviceTensor y1 = lesson.output("y 1×1", kHalf, nhwc(narrow.y()));
  run(target, table, {narrow, w1, y1, {{"1×1, w as NHWC", x}}});
  run(target, table, {narrow, w1Nchw, y1, {{"1×1, w as NCHW", x}}});
  table.print();
}

ConvolutionShape readFlags(Flags& flags) {
  const ConvolutionShape shape =
      convolutionFlags(flags, {.x = {4, 64, 56, 56}, .w = {64, 64, 3, 3}, .prePad = {1, 1}});
  requireFits("--x with twice the channels", {shape.x[0], 2 * shape.x[1], shape.x[2], shape.x[3]});
  requireValid({.x = shape.x, .w = {shape.w[0], shape.w[1], 1, 1}});
  return withinMemory(shape, 128);
}

}  // namespace

int main(int argc, char** argv) { return runLesson("02-strides", argc, argv, readFlags, walk); }
