// Lesson 10: max and average pooling, forward and backward.
//
// Builds on lessons 02 and 06. New here: the resample operations, sizes given as fractions, padding
// modes, and the index tensor that carries a maximum's position to the backward pass.

#include "../../common/cases/shape_flags.h"
#include "../../common/cudnn/pooling_backward.h"
#include "../../common/cudnn/refusal_log.h"
#include "../../common/reference/pooling.h"
#include "../../common/run/dump_attributes.h"
#include "../../common/run/steps.h"
#include "../../common/support/table.h"
#include "pooling_problem.h"
#include "sweep.h"

using namespace course;

namespace {

// ---- New descriptors; common/cudnn/pooling.h and pooling_backward.h have them for later use ----

// Resampling also covers upsampling, whose stride is below 1. So every size is a fraction:
// `fractions` turns each n into n/1.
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

// ---- The table and the dump, which all passes share ----

// The bytes of x that lie in some window: a stride can step over the rest.
int64_t coveredBytes(const PoolingProblem& problem) {
  const auto& [shape, type, layout] = problem;
  int64_t bytes = numberType(type).bytes * shape.x[0] * shape.x[1];
  for (size_t axis = 0; axis < 2; ++axis) {
    const int64_t windows = shape.y()[axis + 2];
    int64_t covered = 0, reached = 0;
    for (int64_t i = 0; i < windows; ++i) {
      const int64_t origin = i * shape.stride[axis] - shape.pad[axis];
      const int64_t end = std::min(origin + shape.window[axis], shape.x[axis + 2]);
      covered += end - std::max(origin, reached);
      reached = end;
    }
    bytes *= covered;
  }
  return bytes;
}

// Pooling does next to no arithmetic, so a pass's speed is that of its traffic. `bytes` is what the
// pass must read and write.
Table::Row timedRow(Lesson& lesson, const Step& pass, int64_t bytes) {
  const std::optional<double> microseconds = timeOf(lesson, pass.name(), pass);
  return {pass.name(),
          engineText(pass),
          pass.plan().config.compiles() ? "at run time" : "ahead",
          cell(microseconds),
          microseconds ? cell(double(bytes) / *microseconds / 1e3, "%.0f") : "-",
          std::to_string(bytes)};
}

// PyTorch takes the same arguments for a pass and its gradient.
void dumpPooling(Lesson& lesson, const PoolingShape& shape, const PoolingKind& kind,
                 const std::vector<DumpedInput>& inputs, const std::vector<DumpedOutput>& outputs) {
  if (kind.isMax()) {
    lesson.dump("max_pool", attributesOf(shape), inputs, outputs);
  } else {
    lesson.dump("average_pool", attributesOf(shape, kind.countPadding), inputs, outputs);
  }
}

// ---- The walk: the forward pass ----

// What a forward pass leaves for its backward pass.
struct Layer {
  PoolingProblem problem;
  PoolingKind kind;
  Descriptor math;
  DeviceTensor x, y;
};

Layer forward(Lesson& lesson, const PoolingProblem& problem, const PoolingKind& kind, bool tune,
              Table& table) {
  const Target& target = lesson.target();
  const auto& [shape, type, layout] = problem;
  const std::string format = problem.format();

  // 1. Tensors: x is (N, C, H, W), and y is (N, C, P, Q).
  const DeviceTensor x =
      lesson.input("x " + format, type, layout(shape.x), uniform(shape.x, kInputSeed));
  const DeviceTensor y = lesson.output("y " + format, type, layout(shape.y()));

  // 2. One operation. A maximum pads with -∞, since zeros would beat a window of negatives.
  const Descriptor math =
      resampleMath(shape, kind.mode, kind.isMax() ? CUDNN_NEG_INF_PAD : CUDNN_ZERO_PAD);
  Step step(format + " " + kind.name);
  step.add(resampleForward(math, step.reads('x', x), step.writes('y', y)));

  // 3. In cuDNN 9.19, only FALLBACK has an engine for NCHW. firstPlan asks it when mode A has none.
  const Plan plan = firstPlan(target, step.graph(target));

  // 4. The plan gets its workspace, and each UID its address. The tuner has many knobs to try.
  step.bind(target, plan);
  if (tune) {
    step =
        planned(target, step, {.policy = {.candidates = 128}, .tune = true, .milliseconds = 4000});
  }

  // 5. Execute.
  run(lesson, step);

  // 6. A maximum is one of its inputs, so it must be equal. An average is a short sum.
  const Array input = x.read();
  const Checked checked =
      lesson.check(step.name(), y,
                   kind.isMax() ? maxPoolReference(shape, input)
                                : averagePoolReference(shape, input, kind.countPadding));

  // 7. The dump for PyTorch.
  dumpPooling(lesson, shape, kind, {{"x", input}}, {{"y", checked}});
  table.add(timedRow(lesson, step, coveredBytes(problem) + y.bytes()));
  return {problem, kind, math, x, y};
}

// ---- Training; `planned` is steps 3 and 4 ----

// Max pooling again, with an index. One byte an output then stands in for all of x and y.
DeviceTensor forwardWithIndex(Lesson& lesson, const Layer& layer, Table& table) {
  const auto& [problem, kind, math, x, y] = layer;
  const PoolingShape& shape = problem.shape;
  const cudnnDataType_t indexType = poolingIndexType(shape);  // int8, up to a window of 128
  DeviceTensor index = lesson.output("index", indexType, y.layout());
  Step step(problem.format() + " max with index");
  step.add(resampleForward(math, step.reads('x', x), step.writes('y', y), step.writes('i', index)));
  step = planned(lesson.target(), step);
  run(lesson, step);

  const Array input = x.read();
  const Checked maxima = lesson.check(step.name() + ", y", y, maxPoolReference(shape, input));
  const Checked taps = lesson.check(step.name(), index, maxPoolIndexReference(shape, input));
  dumpPooling(lesson, shape, kind, {{"x", input}}, {{"y", maxima}, {"index", taps}});
  table.add(timedRow(lesson, step, coveredBytes(problem) + y.bytes() + index.bytes()));
  return index;
}

void backward(Lesson& lesson, const Layer& layer, Table& table) {
  const auto& [problem, kind, math, x, y] = layer;
  const auto& [shape, type, layout] = problem;
  const std::string format = problem.format();
  const DeviceTensor dy = lesson.input("dy " + format, type, y.layout(), uniform(shape.y(), 1));
  const DeviceTensor dx = lesson.output("dx", type, x.layout());
  Step step(format + " " + kind.name + " backward");
  int64_t bytes = dy.bytes() + dx.bytes();

  // The two layouts learn the winners in different ways; in 9.19, neither accepts the other's.
  Descriptor operation(CUDNN_BACKEND_OPERATION_RESAMPLE_BWD_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_RESAMPLE_BWD_DESC, math);
  operation.set(CUDNN_ATTR_OPERATION_RESAMPLE_BWD_DYDESC, step.reads('Y', dy));
  operation.set(CUDNN_ATTR_OPERATION_RESAMPLE_BWD_DXDESC, step.writes('X', dx));
  if (!problem.channelsLast()) {
    // A maximum's kernel looks for y's value in each window of x. An average has no use for them;
    // in cuDNN 9.19 it plans without them, but then fails to execute.
    operation.set(CUDNN_ATTR_OPERATION_RESAMPLE_BWD_XDESC, step.reads('x', x));
    operation.set(CUDNN_ATTR_OPERATION_RESAMPLE_BWD_YDESC, step.reads('y', y));
    if (kind.isMax()) bytes += coveredBytes(problem) + y.bytes();
  } else if (kind.isMax()) {  // without the index, cuDNN 9.19's heuristics crash
    const DeviceTensor index = forwardWithIndex(lesson, layer, table);
    operation.set(CUDNN_ATTR_OPERATION_RESAMPLE_BWD_IDXDESC, step.reads('i', index));
    bytes += index.bytes();
  }
  operation.finalize();
  step.add(operation);
  step = planned(lesson.target(), step);
  run(lesson, step);

  const Array input = x.read(), gradient = dy.read();
  const Expected expected = kind.isMax()
                                ? maxPoolBackwardReference(shape, input, gradient)
                                : averagePoolBackwardReference(shape, gradient, kind.countPadding);
  const Checked checked = lesson.check(step.name(), dx, expected);
  dumpPooling(lesson, shape, kind, {{"x", input}, {"dy", gradient}}, {{"dx", checked}});
  table.add(timedRow(lesson, step, bytes));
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
  if (sweep > 0) return sweepPooling(lesson, sweep, kKinds);

  Table table("Pooling passes", {"pass", "engine", "compiled", "µs", "GB/s", "bytes"});
  if (tune) {  // max pooling alone, as the benchmark runs it
    forward(lesson, formats.back(), kKinds.front(), tune, table);
    return table.print();
  }
  for (const PoolingProblem& problem : formats) {
    for (const PoolingKind& kind : kKinds) {
      const Layer layer = forward(lesson, problem, kind, tune, table);
      backward(lesson, layer, table);
    }
  }
  table.print();
  printPaddingModes(lesson.target(), formats.back());
}

// One shape, in NCHW fp32 and in NHWC fp16, or else in the one format of --dtype and --layout.
std::vector<PoolingProblem> poolingFlags(Flags& flags, const PoolingShape& fallback) {
  const PoolingShape shape = {
      .x = shapeFlag(flags, "x", fallback.x, "input N,C,H,W"),
      .window =
          spatialFlag(flags, "window", fallback.window, 2, 1, "the window's height and width"),
      .stride = spatialFlag(flags, "stride", fallback.stride, 2, 1, "the window's step"),
      .pad = spatialFlag(flags, "pad", fallback.pad, 2, 0, "padding around the input")};
  auto padded = double(shape.x[0] * shape.x[1]);
  for (size_t axis = 0; axis < 2; ++axis) {
    if (2 * shape.pad[axis] > shape.window[axis]) {  // PyTorch's rule; no window is then empty
      throw Invalid("--pad is at most half of --window");
    }
    const int64_t size = shape.x[axis + 2] + 2 * shape.pad[axis];
    if (shape.window[axis] > size) throw Invalid("--window is larger than the padded input");
    padded *= double(size);
  }
  // The replay pads x and lays all the windows out side by side; the weights count float64 copies.
  const int64_t outputs = elementCount(shape.y()), taps = elementCount(shape.window);
  requireFits("--x, --window and --stride: the list of windows", {outputs, taps});
  requireMemory("--x, --window and --stride", 14 * padded + double(outputs * (8 + 3 * taps)),
                sizeof(double));

  const PoolingProblem chosen = {
      shape, flags.dataType({CUDNN_DATA_HALF, CUDNN_DATA_BFLOAT16, CUDNN_DATA_FLOAT}),
      flags.layout(nhwc)};
  if (flags.has("dtype") || flags.has("layout")) return {chosen};
  return {{shape, CUDNN_DATA_FLOAT, packed}, chosen};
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
