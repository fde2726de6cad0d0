// Lesson 14: layer norm and RMS norm, and the rows that break them.
//
// Builds on lesson 13. New here: statistics for each row, a norm with no mean, the type of the
// weights, and inputs chosen to show mistakes that random ones hide.

#include "../../common/cases/shape_flags.h"
#include "../../common/reference/norms.h"
#include "../../common/run/steps.h"
#include "../../common/support/table.h"
#include "sweep.h"

using namespace course;

namespace {

constexpr float kVarianceEpsilon = 1e-5F;

struct Options {
  Dims x;  // rows, columns
  cudnnDataType_t type;
  bool fp32Weights;
  bool timedOnly;
  bool tune;
  int64_t sweep;
};

struct Tensors {
  DeviceTensor x, dy, y, dx;                // (rows, columns, 1, 1)
  DeviceTensor scale, bias, dscale, dbias;  // (1, columns, 1, 1)
  DeviceTensor mean, invStd;                // (rows, 1, 1, 1), fp32
};

// No attribute names the axis to normalize: cuDNN reads it from these shapes.
Tensors allocate(Lesson& lesson, const Options& options) {
  const Layout whole = nhwc({options.x[0], options.x[1], 1, 1});
  const Layout perColumn = nhwc({1, options.x[1], 1, 1});
  const Layout perRow = nhwc({options.x[0], 1, 1, 1});
  const cudnnDataType_t weights = options.fp32Weights ? CUDNN_DATA_FLOAT : options.type;
  return {.x = lesson.input("x", options.type, whole, uniform(whole.dims, kInputSeed, 2, 1)),
          .dy = lesson.input("dy", options.type, whole, uniform(whole.dims, 1, 1, 0.25)),
          .y = lesson.output("y", options.type, whole),
          .dx = lesson.output("dx", options.type, whole),
          .scale = lesson.input("scale", weights, perColumn, uniform(perColumn.dims, 2, 0.5, 1)),
          .bias = lesson.input("bias", weights, perColumn, uniform(perColumn.dims, 3)),
          .dscale = lesson.output("dscale", weights, perColumn),
          .dbias = lesson.output("dbias", weights, perColumn),
          .mean = lesson.output("mean", CUDNN_DATA_FLOAT, perRow),
          .invStd = lesson.output("invStd", CUDNN_DATA_FLOAT, perRow)};
}

// ---- The two passes ----

// Lesson 13's operation, in another mode and with no running statistics.
Step forwardPass(const std::string& name, cudnnBackendNormMode_t mode, const Tensors& tensors) {
  Step step(name + " forward");
  Descriptor norm(CUDNN_BACKEND_OPERATION_NORM_FORWARD_DESCRIPTOR);
  norm.set(CUDNN_ATTR_OPERATION_NORM_FWD_MODE, mode);
  norm.set(CUDNN_ATTR_OPERATION_NORM_FWD_PHASE, CUDNN_NORM_FWD_TRAINING);
  norm.set(CUDNN_ATTR_OPERATION_NORM_FWD_EPSILON_DESC, step.scalar('e', kVarianceEpsilon));
  norm.set(CUDNN_ATTR_OPERATION_NORM_FWD_XDESC, step.reads('x', tensors.x));
  norm.set(CUDNN_ATTR_OPERATION_NORM_FWD_SCALE_DESC, step.reads('s', tensors.scale));
  norm.set(CUDNN_ATTR_OPERATION_NORM_FWD_YDESC, step.writes('y', tensors.y));
  norm.set(CUDNN_ATTR_OPERATION_NORM_FWD_INV_VARIANCE_DESC, step.writes('i', tensors.invStd));
  if (mode == CUDNN_LAYER_NORM) {  // RMS norm has no mean, and usually no bias
    norm.set(CUDNN_ATTR_OPERATION_NORM_FWD_BIAS_DESC, step.reads('b', tensors.bias));
    norm.set(CUDNN_ATTR_OPERATION_NORM_FWD_MEAN_DESC, step.writes('m', tensors.mean));
  }
  norm.finalize();
  step.add(norm);
  return step;
}

// dx needs sums along each row, and dscale and dbias need sums down each column.
Step backwardPass(const std::string& name, cudnnBackendNormMode_t mode, const Tensors& tensors) {
  Step step(name + " backward");
  Descriptor norm(CUDNN_BACKEND_OPERATION_NORM_BACKWARD_DESCRIPTOR);
  norm.set(CUDNN_ATTR_OPERATION_NORM_BWD_MODE, mode);
  norm.set(CUDNN_ATTR_OPERATION_NORM_BWD_XDESC, step.reads('x', tensors.x));
  norm.set(CUDNN_ATTR_OPERATION_NORM_BWD_DYDESC, step.reads('Y', tensors.dy));
  norm.set(CUDNN_ATTR_OPERATION_NORM_BWD_SCALE_DESC, step.reads('s', tensors.scale));
  norm.set(CUDNN_ATTR_OPERATION_NORM_BWD_INV_VARIANCE_DESC, step.reads('i', tensors.invStd));
  norm.set(CUDNN_ATTR_OPERATION_NORM_BWD_DXDESC, step.writes('X', tensors.dx));
  norm.set(CUDNN_ATTR_OPERATION_NORM_BWD_DSCALE_DESC, step.writes('S', tensors.dscale));
  if (mode == CUDNN_LAYER_NORM) {
    norm.set(CUDNN_ATTR_OPERATION_NORM_BWD_MEAN_DESC, step.reads('m', tensors.mean));
    norm.set(CUDNN_ATTR_OPERATION_NORM_BWD_DBIAS_DESC, step.writes('B', tensors.dbias));
  }
  norm.finalize();
  step.add(norm);
  return step;
}

struct NormLayer {
  std::string name;
  bool centred;  // RMS norm subtracts no mean
  Steps passes;  // forward, and perhaps backward

