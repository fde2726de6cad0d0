// Lesson 09: pointwise operations, reductions and a stable softmax.
//
// Builds on lessons 05 and 08. New here: graphs with no convolution in them, a backward activation,
// scalars passed by value, and a graph that cuDNN 9.19 accepts and still gets wrong.

#include "../../common/cases/shape_flags.h"
#include "../../common/cudnn/softmax.h"
#include "../../common/problems/pointwise_cases.h"
#include "../../common/problems/softmax_run.h"
#include "../../common/reference/activations.h"
#include "../../common/reference/softmax.h"

using namespace course;

namespace {

// ---- New descriptors; scalarTensor moves to common/cudnn/scalar.h ----

// A by-value tensor becomes a kernel argument. It is fp32, has a 1 for each dimension of its peers,
// and its UID is bound to a float on the host.
Descriptor scalarTensor(int64_t uid, size_t rank) {
  Descriptor result = unfinishedTensor(uid, CUDNN_DATA_FLOAT, packed(Dims(rank, 1)), sizeof(float));
  result.set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, true);
  result.finalize();
  return result;
}

// dx = dy·f'(x). Here x is the forward pass's input, though PyTorch keeps sigmoid's output instead.
Descriptor pointwiseBackward(cudnnPointwiseMode_t mode, const Descriptor& x, const Descriptor& dy,
                             const Descriptor& dx) {
  Descriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, pointwiseMath(mode));
  operation.set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, x);
  operation.set(CUDNN_ATTR_OPERATION_POINTWISE_DYDESC, dy);
  operation.set(CUDNN_ATTR_OPERATION_POINTWISE_DXDESC, dx);
  operation.finalize();
  return operation;
}

// ---- The walk: y = a·x + r + c ----

// What every part works on: an fp32 matrix x, and room for a result y of the same shape.
struct Matrices {
  Layout matrix, perRow, perColumn;
  BoundTensor x, y;
};

DeviceTensor randomInput(Lesson& lesson, const std::string& name, const Layout& layout,
                         uint32_t seed, double radius = 1) {
  return lesson.input(name, CUDNN_DATA_FLOAT, layout, uniform(layout.dims, seed, radius));
}

void scaleAndShift(Lesson& lesson, const Target& target, const Matrices& matrices) {
  // 1. Tensors. The dimensions of size 1 alone say which way each operand is repeated.
  const auto& [matrix, perRow, perColumn, x, y] = matrices;             // (R, C, 1, 1)
  const BoundTensor r = {'r', randomInput(lesson, "r", perRow, 2)};     // (R, 1, 1, 1)
  const BoundTensor c = {'c', randomInput(lesson, "c", perColumn, 3)};  // (1, C, 1, 1)
  float scale = 0;
  const Binding a = {'a', &scale};  // (1, 1, 1, 1), on the host
  const Descriptor scaled = virtualTensor('t', CUDNN_DATA_FLOAT, matrix);
  const Descriptor shifted = virtualTensor('u', CUDNN_DATA_FLOAT, matrix);

  // 2. Pointwise operations make a graph by themselves.
  const Descriptor graph = operationGraph(
      target,
      {pointwise(CUDNN_POINTWISE_MUL, describe(x), scalarTensor(a.uid, matrix.dims.size()), scaled),
       pointwise(CUDNN_POINTWISE_ADD, scaled, describe(r), shifted),
       pointwise(CUDNN_POINTWISE_ADD, shifted, describe(c), describe(y))});

  // 3. The heuristics offer an engine that compiles the whole chain into one kernel.
  const Plan plan = firstPlan(target, graph);

  // 4. The plan gets its workspace, and each UID its address.
  const BoundPlan bound(lesson, target, plan, {x, r, c}, {y}, {a});

  const Array input = x.tensor.read(), byRow = r.tensor.read(), byColumn = c.tensor.read();
  for (const float value : {0.3F, -7.0F}) {
    // 5. Each execution reads the scalar, so a new value needs no new plan and no copy.
    scale = value;
    bound.run();

    // 6. The bound grows by one rounding with each operation.
    const Checked checked = lesson.check(formatted("broadcast with a = %g", scale), y.tensor,
                                         plus(plus(times(given(input), scale), byRow), byColumn));

    // 7. The dump for PyTorch.
    lesson.dump("scale_and_shift", {{"scale", scale}},
                {{"x", input}, {"by_row", byRow}, {"by_column", byColumn}}, {{"y", checked}});
  }
}

