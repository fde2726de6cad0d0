// Lesson 08: the gradients of a convolution, and transposed convolution.
//
// Builds on lesson 07. New here: the two backward operations, the reduction operation, and a data
// gradient used as a forward layer.

#include "../../common/cases/convolution_problem.h"
#include "../../common/cudnn/convolution.h"
#include "../../common/reference/convolution_gradients.h"
#include "../../common/run/dump_attributes.h"
#include "../../common/run/steps.h"
#include "../../common/support/table.h"
#include "sweep.h"

using namespace course;

namespace {

// ---- New descriptors; these move to common/cudnn/convolution_backward.h and reduction.h ----

// dx from dy and w. `math` is the forward pass's own: nothing is flipped or inverted by hand.
Descriptor convolutionBackwardData(const Descriptor& math, const Descriptor& dy,
                                   const Descriptor& w, const Descriptor& dx) {
  Descriptor operation(CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_CONV_DESC, math);
  operation.set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, dy);
  operation.set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W, w);
  operation.set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DX, dx);
  operation.set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_ALPHA, 1.0F);
  operation.set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_BETA, 0.0F);
  operation.finalize();
  return operation;
}

// dw from x and dy, summed over the whole batch.
Descriptor convolutionBackwardFilter(const Descriptor& math, const Descriptor& x,
                                     const Descriptor& dy, const Descriptor& dw) {
  Descriptor operation(CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_CONV_DESC, math);
  operation.set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X, x);
  operation.set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY, dy);
  operation.set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW, dw);
  operation.set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_ALPHA, 1.0F);
  operation.set(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_BETA, 0.0F);
  operation.finalize();
  return operation;
}

// There is no list of axes: x is reduced over the dimensions in which y has size 1.
Descriptor reduction(cudnnReduceTensorOp_t mode, const Descriptor& x, const Descriptor& y) {
  Descriptor math(CUDNN_BACKEND_REDUCTION_DESCRIPTOR);
  math.set(CUDNN_ATTR_REDUCTION_OPERATOR, mode);
  math.set(CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_DATA_FLOAT);
  math.finalize();

  Descriptor operation(CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_REDUCTION_DESC, math);
  operation.set(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, x);
  operation.set(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, y);
  operation.finalize();
  return operation;
}

// ---- The three gradients ----

// A gradient's long sums are often split between thread blocks. Atomic additions to a 16-bit output
// round the running sum each time, and no note says how often, so such engines are left out. So are
// Winograd and FFT engines, whose bound is that of the forward pass.
ConfigFilter sumsInFp32(cudnnDataType_t output) {
  return [output](const EngineConfig& config) {
    const bool splitsInOutput = config.has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC) ||
                                config.has(CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION);
    return sumsProducts(config) && (output == CUDNN_DATA_FLOAT || !splitsInOutput);
  };
}

// --tune: a short search, as in lesson 06.
Step tuned(const Target& target, const Step& step, const ConfigFilter& wanted) {
  return planned(
      target, step,
      {.policy = {.candidates = 24}, .wanted = wanted, .tune = true, .milliseconds = 800});
}

Table::Row timedRow(Lesson& lesson, const std::string& label, const Step& step) {
  const bool varies = step.plan().config.has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC);
  return {label,
          toString(step.tensor('d').dims()),
          engineText(step),
          varies ? "yes" : "no",
          std::to_string(step.plan().workspaceBytes),
          cell(timeOf(lesson, label, step))};
}

void runLayer(Lesson& lesson, const ConvolutionProblem& problem, const std::string& prefix,
              bool tune, Table& table) {
  const Target& target = lesson.target();
  const auto& [shape, type, layout] = problem;

  // 1. Tensors: what the forward pass y = conv(x, w) + b saved, and the gradient that came for y.
  const auto input = [&](const std::string& name, const Dims& dims, uint32_t seed) {
    return lesson.input(prefix + name, problem.type, problem.layout(dims), uniform(dims, seed));
  };
  const DeviceTensor x = input("x", shape.x, kInputSeed);
  const DeviceTensor w = input("w", shape.w, kWeightSeed);
  const DeviceTensor dy = input("dy", shape.y(), 1);
  // A gradient has its tensor's dimensions. db is fp32, as a reduction may keep partial sums in it.
  const DeviceTensor dx = lesson.output("dx", type, layout(shape.x));
  const DeviceTensor dw = lesson.output("dw", type, layout(shape.w));
  const DeviceTensor db = lesson.output("db", CUDNN_DATA_FLOAT, layout(shape.bias()));

  // 2. A graph for each. The bias was broadcast from (1, K, 1, 1), so db is dy summed back to that.
  const Descriptor math = convolutionMath(shape);
  Step data("dx"), filter("dw"), bias("db");
  data.add(
      convolutionBackwardData(math, data.reads('y', dy), data.reads('w', w), data.writes('d', dx)));
  filter.add(convolutionBackwardFilter(math, filter.reads('x', x), filter.reads('y', dy),
                                       filter.writes('d', dw)));
  bias.add(reduction(CUDNN_REDUCE_TENSOR_ADD, bias.reads('y', dy), bias.writes('d', db)));

  Steps gradients;
  for (Step step : {data, filter, bias}) {
    const bool isBias = step.name() == bias.name();
    const ConfigFilter wanted = sumsInFp32(step.tensor('d').type());
    try {
      // 3. Each kind of operation has its own engines, numbered from 0.
      const Plan plan = firstPlan(target, step.graph(target), wanted);

      // 4. That plan with its workspace, unless the tuner finds a faster one.
      step.bind(target, plan);
      gradients.push_back(tune && !isBias ? tuned(target, step, wanted) : step);
    } catch (const NoEngine& refusal) {  // cuDNN 9.19 reduces neither NCHW nor 1-D tensors
      if (!isBias || (layout == nhwc && shape.spatialRank() > 1)) throw;
      std::printf("refused %sdb: %s\n", prefix.c_str(),
                  shortened(oneLine(refusal.what()), 200).c_str());
    }
  }

  for (const bool exact : {false, true}) {
    if (exact) {  // a weight gradient's sum is so long that one dropped product hides in its bound
      uint32_t seed = 0;
      for (const DeviceTensor& each : {x, w, dy}) each.write(signs(each.dims(), ++seed));
    }
    const Array xValues = x.read(), wValues = w.read(), dyValues = dy.read();
    for (const Step& step : gradients) {
      // 5. No gradient reads another, so they may run in any order.
      run(lesson, step);

      // 6. All three are dot products, under lesson 04's bound; only their lengths differ.
      const std::string& name = step.name();
      const DotProducts sums = name == "dx"   ? dataGradientReference(shape, dyValues, wValues)
                               : name == "dw" ? weightGradientReference(shape, xValues, dyValues)
                                              : biasGradientReference(shape, dyValues);
      const Checked checked =
          lesson.check(prefix + name + (exact ? " on ±1" : ""), step.tensor('d'),
                       (exact ? exactly : withinBound)(sums, type, step.notes()));

      // 7. PyTorch gets the forward pass and dy, and autograd finds the gradients.
      lesson.dump("convolution_gradients", attributesOf(shape),
                  {{"x", xValues}, {"w", wValues}, {"dy", dyValues}}, {{name, checked}});
      if (!exact) table.add(timedRow(lesson, prefix + name, step));
    }
  }
}

