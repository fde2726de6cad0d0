// Lesson 10: max and average pooling, forward and backward.
//
// Builds on lessons 02 and 06. New here: the resample operations, sizes given as fractions, padding
// modes, and the index tensor that carries a maximum's position to the backward pass.

#include "../../common/cudnn/graph.h"
#include "../../common/cudnn/pooling_backward.h"
#include "../../common/cudnn/refusal_log.h"
#include "../../common/problems/pooling_sweep.h"
#include "../../common/reference/pooling.h"

using namespace course;

namespace {

// ---- New descriptors; common/cudnn/pooling.h and pooling_backward.h have them for later use ----

// Resampling also covers upsampling, whose stride is below 1. So every size is a fraction.
Descriptor resampleMath(const PoolingShape& shape, cudnnResampleMode_t mode,
                        cudnnPaddingMode_t padding) {
  Descriptor math(CUDNN_BACKEND_RESAMPLE_DESCRIPTOR);
  math.set(CUDNN_ATTR_RESAMPLE_MODE, mode);
  math.set(CUDNN_ATTR_RESAMPLE_PADDING_MODE, padding);
  math.set(CUDNN_ATTR_RESAMPLE_COMP_TYPE, CUDNN_DATA_FLOAT);
  math.set(CUDNN_ATTR_RESAMPLE_NAN_PROPAGATION, CUDNN_PROPAGATE_NAN);  // as PyTorch does
  math.set(CUDNN_ATTR_RESAMPLE_SPATIAL_DIMS, int64_t(shape.window.size()));
  math.set(CUDNN_ATTR_RESAMPLE_WINDOW_DIMS, fractions(shape.window));
  math.set(CUDNN_ATTR_RESAMPLE_STRIDES, fractions(shape.stride));
  math.set(CUDNN_ATTR_RESAMPLE_PRE_PADDINGS, fractions(shape.pad));
  math.set(CUDNN_ATTR_RESAMPLE_POST_PADDINGS, fractions(shape.pad));
  math.finalize();
  return math;
}

// `index` has y's dimensions, and receives each maximum's row-major position in its window.
Descriptor resampleForward(const Descriptor& math, const Descriptor& x, const Descriptor& y,
                           const std::optional<Descriptor>& index = {}) {
  Descriptor operation(CUDNN_BACKEND_OPERATION_RESAMPLE_FWD_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_RESAMPLE_FWD_DESC, math);
  operation.set(CUDNN_ATTR_OPERATION_RESAMPLE_FWD_XDESC, x);
  operation.set(CUDNN_ATTR_OPERATION_RESAMPLE_FWD_YDESC, y);
  if (index) operation.set(CUDNN_ATTR_OPERATION_RESAMPLE_FWD_IDXDESC, *index);
  operation.finalize();
  return operation;
}

// A name, a mode, and whether the reference counts the padding when it divides.
const std::vector<PoolingKind> kKinds = {
    {"max", CUDNN_RESAMPLE_MAXPOOL, false},
    {"average with padding", CUDNN_RESAMPLE_AVGPOOL_INCLUDE_PADDING, true},
    {"average inside", CUDNN_RESAMPLE_AVGPOOL_EXCLUDE_PADDING, false}};

// ---- The walk: the forward pass ----

// What a forward pass leaves for its backward pass.
struct Layer {
  PoolingProblem problem;
  PoolingKind kind;
  Descriptor math;
  BoundTensor x, y;
};

Layer forward(Lesson& lesson, const Target& target, const PoolingProblem& problem,
              const PoolingKind& kind, PoolingTable& table) {
  // 1. Tensors: x is (N, C, H, W), and y is (N, C, P, Q).
  const auto& [shape, type, layout] = problem;
  const std::string format = problem.format(), name = format + " " + kind.name;
  const BoundTensor x = {
      'x', lesson.input("x " + format, type, layout(shape.x), uniform(shape.x, kInputSeed))};
  const BoundTensor y = {'y', lesson.output("y " + format, type, layout(shape.y()))};

  // 2. One operation. A maximum pads with -∞, since zeros would beat a window of negatives.
  const Descriptor math =
      resampleMath(shape, kind.mode, kind.isMax() ? CUDNN_NEG_INF_PAD : CUDNN_ZERO_PAD);
  const Descriptor graph =
      operationGraph(target, {resampleForward(math, describe(x), describe(y))});

  // 3. In cuDNN 9.19, only FALLBACK has an engine for NCHW. firstPlan asks it when mode A has none.
  const Plan plan = firstPlan(target, graph);

  // 4. The plan gets its workspace, and each UID its address.
  const BoundPlan bound(lesson, target, plan, {x}, {y});

  // 5. Execute.
  bound.run();
  table.add(name, bound, problem.coveredBytes() + y.tensor.bytes());

  // 6. A maximum is one of its inputs, so it must be equal. An average is a short sum.
  const Array input = x.tensor.read();
  const Checked checked =
      lesson.check(name, y.tensor,
                   kind.isMax() ? maxPoolReference(shape, input)
                                : averagePoolReference(shape, input, kind.countPadding));

  // 7. The dump for PyTorch.
  dumpPooling(lesson, shape, kind, {{"x", input}}, {{"y", checked}});
  return {problem, kind, math, x, y};
}

// ---- Training; planStage takes each graph from its operations to step 4 ----

// Max pooling again, with an index. One byte an output then stands in for all of x and y.
BoundTensor forwardWithIndex(Lesson& lesson, const Target& target, const Layer& layer,
                             PoolingTable& table) {
  const auto& [problem, kind, math, x, y] = layer;
  const PoolingShape& shape = problem.shape;
  const std::string name = problem.format() + " max with index";
  BoundTensor index = {'i', lesson.output("index", poolingIndexType(shape), y.tensor.layout())};
  const Descriptor operation = resampleForward(math, describe(x), describe(y), describe(index));
  const BoundPlan plan = planStage(lesson, target, {name, {operation}, {x}, {y, index}});
  plan.run();
  table.add(name, plan, problem.coveredBytes() + y.tensor.bytes() + index.tensor.bytes());

  const Array input = x.tensor.read();
  const Checked maxima = lesson.check(name + ", y", y.tensor, maxPoolReference(shape, input));
  const Checked taps = lesson.check(name, index.tensor, maxPoolIndexReference(shape, input));
  dumpPooling(lesson, shape, kind, {{"x", input}}, {{"y", maxima}, {"index", taps}});
  return index;
}

void backward(Lesson& lesson, const Target& target, const Layer& layer, PoolingTable& table) {
  const auto& [problem, kind, math, x, y] = layer;
  const auto& [shape, type, layout] = problem;
  const std::string format = problem.format(), name = format + " " + kind.name + " backward";
  const BoundTensor dy = {
      'Y', lesson.input("dy " + format, type, layout(shape.y()), uniform(shape.y(), 1))};
  const BoundTensor dx = {'X', lesson.output("dx", type, layout(shape.x))};
  std::vector<BoundTensor> inputs = {dy};
  int64_t bytes = dy.tensor.bytes() + dx.tensor.bytes();

  // The two layouts learn the winners in different ways; in 9.19, neither accepts the other's.
  Descriptor operation(CUDNN_BACKEND_OPERATION_RESAMPLE_BWD_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_RESAMPLE_BWD_DESC, math);
  operation.set(CUDNN_ATTR_OPERATION_RESAMPLE_BWD_DYDESC, describe(dy));
  operation.set(CUDNN_ATTR_OPERATION_RESAMPLE_BWD_DXDESC, describe(dx));
  if (!problem.channelsLast()) {
    // A maximum's kernel looks for y's value in each window of x. An average has no use for them;
    // in cuDNN 9.19 it plans without them, but then fails to execute.
    operation.set(CUDNN_ATTR_OPERATION_RESAMPLE_BWD_XDESC, describe(x));
    operation.set(CUDNN_ATTR_OPERATION_RESAMPLE_BWD_YDESC, describe(y));
    inputs.insert(inputs.end(), {x, y});
    if (kind.isMax()) bytes += problem.coveredBytes() + y.tensor.bytes();
  } else if (kind.isMax()) {  // without the index, cuDNN 9.19's heuristics crash
    const BoundTensor index = forwardWithIndex(lesson, target, layer, table);
    operation.set(CUDNN_ATTR_OPERATION_RESAMPLE_BWD_IDXDESC, describe(index));
    inputs.push_back(index);
    bytes += index.tensor.bytes();
  }
  operation.finalize();
  const BoundPlan plan = planStage(lesson, target, {name, {operation}, inputs, {dx}});
  plan.run();
  table.add(name, plan, bytes);

  const Array input = x.tensor.read(), gradient = dy.tensor.read();
  const Expected expected = kind.isMax()
                                ? maxPoolBackwardReference(shape, input, gradient)
                                : averagePoolBackwardReference(shape, gradient, kind.countPadding);
  dumpPooling(lesson, shape, kind, {{"x", input}, {"dy", gradient}},
              {{"dx", lesson.check(name, dx.tensor, expected)}});
}

// Every pairing of mode and padding finalizes. Only the heuristics tell which have an engine.
void printPaddingModes(const Target& target, const PoolingProblem& problem) {
  const auto& [shape, type, layout] = problem;
  const Descriptor x = tensor('x', type, layout(shape.x)), y = tensor('y', type, layout(shape.y()));
  Table table("Padding modes", {"pooling", "ZERO_PAD", "NEG_INF_PAD", "EDGE_VAL_PAD"});
  RefusalLog log;
  for (const PoolingKind& kind : kKinds) {
    Table::Row row = {kind.name};
    for (const auto padding : {CUDNN_ZERO_PAD, CUDNN_NEG_INF_PAD, CUDNN_EDGE_VAL_PAD}) {
      const Descriptor operation = resampleForward(resampleMath(shape, kind.mode, padding), x, y);
      const bool taken = !allConfigs(target, operationGraph(target, {operation})).empty();
      row.emplace_back(taken ? "accepted" : "refused");
    }
    table.add(row);
  }
  table.print();
  const std::vector<std::string> reasons = log.take();
  if (!reasons.empty()) std::printf("the last refusal: %s\n", oneLine(reasons.back()).c_str());
}

struct Options {
  std::vector<PoolingProblem> formats;  // of one shape
  bool tune;
  int64_t sweep;
};

void walk(Lesson& lesson, const Options& options) {
  const auto& [formats, tune, sweep] = options;
  if (formats.back().type == CUDNN_DATA_BFLOAT16) lesson.needs(kAmpere, "bf16 needs Ampere");
  const Target target(lesson.gpu().stream(), lesson.gpu().profileJson());
  if (sweep > 0) return sweepPooling(lesson, target, sweep, kKinds);
  if (tune) return runTunedMaxPooling(lesson, target, formats.back());

  PoolingTable table;
  for (const PoolingProblem& problem : formats) {
    for (const PoolingKind& kind : kKinds) {
      const Layer layer = forward(lesson, target, problem, kind, table);
      backward(lesson, target, layer, table);
    }
  }
  table.print();
  printPaddingModes(target, formats.back());
}

Options readFlags(Flags& flags) {
  // The window of ResNet's stem: neighbours overlap, and those at the border reach the padding.
  const PoolingShape stem = {
      .x = {4, 64, 56, 56}, .window = {3, 3}, .stride = {2, 2}, .pad = {1, 1}};
  return {poolingFlags(flags, stem), flags.toggle("tune", "run only max pooling, autotuned"),
          soleSweepFlag(flags)};
}

}  // namespace

int main(int argc, char** argv) { return runLesson("10-pooling", argc, argv, readFlags, walk); }