// ---- The same walk for other graphs; planStage takes each from its operations to step 4 ----

void activation(Lesson& lesson, const Target& target, const Matrices& matrices,
                const std::string& kind, cudnnPointwiseMode_t mode,
                Expected (*reference)(Expected)) {
  const BoundTensor &x = matrices.x, &y = matrices.y;
  planStage(lesson, target, {kind, {pointwise(mode, describe(x), describe(y))}, {x}, {y}}).run();
  const Array input = x.tensor.read();
  const Checked checked = lesson.check(kind, y.tensor, reference(given(input)));
  lesson.dump("activation", {{"kind", kind}}, {{"x", input}}, {{"y", checked}});
}

void sigmoidGradient(Lesson& lesson, const Target& target, const Matrices& matrices) {
  const BoundTensor x = matrices.x, dx = {'d', matrices.y.tensor};
  const BoundTensor dy = {'g', randomInput(lesson, "dy", matrices.matrix, 1)};
  const Descriptor operation =
      pointwiseBackward(CUDNN_POINTWISE_SIGMOID_BWD, describe(x), describe(dy), describe(dx));
  const Stage stage = {"sigmoid backward", {operation}, {x, dy}, {dx}};
  planStage(lesson, target, stage).run();

  const Array input = x.tensor.read(), gradient = dy.tensor.read();
  lesson.dump(
      "activation_backward", {{"kind", std::string("sigmoid")}}, {{"x", input}, {"dy", gradient}},
      {{"dx", lesson.check(stage.name, dx.tensor, sigmoidBackward(given(input), gradient))}});
}

constexpr size_t kAlongRow = 1;  // the axis that counts columns

void rowSums(Lesson& lesson, const Target& target, const Matrices& matrices) {
  // No attribute names an axis: whatever has size 1 in the output is reduced.
  const BoundTensor& x = matrices.x;
  const BoundTensor sums = {'s', lesson.output("sums", CUDNN_DATA_FLOAT, matrices.perRow)};
  const Descriptor operation = reduction(CUDNN_REDUCE_TENSOR_ADD, describe(x), describe(sums));
  const Plan plan = firstPlan(target, operationGraph(target, {operation}));

  const DeviceTensor ones =
      lesson.input("±1", CUDNN_DATA_FLOAT, matrices.matrix, signs(x.tensor.dims(), 4));
  for (const bool exact : {false, true}) {
    const DeviceTensor& terms = exact ? ones : x.tensor;
    BoundPlan(lesson, target, plan, {{x.uid, terms}}, {sums}).run();
    // This engine has the note TENSOR_CORE but multiplies no matrices, so it gets no TF32 term.
    const Array input = terms.read();
    const Expected expected =
        (exact ? exactly : withinBound)(rowSumReference(input, kAlongRow), CUDNN_DATA_FLOAT, {});
    lesson.dump("reduction", {{"kind", std::string("sum")}, {"axis", kAlongRow}}, {{"x", input}},
                {{"y", lesson.check(exact ? "row sum on ±1" : "row sum", sums.tensor, expected)}});
  }
}

