// Lesson 01: one convolution, with every backend call written out.
//
// This is the walk that every later lesson repeats:
//   1. tensors with UIDs     2. operations and the graph     3. heuristics
//   4. plan and workspace    5. variant pack and execute     6. check     7. dump
//
// The backend has one kind of object, the descriptor, and one way to use it: create it, set its
// attributes, finalize it. After that it can be read and referred to, but not changed.
//
// The headers below hold the harness only (flags, memory, files). No cuDNN call is hidden.

#include "../../common/cases/shape_flags.h"
#include "../../common/reference/dot_products.h"
#include "../../common/run/dump_attributes.h"
#include "../../common/run/lesson.h"

using namespace course;

namespace {

// A UID is any int64 that is unique in the graph. Letters make traces and logs readable.
constexpr int64_t kUidX = 'x';
constexpr int64_t kUidW = 'w';
constexpr int64_t kUidY = 'y';

// CHECK throws, so everything that must be destroyed has an owner.
using OwnedHandle = std::unique_ptr<cudnnContext, Release<cudnnDestroy>>;
using Owned = std::unique_ptr<void, Release<cudnnBackendDestroyDescriptor>>;

Owned create(cudnnBackendDescriptorType_t type) {
  cudnnBackendDescriptor_t descriptor = nullptr;
  CHECK(cudnnBackendCreateDescriptor(type, &descriptor));
  return Owned(descriptor);
}

// What cuDNN plans for: a handle on the GPU or, without one, the properties of a described card.
struct Target {
  OwnedHandle handle;
  Owned profile;
};

Target openTarget(const Gpu& gpu) {
  Target target;
  if (gpu.present()) {
    cudnnHandle_t handle = nullptr;
    CHECK(cudnnCreate(&handle));
    target.handle.reset(handle);
    CHECK(cudnnSetStream(handle, gpu.stream()));
  } else {
    const std::string& json = gpu.profileJson();
    target.profile = create(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR);
    CHECK(cudnnBackendSetAttribute(target.profile.get(), CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION,
                                   CUDNN_TYPE_CHAR, json.size(), json.c_str()));
    CHECK(cudnnBackendFinalize(target.profile.get()));
  }
  return target;
}

// 1. A tensor descriptor holds no data and no address. The UID stands in for those until step 5.
Owned tensor(int64_t uid, const Dims& dims) {
  const cudnnDataType_t type = CUDNN_DATA_FLOAT;
  const Dims strides = {dims[1] * dims[2] * dims[3], dims[2] * dims[3], dims[3], 1};  // NCHW
  const int64_t alignment = 16;  // bytes: a promise about the address that will come

  // Every attribute is set in the same way: its name, a type tag, a count and a pointer.
  Owned result = create(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  CHECK(cudnnBackendSetAttribute(result.get(), CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, 1,
                                 &uid));
  CHECK(cudnnBackendSetAttribute(result.get(), CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, 1,
                                 &type));
  CHECK(cudnnBackendSetAttribute(result.get(), CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, 4,
                                 dims.data()));
  CHECK(cudnnBackendSetAttribute(result.get(), CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, 4,
                                 strides.data()));
  CHECK(cudnnBackendSetAttribute(result.get(), CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64,
                                 1, &alignment));
  CHECK(cudnnBackendFinalize(result.get()));
  return result;
}

// 2a. The mathematics of the convolution, with no tensors yet.
Owned convolutionMath(const ConvolutionShape& shape) {
  // What frameworks call convolution is cross-correlation. The other mode flips the filter.
  const cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
  const cudnnDataType_t accumulator = CUDNN_DATA_FLOAT;
  const int64_t spatialRank = 2;

  Owned math = create(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
  CHECK(cudnnBackendSetAttribute(math.get(), CUDNN_ATTR_CONVOLUTION_CONV_MODE,
                                 CUDNN_TYPE_CONVOLUTION_MODE, 1, &mode));
  CHECK(cudnnBackendSetAttribute(math.get(), CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE,
                                 1, &accumulator));
  CHECK(cudnnBackendSetAttribute(math.get(), CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, CUDNN_TYPE_INT64,
                                 1, &spatialRank));
  CHECK(cudnnBackendSetAttribute(math.get(), CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, CUDNN_TYPE_INT64,
                                 2, shape.prePad.data()));
  CHECK(cudnnBackendSetAttribute(math.get(), CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, CUDNN_TYPE_INT64,
                                 2, shape.postPad.data()));
  CHECK(cudnnBackendSetAttribute(math.get(), CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES,
                                 CUDNN_TYPE_INT64, 2, shape.stride.data()));
  CHECK(cudnnBackendSetAttribute(math.get(), CUDNN_ATTR_CONVOLUTION_DILATIONS, CUDNN_TYPE_INT64, 2,
                                 shape.dilation.data()));
  CHECK(cudnnBackendFinalize(math.get()));
  return math;
}

// 2b. The operation ties the mathematics to tensors: y = alpha · conv(x, w) + beta · y.
Owned convolutionForward(cudnnBackendDescriptor_t math, cudnnBackendDescriptor_t x,
                         cudnnBackendDescriptor_t w, cudnnBackendDescriptor_t y) {
  const float alpha = 1;
  const float beta = 0;

  // A descriptor is passed like any other value: by its address.
  Owned operation = create(CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR);
  CHECK(cudnnBackendSetAttribute(operation.get(),
                                 CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_CONV_DESC,
                                 CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &math));
  CHECK(cudnnBackendSetAttribute(operation.get(), CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X,
                                 CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &x));
  CHECK(cudnnBackendSetAttribute(operation.get(), CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W,
                                 CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &w));
  CHECK(cudnnBackendSetAttribute(operation.get(), CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
                                 CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &y));
  CHECK(cudnnBackendSetAttribute(operation.get(), CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_ALPHA,
                                 CUDNN_TYPE_FLOAT, 1, &alpha));
  CHECK(cudnnBackendSetAttribute(operation.get(), CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_BETA,
                                 CUDNN_TYPE_FLOAT, 1, &beta));
  CHECK(cudnnBackendFinalize(operation.get()));  // y's dimensions are checked here
  return operation;
}

// 2c. The graph is a list of operations. This one has a single entry.
Owned operationGraph(const Target& target, cudnnBackendDescriptor_t operation) {
  Owned graph = create(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  CHECK(cudnnBackendSetAttribute(graph.get(), CUDNN_ATTR_OPERATIONGRAPH_OPS,
                                 CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &operation));
  if (cudnnHandle_t handle = target.handle.get()) {  // deprecated in 9.19, but needed before
    CHECK(cudnnBackendSetAttribute(graph.get(), CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE,
                                   1, &handle));
  }
  CHECK(cudnnBackendFinalize(graph.get()));
  return graph;
}

// 3a. An engine is one implementation of the graph; a configuration is an engine with its tuning
// knobs set. The heuristics rank configurations by predicted speed, without running any.
std::vector<Owned> rankedConfigs(const Target& target, cudnnBackendDescriptor_t graph,
                                 cudnnBackendHeurMode_t mode) {
  const Owned heuristics = create(CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  CHECK(cudnnBackendSetAttribute(heuristics.get(), CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH,
                                 CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &graph));
  CHECK(cudnnBackendSetAttribute(heuristics.get(), CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE,
                                 1, &mode));
  if (cudnnBackendDescriptor_t profile = target.profile.get()) {
    CHECK(cudnnBackendSetAttribute(heuristics.get(), CUDNN_ATTR_ENGINEHEUR_DEVICEPROP,
                                   CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &profile));
  }
  CHECK(cudnnBackendFinalize(heuristics.get()));

  // Ask how many there can be, and take them all: the first dozen may all be unusable.
  int64_t room = 0;
  CHECK(cudnnBackendGetAttribute(heuristics.get(), CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                 CUDNN_TYPE_BACKEND_DESCRIPTOR, 0, &room, nullptr));
  if (room == 0) return {};

  // cuDNN does not create the results. It fills in empty descriptors, perhaps fewer than it said.
  std::vector<Owned> configs(room);
  std::vector<cudnnBackendDescriptor_t> slots;
  for (Owned& config : configs) {
    config = create(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    slots.push_back(config.get());
  }
  int64_t filled = 0;
  CHECK(cudnnBackendGetAttribute(heuristics.get(), CUDNN_ATTR_ENGINEHEUR_RESULTS,
                                 CUDNN_TYPE_BACKEND_DESCRIPTOR, room, &filled, slots.data()));
  configs.resize(filled);
  return configs;
}

// 3b. An engine's numerical notes say what it does to your numbers.
struct Engine {
  int64_t index = 0;
  NumericalNotes notes;
};

Engine engineOf(cudnnBackendDescriptor_t config) {
  const Owned owned = create(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  cudnnBackendDescriptor_t descriptor = owned.get();
  int64_t filled = 0;
  CHECK(cudnnBackendGetAttribute(config, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_TYPE_BACKEND_DESCRIPTOR,
                                 1, &filled, &descriptor));

  Engine engine{.notes = NumericalNotes(CUDNN_NUMERICAL_NOTE_TYPE_COUNT)};
  CHECK(cudnnBackendGetAttribute(descriptor, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64, 1,
                                 &filled, &engine.index));
  CHECK(cudnnBackendGetAttribute(descriptor, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                 CUDNN_TYPE_NUMERICAL_NOTE, engine.notes.size(), &filled,
                                 engine.notes.data()));
  engine.notes.resize(filled);
  return engine;
}

// Asking for fp32 does not get you fp32. On Ampere and later the best-ranked engines cut their
// inputs to TF32's 10 bits, and the note TENSOR_CORE is the only sign of it.
bool keepsFp32(const Engine& engine) {
  return std::ranges::count(engine.notes, CUDNN_NUMERICAL_NOTE_TENSOR_CORE) == 0 &&
         std::ranges::count(engine.notes, CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS) == 0;
}

// 4a. A plan is a configuration made ready to run. Being ranked is no promise that it builds, so
// a failure here is no error: it returns nothing, and leaves its reason for lastCudnnError().
Owned buildPlan(const Target& target, cudnnBackendDescriptor_t config) {
  Owned plan = create(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
  CHECK(cudnnBackendSetAttribute(plan.get(), CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG,
                                 CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &config));
  if (cudnnHandle_t handle = target.handle.get()) {
    CHECK(cudnnBackendSetAttribute(plan.get(), CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE,
                                   1, &handle));
  }
  if (cudnnBackendDescriptor_t profile = target.profile.get()) {
    CHECK(cudnnBackendSetAttribute(plan.get(), CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP,
                                   CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &profile));
  }
  if (cudnnBackendFinalize(plan.get()) != CUDNN_STATUS_SUCCESS) return nullptr;
  return plan;
}

// 4b. Take the best-ranked true fp32 configuration that builds. Mode A is the quick ranking;
// FALLBACK lists slower engines that take almost anything.
struct Plan {
  Owned config;
  Owned descriptor;
  Engine engine;
  int64_t workspaceBytes = 0;
};

Plan firstPlan(const Target& target, cudnnBackendDescriptor_t graph) {
  for (const cudnnBackendHeurMode_t mode : {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK}) {
    std::vector<Owned> configs = rankedConfigs(target, graph, mode);
    std::printf("heuristics: mode %s ranks %zu configurations\n",
                mode == CUDNN_HEUR_MODE_A ? "A" : "FALLBACK", configs.size());
    for (size_t rank = 0; rank < configs.size(); ++rank) {
      Plan plan{.config = std::move(configs[rank])};
      plan.engine = engineOf(plan.config.get());
      if (!keepsFp32(plan.engine)) continue;
      plan.descriptor = buildPlan(target, plan.config.get());
      if (!plan.descriptor) continue;

      // cuDNN allocates no scratch memory. The plan says how much the caller must bring.
      int64_t filled = 0;
      CHECK(cudnnBackendGetAttribute(plan.descriptor.get(),
                                     CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, CUDNN_TYPE_INT64, 1,
                                     &filled, &plan.workspaceBytes));
      std::printf("plan: rank %zu, engine %ld, workspace %ld bytes\n", rank, plan.engine.index,
                  plan.workspaceBytes);
      return plan;
    }
  }
  throw NoEngine("no true fp32 configuration builds. " + shortened(lastCudnnError(), 200));
}

// 5. Addresses appear only now: two arrays, matched by position.
Owned variantPack(void* x, void* w, void* y, void* workspace) {
  const std::array uids = {kUidX, kUidW, kUidY};
  const std::array addresses = {x, w, y};

  Owned pack = create(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  CHECK(cudnnBackendSetAttribute(pack.get(), CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, CUDNN_TYPE_INT64,
                                 3, uids.data()));
  CHECK(cudnnBackendSetAttribute(pack.get(), CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS,
                                 CUDNN_TYPE_VOID_PTR, 3, addresses.data()));
  CHECK(cudnnBackendSetAttribute(pack.get(), CUDNN_ATTR_VARIANT_PACK_WORKSPACE, CUDNN_TYPE_VOID_PTR,
                                 1, &workspace));
  CHECK(cudnnBackendFinalize(pack.get()));
  return pack;
}

// 6a. One output from its definition, in float64: ref = Σ x·w, and beside it S = Σ |x·w|.
std::pair<double, double> referenceAt(const ConvolutionShape& shape, const double* x,
                                      const double* w, const Index& output) {
  const int64_t image = output[0], filter = output[1], height = shape.x[2], width = shape.x[3];
  const int64_t channels = shape.w[1], rows = shape.w[2], columns = shape.w[3];
  const int64_t top = output[2] * shape.stride[0] - shape.prePad[0];
  const int64_t left = output[3] * shape.stride[1] - shape.prePad[1];
  const int64_t group = filter / (shape.w[0] / shape.groups());  // 0 if w has all of x's channels
  const double* pixels = x + (image * shape.x[1] + group * channels) * height * width;
  const double* weight = w + filter * channels * rows * columns;

  double sum = 0, lost = 0, magnitude = 0;
  for (int64_t channel = 0; channel < channels; ++channel) {
    for (int64_t row = top; row < top + rows; ++row) {
      for (int64_t column = left; column < left + columns; ++column, ++weight) {
        if (row < 0 || row >= height || column < 0 || column >= width) continue;  // padding
        const double product = pixels[(channel * height + row) * width + column] * *weight;
        // Kahan's sum: find what each addition rounded away, and put it back in the next.
        const double corrected = product - lost;
        const double next = sum + corrected;
        lost = (next - sum) - corrected;
        sum = next;
        magnitude += std::fabs(product);
      }
    }
  }
  return {sum - lost, magnitude};
}

// Every output, or a seeded sample of them if that would take more than a few seconds.
DotProducts reference(const ConvolutionShape& shape, const Array& x, const Array& w) {
  DotProducts sums = DotProducts::roomFor(shape);
  parallelFor(sums.sample.size(), [&](int64_t i) {
    std::tie(sums.values[i], sums.magnitudes[i]) =
        referenceAt(shape, x.values.data(), w.values.data(), sums.sample.index(i));
  });
  return sums;
}

// 6b. Each output has its own tolerance. Its K additions each lose up to ε of a partial sum: at
// random, which adds up as √K, or always toward zero, which adds up as K. Lesson 04 has the steps.
Expected withTolerance(const DotProducts& sums, const Engine& engine) {
  // Winograd and FFT engines never form these products, and need a further term: see lesson 03.
  if (usesTransform(engine.notes)) return withinBound(sums, CUDNN_DATA_FLOAT, engine.notes);
  Expected expected{.sample = sums.sample};
  expected.derivation = {
      formatted("a = ε·(2·√K·S + (K/2)·|ref|), ε = 2^-23, K = %ld, S = Σ|x·w|", sums.length)};
  const double epsilon = 0x1p-23, k = double(sums.length);
  for (size_t i = 0; i < sums.values.size(); ++i) {
    const double ref = sums.values[i], s = sums.magnitudes[i];
    expected.elements.push_back({ref, epsilon * (2 * std::sqrt(k) * s + k / 2 * std::abs(ref))});
  }
  return expected;  // Lesson::check adds the rounding of the result to fp32, and compares
}

void walk(Lesson& lesson, const ConvolutionShape& shape) {
  const Target target = openTarget(lesson.gpu());

  // 1. Tensors.
  const Owned xTensor = tensor(kUidX, shape.x);    // (images, channels, height, width)
  const Owned wTensor = tensor(kUidW, shape.w);    // (filters, channels, rows, columns)
  const Owned yTensor = tensor(kUidY, shape.y());  // (images, filters, y's height, y's width)

  // 2. The operation and the graph.
  const Owned math = convolutionMath(shape);
  const Owned operation =
      convolutionForward(math.get(), xTensor.get(), wTensor.get(), yTensor.get());
  const Owned graph = operationGraph(target, operation.get());

  // 3. The heuristics rank the configurations, and the first good one gives the plan.
  const Plan plan = firstPlan(target, graph.get());

  // 4. The plan says how much workspace it needs. Do all this once per shape.
  const auto workspace = lesson.buffer("workspace", plan.workspaceBytes);

  // 5. Memory, the variant pack, and the one call that launches kernels.
  const cudnnDataType_t type = CUDNN_DATA_FLOAT;
  const DeviceTensor x = lesson.input("x", type, packed(shape.x), uniform(shape.x, kInputSeed));
  const DeviceTensor w = lesson.input("w", type, packed(shape.w), uniform(shape.w, kWeightSeed));
  const DeviceTensor y = lesson.output("y", type, packed(shape.y()));
  const Owned pack = variantPack(x.data(), w.data(), y.data(), workspace->data());
  const auto execute = [&] {
    y.fillWithNan();  // so that an output that is never written cannot pass
    if (!target.handle) return lesson.replay(plan.descriptor.get(), pack.get());
    CHECK(cudnnBackendExecute(target.handle.get(), plan.descriptor.get(), pack.get()));
  };
  execute();

  // 6. Success from cuDNN means that kernels were launched, not that they computed what you meant.
  const DotProducts sums = reference(shape, x.read(), w.read());
  const Checked checked = lesson.check("y", y, withTolerance(sums, plan.engine));

  // 7. Leave the tensors for PyTorch, which shares no code with the reference.
  const Attributes sizes = attributesOf(shape);
  lesson.dump("convolution", sizes, {{"x", x.read()}, {"w", w.read()}}, {{"y", checked}});

  // Once more, on inputs of ±1. A tolerance can hide one lost product; equality cannot.
  x.write(signs(shape.x, kInputSeed));
  w.write(signs(shape.w, kWeightSeed));
  execute();
  const DotProducts counts = reference(shape, x.read(), w.read());
  const Checked exact = lesson.check("y on ±1", y, exactly(counts, type, plan.engine.notes));
  lesson.dump("convolution", sizes, {{"x", x.read()}, {"w", w.read()}}, {{"y", exact}});
}

ConvolutionShape readFlags(Flags& flags) {
  return convolutionFlags(flags, {.x = {2, 64, 56, 56}, .w = {64, 64, 3, 3}, .prePad = {1, 1}});
}

}  // namespace

int main(int argc, char** argv) { return runLesson("01-first-conv", argc, argv, readFlags, walk); }
