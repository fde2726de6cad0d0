// Lesson 08: the gradients of a convolution, and transposed convolution.
//
// Builds on lesson 07. New here: the two backward operations, the reduction operation, and a data
// gradient used as a forward layer.

#include "../../common/cudnn/convolution.h"
#include "../../common/cudnn/graph.h"
#include "../../common/problems/convolution_sweeps.h"
#include "../../common/problems/gradient_table.h"
#include "../../common/reference/convolution_gradients.h"
#include "../../common/run/dump_attributes.h"
#include "../../common/run/stage.h"
#include "../../common/run/tuned_plan.h"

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

constexpr TuningLimits kLimits = {.candidates = 24, .milliseconds = 800};

void runLayer(Lesson& lesson, const Target& target, const ConvolutionProblem& problem,
              const std::string& prefix, bool tune, Table& table) {
  // 1. Tensors: what the forward pass y = conv(x, w) + b saved, and the gradient that came for y.
  const auto& [shape, type, layout] = problem;
  const auto input = [&](const std::string& name, const Dims& dims, uint32_t seed) {
    return lesson.input(prefix + name, problem.type, problem.layout(dims), uniform(dims, seed));
  };
  const BoundTensor x = {'x', input("x", shape.x, kInputSeed)};
  const BoundTensor w = {'w', input("w", shape.w, kWeightSeed)};
  const BoundTensor dy = {'y', input("dy", shape.y(), 1)};
  // A gradient has its tensor's dimensions. db is fp32, as a reduction may keep partial sums in it.
  const BoundTensor dx = {'d', lesson.output("dx", type, layout(shape.x))};
  const BoundTensor dw = {'d', lesson.output("dw", type, layout(shape.w))};
  const BoundTensor db = {'d', lesson.output("db", CUDNN_DATA_FLOAT, layout(shape.bias()))};

  // 2. A graph for each. The bias was broadcast from (1, K, 1, 1), so db is dy summed back to that.
  const Descriptor math = convolutionMath(shape);
  const std::vector<Stage> gradients = {
      {"dx",
       {convolutionBackwardData(math, describe(dy), describe(w), describe(dx))},
       {dy, w},
       {dx}},
      {"dw",
       {convolutionBackwardFilter(math, describe(x), describe(dy), describe(dw))},
       {x, dy},
       {dw}},
      {"db", {reduction(CUDNN_REDUCE_TENSOR_ADD, describe(dy), describe(db))}, {dy}, {db}}};

  std::vector<BoundPlan> plans;
  for (const auto& [name, operations, inputs, outputs] : gradients) {
    const Descriptor graph = operationGraph(target, operations);
    const ConfigFilter wanted = sumsInFp32(outputs.front().tensor.type());
    try {
      // 3. Each kind of operation has its own engines, numbered from 0.
      const Plan plan = firstPlan(target, graph, wanted);
      // 4. That plan with its workspace, or the fastest that a short search finds.
      plans.push_back(tune && name != "db"
                          ? tunedPlan(lesson, target, graph, inputs, outputs, {}, wanted, kLimits)
                          : BoundPlan(lesson, target, plan, inputs, outputs));
    } catch (const NoEngine& refusal) {  // cuDNN 9.19 reduces neither NCHW nor 1-D tensors
      if (name != "db" || (layout == nhwc && shape.spatialRank() > 1)) throw;
      std::printf("refused %sdb: %s\n", prefix.c_str(),
                  shortened(oneLine(refusal.what()), 200).c_str());
    }
  }

  for (const bool exact : {false, true}) {
    if (exact) {  // a weight gradient's sum is so long that one dropped product hides in its bound
      uint32_t seed = 0;
      for (const DeviceTensor& each : {x.tensor, w.tensor, dy.tensor})
        each.write(signs(each.dims(), ++seed));
    }
    const Array xValues = x.tensor.read(), wValues = w.tensor.read(), dyValues = dy.tensor.read();
    for (size_t i = 0; i < plans.size(); ++i) {
      // 5. No gradient reads another, so they may run in any order.
      const DeviceTensor& output = gradients[i].outputs.front().tensor;
      const std::string& name = output.name();
      plans[i].run();

      // 6. All three are dot products, under lesson 04's bound; only their lengths differ.
      const DotProducts sums = name == "dx"   ? dataGradientReference(shape, dyValues, wValues)
                               : name == "dw" ? weightGradientReference(shape, xValues, dyValues)
                                              : biasGradientReference(shape, dyValues);
      const Checked checked =
          lesson.check(prefix + name + (exact ? " on ±1" : ""), output,
                       (exact ? exactly : withinBound)(sums, type, plans[i].notes()));

      // 7. PyTorch gets the forward pass and dy, and autograd finds the gradients.
      lesson.dump("convolution_gradients", attributesOf(shape),
                  {{"x", xValues}, {"w", wValues}, {"dy", dyValues}}, {{name, checked}});
      if (!exact) table.add(timedRow(prefix + name, output.dims(), plans[i]));
    }
  }
}

// ConvTranspose2d(32, 16, 3, stride=2, padding=1) is the data gradient of a convolution from 16
// channels to 32. Stride 2 takes both 27 and 28 rows to 14, so the way back is ambiguous: PyTorch
// settles it with output_padding, and cuDNN with the dimensions of dx.
void runTransposed(Lesson& lesson, const Target& target, const ConvolutionProblem& problem) {
  const auto& [shape, type, layout] = problem;
  const Dims small = {4, 32, 14, 10}, filters = {32, 16, 3, 3};
  const BoundTensor x = {'y', lesson.input("transposed x", type, layout(small), uniform(small, 2))};
  const BoundTensor w = {'w',
                         lesson.input("transposed w", type, layout(filters), uniform(filters, 3))};
  const Array xValues = x.tensor.read(), wValues = w.tensor.read();
  for (const int64_t extra : {0, 1}) {
    const ConvolutionShape mirror = {
        .x = {4, 16, 27 + extra, 19 + extra}, .w = filters, .prePad = {1, 1}, .stride = {2, 2}};
    const BoundTensor y = {'d', lesson.output("y", type, layout(mirror.x))};
    const Descriptor operation =  // x stands as dy, and y as dx
        convolutionBackwardData(convolutionMath(mirror), describe(x), describe(w), describe(y));
    const Plan plan = firstPlan(target, operationGraph(target, {operation}), sumsInFp32(type));
    BoundPlan(lesson, target, plan, {x, w}, {y}).run();

    const DotProducts sums = dataGradientReference(mirror, xValues, wValues);
    const Checked checked =
        lesson.check("transposed, output_padding " + std::to_string(extra), y.tensor,
                     withinBound(sums, type, plan.config.numericalNotes));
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
  const Target target(lesson.gpu().stream(), lesson.gpu().profileJson());
  const GradientSteps steps = {convolutionBackwardData, convolutionBackwardFilter, sumsInFp32};
  if (sweep > 0) return sweepGradients(lesson, target, sweep, steps);

  Table table = gradientTable();
  runLayer(lesson, target, problem, "", tune, table);
  if (!ownProblem) {
    ConvolutionProblem strided = problem;
    strided.shape.stride = {2, 2};
    runLayer(lesson, target, strided, "strided ", tune, table);
    runTransposed(lesson, target, problem);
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