// y = exp(x - max) / Σ exp(x - max). In cuDNN 9.19 a reduction's output cannot feed another
// operation of its graph, so each reduction ends one, and what a later graph needs must go through
// memory.
std::vector<Stage> softmaxStages(Lesson& lesson, const Matrices& matrices) {
  const auto& [matrix, perRow, perColumn, input, y] = matrices;
  const BoundTensor x = {input.uid,
                         lesson.input("logits", CUDNN_DATA_FLOAT, matrix, input.tensor.read())};
  const BoundTensor m = {'m', lesson.output("m", CUDNN_DATA_FLOAT, perRow)};
  const BoundTensor e = {'e', lesson.output("e", CUDNN_DATA_FLOAT, matrix)};
  const BoundTensor s = {'s', lesson.output("s", CUDNN_DATA_FLOAT, perRow)};
  const Descriptor shifted = virtualTensor('d', CUDNN_DATA_FLOAT, matrix);
  const Descriptor exponential = describe(e);  // stored, and also summed
  return {{"maximum", {reduction(CUDNN_REDUCE_TENSOR_MAX, describe(x), describe(m))}, {x}, {m}},
          {"exponential and sum",
           {pointwise(CUDNN_POINTWISE_SUB, describe(x), describe(m), shifted),
            pointwise(CUDNN_POINTWISE_EXP, shifted, exponential),
            reduction(CUDNN_REDUCE_TENSOR_ADD, exponential, describe(s))},
           {x, m},
           {e, s}},
          {"division",
           {pointwise(CUDNN_POINTWISE_DIV, exponential, describe(s), describe(y))},
           {e, s},
           {y}}};
}

void whyNotOneGraph(const Target& target, const Matrices& matrices) {
  const Descriptor x = describe(matrices.x), y = describe(matrices.y);
  const Descriptor top = virtualTensor('m', CUDNN_DATA_FLOAT, matrices.perRow);
  expectRefusal(
      target, "x - max(x) as one graph",
      {reduction(CUDNN_REDUCE_TENSOR_MAX, x, top), pointwise(CUDNN_POINTWISE_SUB, x, top, y)},
      "NOT_SUPPORTED_GRAPH_PATTERN");
}

struct Options {
  Dims matrix;
  bool softmaxOnly, tune, parameters;
};

void walk(Lesson& lesson, const Options& options) {
  const Target target(lesson.gpu().stream(), lesson.gpu().profileJson());
  const int64_t rows = options.matrix[0], columns = options.matrix[1];
  const Layout matrix = matrixLayout(rows, columns);
  const BoundTensor x = {'x', randomInput(lesson, "x", matrix, kInputSeed, 6)};
  const BoundTensor y = {'y', lesson.output("y", CUDNN_DATA_FLOAT, matrix)};
  const Matrices matrices = {matrix, matrixLayout(rows, 1), matrixLayout(1, columns), x, y};
  if (options.parameters) return checkActivationParameters(lesson, target, x, y);
  if (options.softmaxOnly)
    return SoftmaxRun(lesson, target, softmaxStages(lesson, matrices), options.tune).checkAndTime();

  activation(lesson, target, matrices, "relu", CUDNN_POINTWISE_RELU_FWD, relu);
  activation(lesson, target, matrices, "sigmoid", CUDNN_POINTWISE_SIGMOID_FWD, sigmoid);
  activation(lesson, target, matrices, "tanh", CUDNN_POINTWISE_TANH_FWD, course::tanh);
  activation(lesson, target, matrices, "gelu", CUDNN_POINTWISE_GELU_FWD, gelu);
  sigmoidGradient(lesson, target, matrices);
  scaleAndShift(lesson, target, matrices);
  rowSums(lesson, target, matrices);

  const SoftmaxRun softmax(lesson, target, softmaxStages(lesson, matrices), options.tune);
  softmax.checkAndTime();
  softmax.checkExtremeLogits();
  whyNotOneGraph(target, matrices);
  compareDescriptions(lesson, target, x, y);
}

Options readFlags(Flags& flags) {
  Options options = {
      shapeFlag(flags, "x", {128, 1024}, "rows and columns R,C"),
      flags.toggle("softmax-only", "check and time the softmax, and nothing else"),
      flags.toggle("tune", "autotune the softmax's three graphs"),
      flags.toggle("parameters", "check only activations with a slope, clip, alpha or beta")};
  if (options.parameters && (options.softmaxOnly || options.tune))
    throw Invalid("--parameters runs no softmax, so takes no flag for it");
  requireMemory("--x", double(elementCount(options.matrix)), 128);
  return options;
}

}  // namespace

int main(int argc, char** argv) { return runLesson("09-pointwise", argc, argv, readFlags, walk); }