// ConvTranspose2d(32, 16, 3, stride=2, padding=1) is the data gradient of a convolution from 16
// channels to 32. Stride 2 takes both 27 and 28 rows to 14, so the way back is ambiguous: PyTorch
// settles it with output_padding, and cuDNN with the dimensions of dx.
void runTransposed(Lesson& lesson, const ConvolutionProblem& problem) {
  const auto& [shape, type, layout] = problem;
  const Dims small = {4, 32, 14, 10}, filters = {32, 16, 3, 3};
  const DeviceTensor x = lesson.input("transposed x", type, layout(small), uniform(small, 2));
  const DeviceTensor w = lesson.input("transposed w", type, layout(filters), uniform(filters, 3));
  const Array xValues = x.read(), wValues = w.read();
  for (const int64_t extra : {0, 1}) {
    const ConvolutionShape mirror = {
        .x = {4, 16, 27 + extra, 19 + extra}, .w = filters, .prePad = {1, 1}, .stride = {2, 2}};
    const DeviceTensor y = lesson.output("y", type, layout(mirror.x));

    // x stands as dy, and y as dx.
    Step step("transposed, output_padding " + std::to_string(extra));
    step.add(convolutionBackwardData(convolutionMath(mirror), step.reads('y', x),
                                     step.reads('w', w), step.writes('d', y)));
    step = planned(lesson.target(), step, {.wanted = sumsInFp32(type)});
    run(lesson, step);

    const DotProducts sums = dataGradientReference(mirror, xValues, wValues);
    const Checked checked = lesson.check(step.name(), y, withinBound(sums, type, step.notes()));
    lesson.dump("transposed_convolution",
                {{"stride", mirror.stride}, {"padding", mirror.prePad}, {"output_padding", extra}},
                {{"x", xValues}, {"w", wValues}}, {{"y", checked}});
  }
}

struct Options {
  ConvolutionProblem problem;
  bool ownProblem;  // run alone, without the strided and transposed examples
  bool tune;
  int64_t sweep;
};

void walk(Lesson& lesson, const Options& options) {
  const auto& [problem, ownProblem, tune, sweep] = options;
  if (problem.type == CUDNN_DATA_BFLOAT16) lesson.needs(kAmpere, "bf16 needs Ampere");
  const GradientRecipes recipes = {convolutionBackwardData, convolutionBackwardFilter, sumsInFp32};
  if (sweep > 0) return sweepGradients(lesson, sweep, recipes);

  Table table("Gradients", {"gradient", "dims", "engine", "nondeterministic", "workspace", "µs"});
  runLayer(lesson, problem, "", tune, table);
  if (!ownProblem) {
    ConvolutionProblem strided = problem;
    strided.shape.stride = {2, 2};
    runLayer(lesson, strided, "strided ", tune, table);
    runTransposed(lesson, problem);
  }
  table.print();
}

Options readFlags(Flags& flags) {
  Options options = {
      .problem = problemFlags(flags, {.x = {8, 32, 28, 21}, .w = {64, 32, 3, 3}, .prePad = {1, 1}}),
      .ownProblem = hasGeometryFlags(flags),
      .tune = flags.toggle("tune", "autotune the data and weight gradients"),
      .sweep = sweepFlag(flags)};
  if (options.tune && options.sweep > 0) throw Invalid("--tune does not go with --sweep");
  return options;
}

}  // namespace

int main(int argc, char** argv) {
  return runLesson("08-conv-backward", argc, argv, readFlags, walk);
}
