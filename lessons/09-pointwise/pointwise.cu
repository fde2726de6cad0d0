// Lesson 09: pointwise operations, reductions and a stable softmax.
//
// Builds on lessons 05 and 08. New here: graphs with no convolution in them, a backward activation,
// scalars passed by value, and a graph that cuDNN 9.19 accepts and still gets wrong.

#include "../../common/cases/shape_flags.h"
#include "../../common/cudnn/pointwise.h"
#include "../../common/cudnn/reduction.h"
#include "../../common/cudnn/refusal_log.h"
#include "../../common/reference/activations.h"
#include "../../common/reference/softmax.h"
#include "../../common/run/steps.h"
#include "../../common/support/table.h"
#include "legacy_softmax.h"
#include "parameters.h"
#include "tuning.h"

using namespace course;

namespace {

// ---- New descriptors ----

namespace written_out {  // the library has this function too, in common/cudnn/scalar.h

// A by-value tensor becomes a kernel argument. It is fp32, has a 1 for each dimension of its peers,
// and its UID is bound to a float on the host.
Descriptor scalarTensor(int64_t uid, size_t rank) {
  Descriptor result = unfinishedTensor(uid, CUDNN_DATA_FLOAT, packed(Dims(rank, 1)), sizeof(float));
  result.set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, true);
  result.finalize();
  return result;
}

}  // namespace written_out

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

// The rows of a row-major matrix as N, and its columns as C: the form that reductions take.
Layout matrixLayout(int64_t rows, int64_t columns) { return nhwc({rows, columns, 1, 1}); }

// What every part works on: an fp32 matrix x, and room for a result y of the same shape.
struct Matrices {
  Layout matrix, perRow, perColumn;
  DeviceTensor x, y;
};

DeviceTensor randomInput(Lesson& lesson, const std::string& name, const Layout& layout,
                         uint32_t seed, double radius = 1) {
  return lesson.input(name, CUDNN_DATA_FLOAT, layout, uniform(layout.dims, seed, radius));
}

void scaleAndShift(Lesson& lesson, const Matrices& matrices) {
  const Target& target = lesson.target();
  const auto& [matrix, perRow, perColumn, x, y] = matrices;  // x and y are (R, C, 1, 1)

  // 1. Tensors. The dimensions of size 1 alone say which way each operand is repeated.
  Step step("scale and shift");
  const DeviceTensor r = randomInput(lesson, "r", perRow, 2);     // (R, 1, 1, 1)
  const DeviceTensor c = randomInput(lesson, "c", perColumn, 3);  // (1, C, 1, 1)
  const Descriptor scaled = step.edge('t', matrix), shifted = step.edge('u', matrix);

  // A Scalar keeps a number on the host, whose address the step puts in its variant pack. From the
  // next lesson on, these three lines are one: a = step.scalar('a', 0).
  const Scalar scale('a', 0.0F);
  step.add(scale);
  const Descriptor a = written_out::scalarTensor(scale.uid(), matrix.dims.size());  // (1, 1, 1, 1)

  // 2. Pointwise operations make a graph by themselves.
  step.add(pointwise(CUDNN_POINTWISE_MUL, step.reads('x', x), a, scaled));
  step.add(pointwise(CUDNN_POINTWISE_ADD, scaled, step.reads('r', r), shifted));
  step.add(pointwise(CUDNN_POINTWISE_ADD, shifted, step.reads('c', c), step.writes('y', y)));

  // 3. The heuristics offer an engine that compiles the whole chain into one kernel.
  const Plan plan = firstPlan(target, step.graph(target));

  // 4. The plan gets its workspace, and each UID its address.
  step.bind(target, plan);

  const Array input = x.read(), byRow = r.read(), byColumn = c.read();
  for (const float value : {0.3F, -7.0F}) {
    // 5. Each execution reads the scalar, so a new value needs no new plan and no copy.
    step.set(scale.uid(), value);
    run(lesson, step);

    // 6. The bound grows by one rounding with each operation.
    const Checked checked = lesson.check(formatted("broadcast with a = %g", value), y,
                                         plus(plus(times(given(input), value), byRow), byColumn));

    // 7. The dump for PyTorch.
    lesson.dump("scale_and_shift", {{"scale", value}},
                {{"x", input}, {"by_row", byRow}, {"by_column", byColumn}}, {{"y", checked}});
  }
}

// ---- The same walk for other graphs; `planned` is steps 3 and 4 ----

