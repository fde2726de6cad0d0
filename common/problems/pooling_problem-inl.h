// The definitions for pooling_problem.h.
#pragma once

#include "../cases/shape_flags.h"
#include "../cudnn/core/inline.h"
#include "../cudnn/graph.h"
#include "../cudnn/pooling.h"
#include "../reference/pooling.h"
#include "../run/dump_attributes.h"
#include "../run/tuned_plan.h"
#include "pooling_problem.h"

namespace course {

COURSE_INLINE std::string PoolingProblem::format() const {
  return std::string(layout == nhwc ? "NHWC " : "NCHW ") + numberType(type).name();
}

COURSE_INLINE int64_t PoolingProblem::coveredBytes() const {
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

COURSE_INLINE std::vector<PoolingProblem> poolingFlags(Flags& flags, const PoolingShape& fallback) {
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

COURSE_INLINE std::string flagsOf(const PoolingProblem& problem) {
  const auto& [x, window, stride, pad] = problem.shape;
  return formatted(
      "--x %ld,%ld,%ld,%ld --window %ld,%ld --stride %ld,%ld --pad %ld,%ld --dtype %s --layout %s",
      x[0], x[1], x[2], x[3], window[0], window[1], stride[0], stride[1], pad[0], pad[1],
      numberType(problem.type).name(), problem.layout == nhwc ? "nhwc" : "nchw");
}

COURSE_INLINE void dumpPooling(Lesson& lesson, const PoolingShape& shape, const PoolingKind& kind,
                               const std::vector<DumpedInput>& inputs,
                               const std::vector<DumpedOutput>& outputs) {
  if (kind.isMax()) {
    lesson.dump("max_pool", attributesOf(shape), inputs, outputs);
  } else {
    lesson.dump("average_pool", attributesOf(shape, kind.countPadding), inputs, outputs);
  }
}

COURSE_INLINE void PoolingTable::add(const std::string& name, const BoundPlan& plan,
                                     int64_t bytes) {
  const std::optional<double> microseconds = plan.time(name);
  const EngineConfig& config = plan.plan().config;
  table_.add({name, std::to_string(config.engineIndex),
              config.has(CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION) ? "at run time" : "ahead",
              cell(microseconds),
              microseconds ? cell(double(bytes) / *microseconds / 1e3, "%.0f") : "-",
              std::to_string(bytes)});
}

COURSE_INLINE void runTunedMaxPooling(Lesson& lesson, const Target& target,
                                      const PoolingProblem& problem) {
  const auto& [shape, type, layout] = problem;
  const std::string format = problem.format(), name = format + " max";
  const BoundTensor x = {
      'x', lesson.input("x " + format, type, layout(shape.x), uniform(shape.x, kInputSeed))};
  const BoundTensor y = {'y', lesson.output("y " + format, type, layout(shape.y()))};
  const Descriptor operation = poolingForward(poolingMath(shape), describe(x), describe(y));
  const TuningLimits limits = {.candidates = 128, .milliseconds = 4000};  // knobs are many
  const BoundPlan plan = tunedPlan(lesson, target, operationGraph(target, {operation}), {x}, {y},
                                   {}, anyEngine, limits);
  plan.run();

  const Array input = x.tensor.read();
  lesson.dump("max_pool", attributesOf(shape), {{"x", input}},
              {{"y", lesson.check(name, y.tensor, maxPoolReference(shape, input))}});
  PoolingTable table;
  table.add(name, plan, problem.coveredBytes() + y.tensor.bytes());
  table.print();
}

}  // namespace course
