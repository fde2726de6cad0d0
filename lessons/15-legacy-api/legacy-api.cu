// Lesson 15: the legacy API, beside the graphs that replace it.
//
// Builds on lessons 06, 09 and 10. New here: the fixed-function calls that older code is full of.
// Each problem is solved both ways, judged by one reference, and timed.

#include "../../common/cases/shape_flags.h"
#include "../../common/cudnn/convolution.h"
#include "../../common/cudnn/pooling.h"
#include "../../common/cudnn/softmax.h"
#include "../../common/problems/legacy_algorithms.h"
#include "../../common/problems/side_by_side.h"
#include "../../common/reference/activations.h"
#include "../../common/reference/convolution.h"
#include "../../common/reference/pooling.h"
#include "../../common/reference/softmax.h"
#include "../../common/run/dump_attributes.h"
#include "../../common/run/tuned_plan.h"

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

// ---- The walk, in both APIs at once ----

void convolution(Lesson& lesson, const Target& target, SideBySide& both,
                 const ConvolutionShape& shape) {
  const cudnnHandle_t handle = target.handle();  // null without a GPU
  const cudnnDataType_t type = CUDNN_DATA_FLOAT;

  // 1. Tensors. A legacy filter has a descriptor type of its own, with a layout flag for strides.
  const BoundTensor x = {'x',
                         lesson.input("x", type, packed(shape.x), uniform(shape.x, kInputSeed))};
  const BoundTensor w = {'w',
                         lesson.input("w", type, packed(shape.w), uniform(shape.w, kWeightSeed))};
  const BoundTensor y = {'y', lesson.output("y", type, packed(shape.y()))};
  const auto xDesc = legacyTensor(x.tensor), yDesc = legacyTensor(y.tensor);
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
  both.requireShape("convolution", dims, shape.y());
  const Descriptor graph = operationGraph(
      target, {convolutionForward(convolutionMath(shape), describe(x), describe(w), describe(y))});

  // 3. The legacy caller names an algorithm. FMA_MATH forbids TF32, as the library's default does.
  cudnnConvolutionFwdAlgoPerf_t choice{};
  choice.algo = CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM;
  choice.mathType = CUDNN_FMA_MATH;
  BoundPlan plan(lesson, target, firstPlan(target, graph), {x, w}, {y});

  for (const std::string suffix : {" on ±1", "", ", measured"}) {
    const bool exact = suffix == " on ±1", measured = suffix == ", measured";
    x.tensor.write(exact ? signs(shape.x, 1) : uniform(shape.x, kInputSeed));
    w.tensor.write(exact ? signs(shape.w, 2) : uniform(shape.w, kWeightSeed));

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
      const TuningLimits limits = {.candidates = 8, .milliseconds = 300};
      plan = tunedPlan(lesson, target, graph, {x, w}, {y}, {}, anyEngine, limits);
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
      CHECK(cudnnConvolutionForward(handle, &kAlpha, xDesc.get(), x.tensor.data(), wDesc.get(),
                                    w.tensor.data(), math.get(), choice.algo, workspace->data(),
                                    bytes, &kBeta, yDesc.get(), y.tensor.data()));
    };

    // 6. Both forms run. They may round differently, so each has its own bound on one reference.
    const Array input = x.tensor.read(), filters = w.tensor.read();
    const DotProducts sums = convolutionReference(shape, input, filters);
    const auto bound = exact ? exactly : withinBound;
    const auto results =
        both.check("convolution" + suffix, y.tensor,
                   {call, bound(sums, type, notesOf(choice.algo, choice.mathType))},
                   {{plan}, bound(sums, type, plan.notes())});

    // 7. PyTorch cross-checks both results.
    both.dump("convolution", attributesOf(shape), {{"x", input}, {"w", filters}}, results);
  }
}

// ---- Calls with no algorithm to choose and no workspace ----

void activation(SideBySide& both, const BoundTensor& x, const std::string& kind,
                cudnnActivationMode_t legacyMode, cudnnPointwiseMode_t graphMode,
                Expected (*reference)(Expected)) {
  const BoundTensor y = {'y', both.lesson.output("y", x.tensor.type(), x.tensor.layout())};
  const auto desc = legacyTensor(x.tensor);  // with no UID in it, one descriptor serves x and y
  const auto math = created<cudnnDestroyActivationDescriptor>(cudnnCreateActivationDescriptor);
  CHECK(cudnnSetActivationDescriptor(math.get(), legacyMode, CUDNN_PROPAGATE_NAN, 0));
  const Launch call = [&] {
    CHECK(cudnnActivationForward(both.target.handle(), math.get(), &kAlpha, desc.get(),
                                 x.tensor.data(), &kBeta, desc.get(), y.tensor.data()));
  };
  const BoundPlan plan = both.plan(pointwise(graphMode, describe(x), describe(y)), x, y);

  const Array input = x.tensor.read();
  const Expected expected = reference(given(input));
  both.dump("activation", {{"kind", kind}}, {{"x", input}},
            both.check(kind, y.tensor, {call, expected}, {{plan}, expected}));
}