void activation(Lesson& lesson, const Matrices& matrices, const std::string& kind,
                cudnnPointwiseMode_t mode, Expected (*reference)(Expected)) {
  Step step(kind);
  step.add(pointwise(mode, step.reads('x', matrices.x), step.writes('y', matrices.y)));
  run(lesson, planned(lesson.target(), step));

  const Array input = matrices.x.read();
  const Checked checked = lesson.check(kind, matrices.y, reference(given(input)));
  lesson.dump("activation", {{"kind", kind}}, {{"x", input}}, {{"y", checked}});
}

void sigmoidGradient(Lesson& lesson, const Matrices& matrices) {
  const DeviceTensor &x = matrices.x, &dx = matrices.y;
  const DeviceTensor dy = randomInput(lesson, "dy", matrices.matrix, 1);
  Step step("sigmoid backward");
  step.add(pointwiseBackward(CUDNN_POINTWISE_SIGMOID_BWD, step.reads('x', x), step.reads('g', dy),
                             step.writes('d', dx)));
  run(lesson, planned(lesson.target(), step));

  const Array input = x.read(), gradient = dy.read();
  const Checked checked = lesson.check(step.name(), dx, sigmoidBackward(given(input), gradient));
  lesson.dump("activation_backward", {{"kind", std::string("sigmoid")}},
              {{"x", input}, {"dy", gradient}}, {{"dx", checked}});
}

constexpr size_t kAlongRow = 1;  // the axis that counts columns

void rowSums(Lesson& lesson, const Matrices& matrices) {
  // No attribute names an axis: whatever has size 1 in the output is reduced.
  const DeviceTensor sums = lesson.output("sums", CUDNN_DATA_FLOAT, matrices.perRow);
  Step step("row sum");
  step.add(reduction(CUDNN_REDUCE_TENSOR_ADD, step.reads('x', matrices.x), step.writes('s', sums)));
  step = planned(lesson.target(), step);

  const DeviceTensor ones =
      lesson.input("±1", CUDNN_DATA_FLOAT, matrices.matrix, signs(matrices.x.dims(), 4));
  for (const bool exact : {false, true}) {
    if (exact) step.rebind('x', ones);  // the same plan, on other memory
    run(lesson, step);

    // This engine has the note TENSOR_CORE but multiplies no matrices, so it gets no TF32 term.
    const Array input = step.tensor('x').read();
    const Expected expected =
        (exact ? exactly : withinBound)(rowSumReference(input, kAlongRow), CUDNN_DATA_FLOAT, {});
    const Checked checked = lesson.check(exact ? "row sum on ±1" : "row sum", sums, expected);
    lesson.dump("reduction", {{"kind", std::string("sum")}, {"axis", kAlongRow}}, {{"x", input}},
                {{"y", checked}});
  }
}

// ---- Softmax ----

struct Softmax {
  DeviceTensor x, m, y;  // the logits, each row's maximum, and the result
  Steps steps;
};

// y = exp(x - max) / Σ exp(x - max). In cuDNN 9.19 a reduction's output cannot feed another
// operation of its graph, so each reduction ends one, and what a later graph needs must go through
// memory.
Softmax threeGraphs(Lesson& lesson, const Matrices& matrices) {
  const auto& [matrix, perRow, perColumn, input, y] = matrices;
  const DeviceTensor x = lesson.input("logits", CUDNN_DATA_FLOAT, matrix, input.read());
  const DeviceTensor m = lesson.output("m", CUDNN_DATA_FLOAT, perRow);
  const DeviceTensor e = lesson.output("e", CUDNN_DATA_FLOAT, matrix);
  const DeviceTensor s = lesson.output("s", CUDNN_DATA_FLOAT, perRow);

  Step maximum("maximum");
  maximum.add(reduction(CUDNN_REDUCE_TENSOR_MAX, maximum.reads('x', x), maximum.writes('m', m)));

  Step sum("exponential and sum");
  const Descriptor shifted = sum.edge('d', matrix);
  const Descriptor exponential = sum.writes('e', e);  // stored, and also summed
  sum.add(pointwise(CUDNN_POINTWISE_SUB, sum.reads('x', x), sum.reads('m', m), shifted));
  sum.add(pointwise(CUDNN_POINTWISE_EXP, shifted, exponential));
  sum.add(reduction(CUDNN_REDUCE_TENSOR_ADD, exponential, sum.writes('s', s)));

  Step division("division");
  division.add(pointwise(CUDNN_POINTWISE_DIV, division.reads('e', e), division.reads('s', s),
                         division.writes('y', y)));
  return {x, m, y, planned(lesson.target(), Steps{maximum, sum, division})};
}

