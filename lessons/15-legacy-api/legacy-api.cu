// Lesson 15: the legacy API, beside the graphs that replace it.
//
// Builds on lessons 06, 09 and 10. New here: the fixed-function calls that older code is full of.
// Each problem is solved both ways, judged by one reference, and timed.

#include "../../common/cases/shape_flags.h"
#include "../../common/cudnn/convolution.h"
#include "../../common/cudnn/pooling.h"
#include "../../common/cudnn/softmax.h"
#include "../../common/reference/activations.h"
#include "../../common/reference/convolution.h"
#include "../../common/reference/pooling.h"
#include "../../common/reference/softmax.h"
#include "../../common/run/dump_attributes.h"
#include "../../common/run/steps.h"
#include "../../common/support/table.h"

using namespace course;

namespace {

// ---- Legacy descriptors: a type for each kind, set by one call, and never finalized ----

template <auto destroy, class Object>
auto created(cudnnStatus_t (*create)(Object**)) {
  Object* object = nullptr;
  CHECK(create(&object));
  return std::unique_ptr<Object, Release<destroy>>(object);
}

// Sizes are int, not int64_t, and there is no UID: addresses are arguments of the call.
auto legacyTensor(const DeviceTensor& memory) {
  const std::vector<int> dims(memory.dims().begin(), memory.dims().end());
  const std::vector<int> strides(memory.layout().strides.begin(), memory.layout().strides.end());
  auto result = created<cudnnDestroyTensorDescriptor>(cudnnCreateTensorDescriptor);
  CHECK(cudnnSetTensorNdDescriptor(result.get(), memory.type(), int(dims.size()), dims.data(),
                                   strides.data()));
  return result;
}

// Every call computes y = alpha·result + beta·y. Both are host floats, for fp16 data too.
constexpr float kAlpha = 1, kBeta = 0;

// A legacy descriptor can infer y's shape, and needs no GPU for that.
void requireShape(Lesson& lesson, const std::string& what, const std::array<int, 4>& inferred,
                  const Dims& dims) {
  lesson.require(std::ranges::equal(inferred, dims),
                 "the legacy " + what + " infers y as " + toString(dims));
}

// ---- A convolution's algorithms ----

const char* algorithmName(cudnnConvolutionFwdAlgo_t algorithm) {
  constexpr std::array kNames = {
      "IMPLICIT_GEMM", "IMPLICIT_PRECOMP_GEMM", "GEMM", "DIRECT", "FFT", "FFT_TILING",
      "WINOGRAD",      "WINOGRAD_NONFUSED"};
  return kNames.at(algorithm);
}

// An algorithm has no numerical notes. These are the ones that its name and math type imply.
NumericalNotes notesOf(cudnnConvolutionFwdAlgo_t algorithm, cudnnMathType_t mathType) {
  const std::string_view name = algorithmName(algorithm);
  NumericalNotes notes;
  if (name.starts_with("FFT")) notes.push_back(CUDNN_NUMERICAL_NOTE_FFT);
  if (name.starts_with("WINOGRAD")) notes.push_back(CUDNN_NUMERICAL_NOTE_WINOGRAD);
  if (mathType != CUDNN_FMA_MATH) notes.push_back(CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
  return notes;
}

// Prints the trials that ran, and returns the first: Find lists them fastest first.
cudnnConvolutionFwdAlgoPerf_t fastestOf(std::vector<cudnnConvolutionFwdAlgoPerf_t> trials) {
  std::erase_if(trials, [](const auto& trial) { return trial.status != CUDNN_STATUS_SUCCESS; });
  if (trials.empty()) throw NoEngine("Find lists no algorithm that ran");

  Table table("What Find measured", {"algorithm", "µs", "workspace"});
  for (const auto& trial : trials)
    table.add({algorithmName(trial.algo), cell(1e3 * trial.time), std::to_string(trial.memory)});
  table.print();
  return trials.front();
}

// ---- One problem, solved both ways ----

struct LegacyForm {
  Launch call;
  Expected expected;
};

struct GraphForm {
  Steps steps;
  Expected expected;
};

// Both forms write y. Checks and times each, and returns the graphs' result and, on a GPU, the
// legacy call's.
std::vector<Checked> runBoth(Lesson& lesson, Table& table, const std::string& name,
                             const DeviceTensor& y, const LegacyForm& legacy,
                             const GraphForm& graph) {
  run(lesson, graph.steps);
  std::vector<Checked> results;
  results.push_back(lesson.check(name, y, graph.expected));
  const auto graphTime = lesson.time(name, [&] { graph.steps.launch(); });

  std::optional<double> legacyTime, difference;
  if (lesson.gpu().present()) {
    y.fillWithNan();  // with beta = 0, y is not read
    legacy.call();
    results.push_back(lesson.checkQuietly("legacy " + name, y, legacy.expected));
    const Array &byGraph = results[0].result, &byLegacy = results[1].result;
    double largest = 0;
    for (int64_t i = 0; i < byGraph.size(); ++i)
      largest = std::max(largest, std::abs(byGraph[i] - byLegacy[i]));
    difference = largest;
    legacyTime = lesson.time("legacy " + name, legacy.call);
  }
  table.add({name, cell(legacyTime), cell(graphTime), std::to_string(graph.steps.size()),
             cell(difference, "%.2g")});
  return results;
}

void dumpEach(Lesson& lesson, const std::string& operation, const Attributes& attributes,
              const std::vector<DumpedInput>& inputs, const std::vector<Checked>& results) {
  for (const Checked& y : results) lesson.dump(operation, attributes, inputs, {{"y", y}});
}

// ---- The walk, in both APIs at once ----

void convolution(Lesson& lesson, Table& table, const ConvolutionShape& shape) {
  const Target& target = lesson.target();
  const cudnnHandle_t handle = target.handle();  // null without a GPU
  const cudnnDataType_t type = CUDNN_DATA_FLOAT;

  // 1. Tensors. A legacy filter has a descriptor type of its own, with a layout flag for strides.
  const DeviceTensor x = lesson.input("x", type, packed(shape.x), uniform(shape.x, kInputSeed));
  const DeviceTensor w = lesson.input("w", type, packed(shape.w), uniform(shape.w, kWeightSeed));
  const DeviceTensor y = lesson.output("y", type, packed(shape.y()));
  const auto xDesc = legacyTensor(x), yDesc = legacyTensor(y);
  const auto wDesc = created<cudnnDestroyFilterDescriptor>(cudnnCreateFilterDescriptor);
  CHECK(cudnnSetFilter4dDescriptor(wDesc.get(), type, CUDNN_TENSOR_NCHW, shape.w[0], shape.w[1],
                                   shape.w[2], shape.w[3]));

  // 2. The legacy API has only the mathematics, and no operation or graph. But it infers y's shape.
  const auto math = created<cudnnDestroyConvolutionDescriptor>(cudnnCreateConvolutionDescriptor);
  CHECK(cudnnSetConvolution2dDescriptor(math.get(), shape.prePad[0], shape.prePad[1],
                                        shape.stride[0], shape.stride[1], shape.dilation[0],
                                        shape.dilation[1], CUDNN_CROSS_CORRELATION, type));
  CHECK(cudnnSetConvolutionGroupCount(math.get(), shape.groups()));
  CHECK(cudnnSetConvolutionMathType(math.get(), CUDNN_FMA_MATH));  // the default allows TF32
  std::array<int, 4> dims{};
  CHECK(cudnnGetConvolution2dForwardOutputDim(math.get(), xDesc.get(), wDesc.get(), &dims[0],
                                              &dims[1], &dims[2], &dims[3]));
  requireShape(lesson, "convolution", dims, shape.y());
  Step step("convolution");
  step.add(convolutionForward(convolutionMath(shape), step.reads('x', x), step.reads('w', w),
                              step.writes('y', y)));

  // 3. The legacy caller names an algorithm. FMA_MATH forbids TF32, as the library's default does.
  cudnnConvolutionFwdAlgoPerf_t choice{};
  choice.algo = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM;
  choice.mathType = CUDNN_FMA_MATH;
  const Plan plan = firstPlan(target, step.graph(target));
  step.bind(target, plan);

  for (const std::string suffix : {" on ±1", "", ", measured"}) {
    const bool exact = suffix == " on ±1", measured = suffix == ", measured";
    x.write(exact ? signs(shape.x, 1) : uniform(shape.x, kInputSeed));
    w.write(exact ? signs(shape.w, 2) : uniform(shape.w, kWeightSeed));

    // Find runs every algorithm, on buffers of its own. Its answer includes a math type.
    if (measured && handle) {
      std::vector<cudnnConvolutionFwdAlgoPerf_t> trials(CUDNN_CONVOLUTION_FWD_ALGO_COUNT);
      int count = 0;
      CHECK(cudnnFindConvolutionForwardAlgorithm(handle, xDesc.get(), wDesc.get(), math.get(),
                                                 yDesc.get(), int(trials.size()), &count,
                                                 trials.data()));
      choice = fastestOf({trials.begin(), trials.begin() + count});
      CHECK(cudnnSetConvolutionMathType(math.get(), choice.mathType));
    }
    if (measured) {  // for a graph, lesson 06's tuner takes Find's place
      step =
          planned(target, step, {.policy = {.candidates = 8}, .tune = true, .milliseconds = 300});
    }

    // 4. There is no legacy plan, only a workspace: each call picks its kernel again.
    size_t bytes = 0;
    if (handle) {
      CHECK(cudnnGetConvolutionForwardWorkspaceSize(handle, xDesc.get(), wDesc.get(), math.get(),
                                                    yDesc.get(), choice.algo, &bytes));
    }
    const auto workspace = lesson.buffer("legacy workspace", int64_t(bytes));

    // 5. Nor is there a variant pack: the addresses are arguments of the call.
    const Launch call = [&] {
      CHECK(cudnnConvolutionForward(handle, &kAlpha, xDesc.get(), x.data(), wDesc.get(), w.data(),
                                    math.get(), choice.algo, workspace->data(), bytes, &kBeta,
                                    yDesc.get(), y.data()));
    };

    // 6. Both forms run. They may round differently, so each has its own bound on one reference.
    const Array input = x.read(), filters = w.read();
    const DotProducts sums = convolutionReference(shape, input, filters);
    const auto bound = exact ? exactly : withinBound;
    const auto results = runBoth(lesson, table, "convolution" + suffix, y,
                                 {call, bound(sums, type, notesOf(choice.algo, choice.mathType))},
                                 {step, bound(sums, type, step.notes())});

    // 7. PyTorch cross-checks both results.
    dumpEach(lesson, "convolution", attributesOf(shape), {{"x", input}, {"w", filters}}, results);
  }
}

// ---- Calls with no algorithm to choose and no workspace ----

void activation(Lesson& lesson, Table& table, const DeviceTensor& x, const std::string& kind,
                cudnnActivationMode_t legacyMode, cudnnPointwiseMode_t graphMode,
                Expected (*reference)(Expected)) {
  const DeviceTensor y = lesson.output("y", x.type(), x.layout());
  const auto desc = legacyTensor(x);  // with no UID in it, one descriptor serves x and y
  const auto math = created<cudnnDestroyActivationDescriptor>(cudnnCreateActivationDescriptor);
  CHECK(cudnnSetActivationDescriptor(math.get(), legacyMode, CUDNN_PROPAGATE_NAN, 0));
  const Launch call = [&] {
    CHECK(cudnnActivationForward(lesson.target().handle(), math.get(), &kAlpha, desc.get(),
                                 x.data(), &kBeta, desc.get(), y.data()));
  };

  Step step(kind);
  step.add(pointwise(graphMode, step.reads('x', x), step.writes('y', y)));
  step = planned(lesson.target(), step);

  const Array input = x.read();
  const Expected expected = reference(given(input));
  const auto results = runBoth(lesson, table, kind, y, {call, expected}, {step, expected});
  dumpEach(lesson, "activation", {{"kind", kind}}, {{"x", input}}, results);
}

void maxPooling(Lesson& lesson, Table& table, const DeviceTensor& x) {
  const PoolingShape shape = {.x = x.dims(), .window = {3, 3}, .stride = {2, 2}, .pad = {1, 1}};
  const DeviceTensor y = lesson.output("y", x.type(), nhwc(shape.y()));
  const auto xDesc = legacyTensor(x), yDesc = legacyTensor(y);
  const auto math = created<cudnnDestroyPoolingDescriptor>(cudnnCreatePoolingDescriptor);
  CHECK(cudnnSetPooling2dDescriptor(math.get(), CUDNN_POOLING_MAX, CUDNN_PROPAGATE_NAN,
                                    shape.window[0], shape.window[1], shape.pad[0], shape.pad[1],
                                    shape.stride[0], shape.stride[1]));
  std::array<int, 4> dims{};
  CHECK(cudnnGetPooling2dForwardOutputDim(math.get(), xDesc.get(), &dims[0], &dims[1], &dims[2],
                                          &dims[3]));
  requireShape(lesson, "pooling", dims, shape.y());
  const Launch call = [&] {
    CHECK(cudnnPoolingForward(lesson.target().handle(), math.get(), &kAlpha, xDesc.get(), x.data(),
                              &kBeta, yDesc.get(), y.data()));
  };

  Step step("max pooling");
  step.add(poolingForward(poolingMath(shape), step.reads('x', x), step.writes('y', y)));
  step = planned(lesson.target(), step);

  const Array input = x.read();
  const Expected expected = maxPoolReference(shape, input);
  const auto results = runBoth(lesson, table, "max pooling", y, {call, expected}, {step, expected});
  dumpEach(lesson, "max_pool", attributesOf(shape), {{"x", input}}, results);
}

void softmax(Lesson& lesson, Table& table, int64_t rows, int64_t columns) {
  const Target& target = lesson.target();
  const cudnnDataType_t type = CUDNN_DATA_FLOAT;
  const Layout matrix = matrixLayout(rows, columns);
  // Logits near 100 overflow exp unless the maximum is subtracted: ACCURATE does, FAST does not.
  const DeviceTensor x = lesson.input("logits", type, matrix, uniform(matrix.dims, 3, 8, 92));
  const DeviceTensor y = lesson.output("y", type, matrix);
  const auto desc = legacyTensor(x.view("logits", packed(matrix.dims)));
  const Launch call = [&] {
    CHECK(cudnnSoftmaxForward(target.handle(), CUDNN_SOFTMAX_ACCURATE, CUDNN_SOFTMAX_MODE_INSTANCE,
                              &kAlpha, desc.get(), x.data(), &kBeta, desc.get(), y.data()));
  };

  // That one call becomes lesson 09's three graphs, with three tensors in memory between them.
  const Steps steps = planned(target, softmaxSteps(target, x, y));

  const Array input = x.read();
  const Expected expected = softmaxReference(input, 1);
  const auto results = runBoth(lesson, table, "softmax", y, {call, expected}, {steps, expected});
  dumpEach(lesson, "softmax", {{"axis", 1}}, {{"x", input}}, results);
}

struct Options {
  ConvolutionShape shape;
  Dims logits;
};

void walk(Lesson& lesson, const Options& options) {
  if (!lesson.gpu().present()) {
    std::puts("legacy calls need a GPU: their descriptors are built, but none of them runs");
  }
  Table table("Legacy against graph",
              {"problem", "legacy µs", "graph µs", "graphs", "largest difference"});
  convolution(lesson, table, options.shape);

  // The legacy calls take NCHW too, but in cuDNN 9.19 a graph of one pointwise operation does not.
  const Dims& dims = options.shape.x;
  const DeviceTensor x = lesson.input("x NHWC", CUDNN_DATA_FLOAT, nhwc(dims), uniform(dims, 4, 4));
  activation(lesson, table, x, "relu", CUDNN_ACTIVATION_RELU, CUDNN_POINTWISE_RELU_FWD, relu);
  activation(lesson, table, x, "sigmoid", CUDNN_ACTIVATION_SIGMOID, CUDNN_POINTWISE_SIGMOID_FWD,
             sigmoid);
  activation(lesson, table, x, "tanh", CUDNN_ACTIVATION_TANH, CUDNN_POINTWISE_TANH_FWD,
             course::tanh);
  maxPooling(lesson, table, x);
  softmax(lesson, table, options.logits[0], options.logits[1]);
  table.print();
}

Options readFlags(Flags& flags) {
  Options options = {
      convolutionFlags(flags, {.x = {2, 64, 56, 56}, .w = {64, 64, 3, 3}, .prePad = {1, 1}}),
      shapeFlag(flags, "logits", {1024, 1024}, "softmax's rows and columns")};
  const int64_t elements = elementCount(options.shape.x) + elementCount(options.logits);
  requireMemory("--x and --logits", double(elements), 128);
  return options;
}

}  // namespace

int main(int argc, char** argv) { return runLesson("15-legacy-api", argc, argv, readFlags, walk); }