  bool hasBackward() const { return passes.size() > 1; }
};

// ---- Checks, dumps and tables ----

// The inputs as stored. Reading them takes long at the benchmark's size, so it is done once.
struct Inputs {
  Array x, dy, scale, bias;
};

using Checks = std::map<std::string, Checked>;  // by the output's name in the dump

// `rows` names the data, unless it is the ordinary. Checks of named data print only a failure.
Checks checkOutputs(Lesson& lesson, const NormLayer& norm, const Tensors& tensors,
                    const Inputs& values, const std::string& rows = "") {
  Checks checks;
  const auto check = [&](const std::string& name, const DeviceTensor& output, Expected expected) {
    const std::string label = norm.name + " " + name;
    checks[name] = rows.empty()
                       ? lesson.check(label, output, std::move(expected))
                       : lesson.checkQuietly(label + ", " + rows, output, std::move(expected));
  };
  const NormReference reference({tensors.mean.dims(), kVarianceEpsilon, norm.centred}, values.x);
  check("y", tensors.y, reference.y(values.scale, norm.centred ? values.bias : Array()));
  if (norm.centred) check("mean", tensors.mean, reference.mean());
  check("inv_std", tensors.invStd, reference.invStd());
  if (norm.hasBackward()) {
    check("dx", tensors.dx, reference.dx(values.dy, values.scale));
    check("dscale", tensors.dscale, reference.dscale(values.dy, values.scale.dims));
    if (norm.centred) check("dbias", tensors.dbias, reference.dbias(values.dy, values.bias.dims));
  }
  return checks;
}

void dumpNorm(Lesson& lesson, const NormLayer& norm, const Inputs& values, const Checks& checks) {
  std::vector<DumpedInput> inputs = {{"x", values.x}, {"scale", values.scale}};
  if (norm.centred) inputs.push_back({"bias", values.bias});
  if (norm.hasBackward()) inputs.push_back({"dy", values.dy});
  std::vector<DumpedOutput> outputs;
  outputs.reserve(checks.size());
  for (const auto& [name, checked] : checks) outputs.push_back({name, checked});
  lesson.dump(norm.centred ? "layer_norm" : "rms_norm", {{"epsilon", kVarianceEpsilon}}, inputs,
              outputs);
}

Table::Row errorRow(const NormLayer& norm, const std::string& rows, const Checks& checks) {
  Table::Row row = {norm.name, rows};
  for (const char* name : {"inv_std", "y", "dx", "dscale"}) {
    const bool judged = checks.contains(name) && checks.at(name).judged();
    row.push_back(judged ? formatted("%.3f", checks.at(name).comparison.worstRatio) : "-");
  }
  return row;
}

// A pass does a few operations for each element, so its traffic sets its time: x and y forward, and
// x, dy and dx backward. The weights and statistics are too small to count.
Table::Row timeRow(Lesson& lesson, const Step& pass, const Tensors& tensors) {
  const int64_t bytesMoved = (pass.name().ends_with("forward") ? 2 : 3) * tensors.x.bytes();
  const std::optional<double> microseconds = timeOf(lesson, pass.name(), pass);
  return {pass.name(), engineText(pass), cell(microseconds),
          microseconds ? formatted("%.0f", double(bytesMoved) / *microseconds / 1e3) : "-"};
}

// ---- The same plans, on other data ----

// A mean of about 100σ exposes a variance taken as mean(x²) − mean(x)². A variance about the size
// of epsilon exposes an epsilon that is lost, or added outside the root.
struct HardRows {
  const char* name;
  uint32_t seed;
  double radius, centre;
};
constexpr std::array kHardRows = {HardRows{"large mean", 5, 1, 60},
                                  HardRows{"tiny variance", 6, 0.005, 0}};

void tryHardRows(Lesson& lesson, const std::vector<NormLayer>& norms, const Tensors& tensors,
                 Inputs& values, Table& errors) {
  for (const HardRows& rows : kHardRows) {
    tensors.x.write(uniform(tensors.x.dims(), rows.seed, rows.radius, rows.centre));
    values.x = tensors.x.read();
    for (const NormLayer& norm : norms) {
      run(lesson, norm.passes);
      const Checks checks = checkOutputs(lesson, norm, tensors, values, rows.name);
      dumpNorm(lesson, norm, values, checks);
      errors.add(errorRow(norm, rows.name, checks));
    }
  }
}

// One row missing from a column's sum can hide in a tolerance, but not in a sum of ±1. Layer norm
// takes no mean down a column, so a kernel has no cause to scale that sum, and it is exact.
void checkDbiasExactly(Lesson& lesson, const NormLayer& norm, const Tensors& tensors,
                       Inputs& values) {
  values.dy = signs(values.dy.dims, 4);
  tensors.dy.write(values.dy);
  run(lesson, norm.passes);
  const NormReference reference({tensors.mean.dims(), kVarianceEpsilon}, values.x);
  const Expected counted = reference.exactDbias(values.dy, values.bias.dims);
  dumpNorm(lesson, norm, values,
           {{"dbias", lesson.check(norm.name + " dbias on ±1", tensors.dbias, counted)}});
}

// ---- The walk ----

void walk(Lesson& lesson, const Options& options) {
  if (options.sweep > 0) return sweepRowNorms(lesson, options.sweep);
  if (options.type == CUDNN_DATA_BFLOAT16) lesson.needs(kAmpere, "bf16 needs Ampere");
  const Target& target = lesson.target();
  Table errors("Worst error over tolerance", {"norm", "rows", "inv_std", "y", "dx", "dscale"});
  Table times("Time and traffic", {"pass", "engine", "µs", "GB/s"});

  // 1. Tensors, which both norms share.
  const Tensors tensors = allocate(lesson, options);
  Inputs values = {tensors.x.read(), tensors.dy.read(), tensors.scale.read(), tensors.bias.read()};

  std::vector<NormLayer> norms;
  for (const cudnnBackendNormMode_t mode : {CUDNN_LAYER_NORM, CUDNN_RMS_NORM}) {
    const bool centred = mode == CUDNN_LAYER_NORM;
    const std::string name = centred ? "layer norm" : "RMS norm";

    // 2. Operations, each a graph by itself.
    NormLayer norm = {name, centred, forwardPass(name, mode, tensors)};
    if (centred || !options.timedOnly) norm.passes += backwardPass(name, mode, tensors);
    for (Step& pass : norm.passes) {
      // 3. Heuristics: the first-ranked engine that builds.
      const Plan plan = firstPlan(target, pass.graph(target));

      // 4. Its workspace and variant pack. --tune may find a faster plan.
      pass.bind(target, plan);
      if (options.tune) pass = planned(target, pass, {.tune = true, .milliseconds = 1000});
      times.add(timeRow(lesson, pass, tensors));
    }

    // 5. Execute: forward first, since backward reads the statistics that it saves.
    run(lesson, norm.passes);

    // 6. Check every output.
    const Checks checks = checkOutputs(lesson, norm, tensors, values);
    errors.add(errorRow(norm, "ordinary", checks));

    // 7. Dump for PyTorch.
    dumpNorm(lesson, norm, values, checks);
    norms.push_back(norm);
  }

  if (!options.timedOnly) {
    tryHardRows(lesson, norms, tensors, values, errors);
    checkDbiasExactly(lesson, norms.front(), tensors, values);
  }
  errors.print();
  times.print();
}

Options readFlags(Flags& flags) {
  constexpr double kBytesPerElement = 92;
  const Dims x = shapeFlag(flags, "x", {256, 1024}, "rows,columns; each row is normalized");
  // A row's statistics and a column's weights are checked whole, and cost up to three elements.
  requireMemory("--x", double(elementCount(x) + 3 * (x[0] + x[1])), kBytesPerElement);
  Options options = {
      x,
      flags.dataType({CUDNN_DATA_BFLOAT16, CUDNN_DATA_HALF, CUDNN_DATA_FLOAT}),
      flags.toggle("fp32-weights", "keep scale and bias in fp32, whatever x is"),
      flags.toggle("timed-only", "run only the benchmark's three passes, on ordinary rows"),
      flags.toggle("tune", "pick each plan by measuring"),
      soleSweepFlag(flags)};
  flags.explainAs("layernorm", {"x", "dtype"});
  return options;
}

}  // namespace

int main(int argc, char** argv) { return runLesson("14-layernorm", argc, argv, readFlags, walk); }