void runAndCheck(Lesson& lesson, const std::string& label, const Softmax& softmax) {
  run(lesson, softmax.steps);
  const Array logits = softmax.x.read();
  const Checked checked = lesson.check(label, softmax.y, softmaxReference(logits, kAlongRow));
  lesson.dump("softmax", {{"axis", kAlongRow}}, {{"x", logits}}, {{"y", checked}});
}

int64_t bytesMoved(const Steps& steps) {
  int64_t bytes = 0;
  for (const Step& step : steps) {
    for (const Step::Operand& input : step.inputs()) bytes += input.tensor.bytes();
    for (const Step::Operand& output : step.outputs()) bytes += output.tensor.bytes();
  }
  return bytes;
}

// Each graph's time and traffic, beside those of one legacy call.
void printTraffic(Lesson& lesson, const Softmax& softmax, const Steps& beforeTuning) {
  const int64_t matrixBytes = softmax.x.bytes();
  Table table("Softmax, graph by graph", {"graph", "matrices moved", "µs", "bytes", "GB/s"});
  const auto addRow = [&](const std::string& name, int64_t bytes, std::optional<double> time) {
    table.add({name, formatted("%.0f", double(bytes) / double(matrixBytes)), cell(time),
               std::to_string(bytes), time ? cell(double(bytes) / *time / 1e3, "%.0f") : "-"});
  };

  const Steps& steps = softmax.steps;
  for (const Step& step : steps)
    addRow(step.name(), bytesMoved(step), timeOf(lesson, step.name(), step));
  if (!beforeTuning.empty()) {
    addRow("all three, untuned", bytesMoved(steps),
           lesson.time("softmax, untuned", [&] { beforeTuning.launch(); }));
  }
  addRow("all three", bytesMoved(steps), lesson.time("softmax", [&] { steps.launch(); }));
  // One kernel need only read x and write y, if it holds a row on the chip in between.
  addRow("cudnnSoftmaxForward", 2 * matrixBytes, timeLegacySoftmax(lesson, softmax.x, softmax.y));
  table.print();
}

Softmax runSoftmax(Lesson& lesson, const Matrices& matrices, bool tune) {
  Softmax softmax = threeGraphs(lesson, matrices);
  const Steps beforeTuning = tune ? softmax.steps : Steps();
  if (tune) softmax.steps = tunedAsAWhole(lesson, softmax.steps);
  runAndCheck(lesson, "softmax", softmax);
  printTraffic(lesson, softmax, beforeTuning);
  return softmax;
}

// At ±100 the softmax must hold, and must fail without its maximum.
void checkExtremeLogits(Lesson& lesson, const Softmax& softmax) {
  const auto& [x, m, y, steps] = softmax;

  // Even rows lie near 100, where exp overflows fp32, and odd rows near -100, where it underflows.
  Array logits = x.read();
  for (int64_t i = 0; i < logits.size(); ++i) {
    logits[i] += indexOf(i, logits.dims)[0] % 2 == 0 ? 100 : -100;
  }
  x.write(logits);
  logits = x.read();  // as rounded to fp32
  runAndCheck(lesson, "softmax near ±100", softmax);
  const Checked maxima = lesson.check("row maximum", m, rowMaxReference(logits, kAlongRow));
  lesson.dump("reduction", {{"kind", std::string("max")}, {"axis", kAlongRow}}, {{"x", logits}},
              {{"y", maxima}});

  // Subtracting 0 instead of the maximum gives the textbook formula, exp(x) / Σ exp(x).
  m.write(Array(m.dims(), 0));
  run(lesson, {steps[1], steps[2]});
  const Checked naive = lesson.measureError("naive", y, softmaxReference(logits, kAlongRow));
  if (!naive.judged()) return;
  std::printf("without the maximum: %ld of %ld outputs are not finite\n",
              naive.comparison.nonFinite, logits.size());
  lesson.require(!naive.comparison.held(), "softmax without the maximum fails near ±100");
}

// ---- Graphs that cuDNN 9.19 refuses, or accepts and gets wrong ----