void maxPooling(SideBySide& both, const BoundTensor& x) {
  const PoolingShape shape = {
      .x = x.tensor.dims(), .window = {3, 3}, .stride = {2, 2}, .pad = {1, 1}};
  const BoundTensor y = {'y', both.lesson.output("y", x.tensor.type(), nhwc(shape.y()))};
  const auto xDesc = legacyTensor(x.tensor), yDesc = legacyTensor(y.tensor);
  const auto math = created<cudnnDestroyPoolingDescriptor>(cudnnCreatePoolingDescriptor);
  CHECK(cudnnSetPooling2dDescriptor(math.get(), CUDNN_POOLING_MAX, CUDNN_PROPAGATE_NAN,
                                    shape.window[0], shape.window[1], shape.pad[0], shape.pad[1],
                                    shape.stride[0], shape.stride[1]));
  std::array<int, 4> dims{};
  CHECK(cudnnGetPooling2dForwardOutputDim(math.get(), xDesc.get(), &dims[0], &dims[1], &dims[2],
                                          &dims[3]));
  both.requireShape("pooling", dims, shape.y());
  const Launch call = [&] {
    CHECK(cudnnPoolingForward(both.target.handle(), math.get(), &kAlpha, xDesc.get(),
                              x.tensor.data(), &kBeta, yDesc.get(), y.tensor.data()));
  };
  const BoundPlan plan =
      both.plan(poolingForward(poolingMath(shape), describe(x), describe(y)), x, y);

  const Array input = x.tensor.read();
  const Expected expected = maxPoolReference(shape, input);
  both.dump("max_pool", attributesOf(shape), {{"x", input}},
            both.check("max pooling", y.tensor, {call, expected}, {{plan}, expected}));
}

void softmax(Lesson& lesson, const Target& target, SideBySide& both, int64_t rows,
             int64_t columns) {
  const cudnnDataType_t type = CUDNN_DATA_FLOAT;
  const Layout matrix = matrixLayout(rows, columns), perRow = matrixLayout(rows, 1);
  // Logits near 100 overflow exp unless the maximum is subtracted: ACCURATE does, FAST does not.
  const BoundTensor x = {'x', lesson.input("logits", type, matrix, uniform(matrix.dims, 3, 8, 92))};
  const BoundTensor y = {'y', lesson.output("y", type, matrix)};
  const auto desc = legacyTensor(x.tensor.view("logits", packed(matrix.dims)));
  const Launch call = [&] {
    CHECK(cudnnSoftmaxForward(target.handle(), CUDNN_SOFTMAX_ACCURATE, CUDNN_SOFTMAX_MODE_INSTANCE,
                              &kAlpha, desc.get(), x.tensor.data(), &kBeta, desc.get(),
                              y.tensor.data()));
  };

  // That one call becomes three graphs, with three tensors in memory between them.
  const BoundTensor m = {'m', lesson.output("m", type, perRow)};
  const BoundTensor e = {'e', lesson.output("e", type, matrix)};
  const BoundTensor s = {'s', lesson.output("s", type, perRow)};
  const SoftmaxGraphs graphs = softmaxGraphs(target, rows, columns);
  const std::vector<BoundPlan> plans = {
      BoundPlan(lesson, target, firstPlan(target, graphs.maximum), {x}, {m}),
      BoundPlan(lesson, target, firstPlan(target, graphs.exponential), {x, m}, {e, s}),
      BoundPlan(lesson, target, firstPlan(target, graphs.division), {e, s}, {y})};

  const Array input = x.tensor.read();
  const Expected expected = softmaxReference(input, 1);
  both.dump("softmax", {{"axis", 1}}, {{"x", input}},
            both.check("softmax", y.tensor, {call, expected}, {plans, expected}));
}

struct Options {
  ConvolutionShape shape;
  Dims logits;
};

void walk(Lesson& lesson, const Options& options) {
  const Target target(lesson.gpu().stream(), lesson.gpu().profileJson());
  if (!lesson.gpu().present()) {
    std::puts("legacy calls need a GPU: their descriptors are built, but none of them runs");
  }
  SideBySide both(lesson, target);
  convolution(lesson, target, both, options.shape);

  // The legacy calls take NCHW too, but in cuDNN 9.19 a graph of one pointwise operation does not.
  const Dims& dims = options.shape.x;
  const BoundTensor x = {'x',
                         lesson.input("x NHWC", CUDNN_DATA_FLOAT, nhwc(dims), uniform(dims, 4, 4))};
  activation(both, x, "relu", CUDNN_ACTIVATION_RELU, CUDNN_POINTWISE_RELU_FWD, relu);
  activation(both, x, "sigmoid", CUDNN_ACTIVATION_SIGMOID, CUDNN_POINTWISE_SIGMOID_FWD, sigmoid);
  activation(both, x, "tanh", CUDNN_ACTIVATION_TANH, CUDNN_POINTWISE_TANH_FWD, course::tanh);
  maxPooling(both, x);
  softmax(lesson, target, both, options.logits[0], options.logits[1]);
  both.print();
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