// The plan, or nothing after printing the last reason that holds `expected`. Any other refusal is
// thrown.
std::optional<Plan> planUnlessRefused(const Target& target, const Step& step,
                                      const std::string& expected, const PlanPolicy& policy = {}) {
  const std::string& name = step.name();
  RefusalLog log;
  std::vector<std::string> reasons;
  try {
    return firstPlan(target, step.graph(target), policy);
  } catch (const NoEngine& refusal) {
    reasons.emplace_back(refusal.what());
  } catch (const CudnnError& refusal) {
    reasons.emplace_back(refusal.what());
  }
  for (const std::string& logged : log.take()) reasons.push_back(logged);
  for (auto reason = reasons.rbegin(); reason != reasons.rend(); ++reason) {
    if (reason->find(expected) == std::string::npos) continue;
    std::printf("refused %s: %s\n", name.c_str(), shortened(oneLine(*reason), 140).c_str());
    return std::nullopt;
  }
  throw std::runtime_error(name + " was refused, but not for " + expected + ": " + reasons.back());
}

void whyNotOneGraph(const Target& target, const Matrices& matrices) {
  Step step("x - max(x) as one graph");
  const Descriptor x = step.reads('x', matrices.x), y = step.writes('y', matrices.y);
  const Descriptor maximum = step.edge('m', matrices.perRow);
  step.add(reduction(CUDNN_REDUCE_TENSOR_MAX, x, maximum));
  step.add(pointwise(CUDNN_POINTWISE_SUB, x, maximum, y));
  if (planUnlessRefused(target, step, "NOT_SUPPORTED_GRAPH_PATTERN"))
    std::printf("this cuDNN takes %s\n", step.name().c_str());
}

// The same ReLU on the same bytes, described in four ways. What comes out is reported and not
// judged: the verdict must hold whether or not this cuDNN has the bug of 9.19.
void compareDescriptions(Lesson& lesson, const DeviceTensor& x, const DeviceTensor& y) {
  const Target& target = lesson.target();
  const int64_t rows = x.dims()[0], columns = x.dims()[1];
  const Expected expected = relu(given(x.read()));
  Table table("One ReLU, four descriptions", {"form", "strides", "cuDNN", "unwritten", "result"});
  for (const auto& [form, layout] : {std::pair{"[R,C,1,1]", x.layout()},
                                     {"[1,R,C]", packed({1, rows, columns})},
                                     {"[1,R,C,1]", packed({1, rows, columns, 1})},  // NCHW
                                     {"[R,C]", packed({rows, columns})}}) {
    Step step(form);
    step.add(pointwise(CUDNN_POINTWISE_RELU_FWD, step.reads('x', x.view("x", layout)),
                       step.writes('y', y.view("y", layout))));
    const std::optional<Plan> plan = planUnlessRefused(target, step, "", kEvenKnownFaults);
    std::string unwritten = "-", result = "-";
    if (plan) {
      step.bind(target, *plan);
      run(lesson, step);  // y starts as NaN
      if (const Checked seen = lesson.measureError(form, y, expected); seen.judged()) {
        unwritten = formatted("%ld of %ld", seen.comparison.nonFinite, rows * columns);
        result = seen.comparison.held() ? "right" : "wrong";
      }
    }
    table.add({form, toString(layout.strides), plan ? "accepts" : "refuses", unwritten, result});
  }
  table.print();
  if (!lesson.gpu().present()) std::puts("only a GPU can show a kernel's bug: the replay has none");
}

struct Options {
  Dims matrix;
  bool softmaxOnly, tune, parameters;
};

void walk(Lesson& lesson, const Options& options) {
  const int64_t rows = options.matrix[0], columns = options.matrix[1];
  const Layout matrix = matrixLayout(rows, columns);
  const DeviceTensor x = randomInput(lesson, "x", matrix, kInputSeed, 6);
  const DeviceTensor y = lesson.output("y", CUDNN_DATA_FLOAT, matrix);
  const Matrices matrices = {matrix, matrixLayout(rows, 1), matrixLayout(1, columns), x, y};
  if (options.parameters) return checkActivationParameters(lesson, x, y);
  if (options.softmaxOnly) {
    runSoftmax(lesson, matrices, options.tune);
    return;
  }

  activation(lesson, matrices, "relu", CUDNN_POINTWISE_RELU_FWD, relu);
  activation(lesson, matrices, "sigmoid", CUDNN_POINTWISE_SIGMOID_FWD, sigmoid);
  activation(lesson, matrices, "tanh", CUDNN_POINTWISE_TANH_FWD, course::tanh);
  activation(lesson, matrices, "gelu", CUDNN_POINTWISE_GELU_FWD, gelu);
  sigmoidGradient(lesson, matrices);
  scaleAndShift(lesson, matrices);
  rowSums(lesson, matrices);

  const Softmax softmax = runSoftmax(lesson, matrices, options.tune);
  checkExtremeLogits(lesson, softmax);
  whyNotOneGraph(lesson.target(), matrices);
  compareDescriptions(lesson, x, y);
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
