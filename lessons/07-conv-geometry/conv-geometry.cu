// Lesson 07: stride, dilation, padding, groups, and one to three dimensions.
//
// Builds on lesson 04. New here: the rest of the convolution descriptor, groups (which have no
// attribute), true convolution, and how the geometry narrows the choice of engines.

#include "../../common/cases/convolution_problem.h"
#include "../../common/cudnn/convolution.h"
#include "../../common/reference/convolution.h"
#include "../../common/run/dump_attributes.h"
#include "../../common/run/steps.h"
#include "../../common/support/table.h"
#include "sweep.h"

using namespace course;

namespace {

// Each list has one entry for each spatial dimension, outermost first. Along each of them,
//   outputs = (pre + inputs + post - ((taps - 1)·dilation + 1)) / stride + 1, rounded down.
Descriptor geometry(const ConvolutionShape& shape, cudnnConvolutionMode_t mode) {
  Descriptor math(CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
  math.set(CUDNN_ATTR_CONVOLUTION_COMP_TYPE, CUDNN_DATA_FLOAT);
  math.set(CUDNN_ATTR_CONVOLUTION_CONV_MODE, mode);
  math.set(CUDNN_ATTR_CONVOLUTION_SPATIAL_DIMS, int64_t(shape.spatialRank()));
  math.set(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS, shape.prePad);
  math.set(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS, shape.postPad);
  math.set(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES, shape.stride);  // no relation to tensor strides
  math.set(CUDNN_ATTR_CONVOLUTION_DILATIONS, shape.dilation);     // 1, not 0, means none
  math.finalize();
  return math;
}

struct Form {
  std::string name;
  ConvolutionShape shape;
  cudnnConvolutionMode_t mode = CUDNN_CROSS_CORRELATION;
};

// Heights and widths differ, so that exchanging them cannot go unnoticed.
std::vector<Form> tour() {
  const Dims x = {4, 32, 29, 24}, w = {32, 32, 3, 3};
  return {{"plain", {.x = x, .w = w, .prePad = {1, 1}}},
          {"strided", {.x = x, .w = w, .prePad = {1, 1}, .stride = {2, 3}}},
          {"dilated", {.x = x, .w = w, .prePad = {2, 3}, .dilation = {2, 3}}},
          // An even filter keeps the size only if one side gets more zeros than the other.
          {"unequal padding", {.x = x, .w = {32, 32, 2, 4}, .prePad = {0, 1}, .postPad = {1, 2}}},
          // cuDNN 9.19 has no attribute for groups: it divides x's channels by w's.
          {"4 groups", {.x = x, .w = {32, 8, 3, 3}, .prePad = {1, 1}}},
          {"depthwise", {.x = x, .w = {32, 1, 3, 3}, .prePad = {1, 1}}},
          {"odd sizes", {.x = {3, 5, 17, 13}, .w = {7, 5, 5, 3}, .prePad = {2, 0}}},
          {"flipped", {.x = x, .w = w, .prePad = {1, 1}}, CUDNN_CONVOLUTION},
          {"3-D", {.x = {2, 16, 7, 12, 9}, .w = {16, 16, 3, 3, 3}, .prePad = {1, 1, 1}}},
          // The same bytes and the same sums, described with and without a height of 1.
          {"1-D as 2-D", {.x = {4, 32, 1, 301}, .w = {32, 32, 1, 5}, .prePad = {0, 2}}},
          {"1-D", {.x = {4, 32, 301}, .w = {32, 32, 5}, .prePad = {2}}}};
}

// True convolution is cross-correlation with each filter reversed along every spatial axis.
Array flipped(Array w) {
  const int64_t taps = w.size() / (w.dims[0] * w.dims[1]);
  for (auto filter = w.values.begin(); filter != w.values.end(); filter += taps)
    std::reverse(filter, filter + taps);
  return w;
}

Table::Row runForm(Lesson& lesson, const Form& form, cudnnDataType_t type,
                   Flags::LayoutMaker layout) {
  const Target& target = lesson.target();
  const auto& [name, shape, mode] = form;

  // 1. Tensors, of rank 3, 4 or 5: x is (N, C, ...), w is (K, C / groups, ...) and y is (N, K,
  // ...). The backend infers no shapes, so y's is ours to work out.
  const DeviceTensor x =
      lesson.input("x of " + name, type, layout(shape.x), uniform(shape.x, kInputSeed));
  const DeviceTensor w =
      lesson.input("w of " + name, type, layout(shape.w), uniform(shape.w, kWeightSeed));
  const DeviceTensor y = lesson.output("y", type, layout(shape.y()));

  // 2. The same operation, whatever the geometry.
  Step step(name);
  step.add(convolutionForward(geometry(shape, mode), step.reads('x', x), step.reads('w', w),
                              step.writes('y', y)));
  const Descriptor graph = step.graph(target);

  // 3. The geometry decides how many configurations the heuristics offer.
  const size_t offered = allConfigs(target, graph).size();

  // 4. The first one that builds becomes the plan, and gets its workspace. Winograd and FFT engines
  //    are left out: they cannot pass the exact check, which is what finds a misplaced tap.
  const Plan plan = firstPlan(target, graph, sumsProducts);
  step.bind(target, plan);

  std::optional<double> microseconds;
  for (const bool exact : {false, true}) {
    // 5. Execute, on random values and then on ±1.
    if (exact) {
      x.write(signs(shape.x, 1));
      w.write(signs(shape.w, 2));
    }
    run(lesson, step);

    // 6. The reference only cross-correlates, so it may need the filters reversed.
    const bool flips = mode == CUDNN_CONVOLUTION;
    const Array input = x.read(), filters = w.read();
    const DotProducts sums = convolutionReference(shape, input, flips ? flipped(filters) : filters);
    const Checked checked =
        exact ? lesson.check(name + " on ±1", y, exactly(sums, type, step.notes()))
              : lesson.check(name, y, withinBound(sums, type, step.notes()));

    // 7. The dump holds the filters as they are in memory; PyTorch does its own flipping.
    lesson.dump(flips ? "flipped_convolution" : "convolution", attributesOf(shape),
                {{"x", input}, {"w", filters}}, {{"y", checked}});
    if (!exact) microseconds = timeOf(lesson, name, step);
  }

  return {name,
          toString(shape.y()),
          formatted("%.1f", shape.flops() / 1e6),
          std::to_string(offered),
          engineText(step) + (plan.config.compiles() ? ", compiled" : ""),
          cell(microseconds)};
}

struct Options {
  ConvolutionProblem problem;
  bool flip;
  bool ownProblem;  // in place of the tour
  int64_t sweep;
};

void walk(Lesson& lesson, const Options& options) {
  const auto& [shape, type, layout] = options.problem;
  if (type == CUDNN_DATA_BFLOAT16) lesson.needs(kAmpere, "bf16 needs Ampere");
  if (options.sweep > 0) return sweepForward(lesson, options.sweep, geometry);

  const Form own = {"yours", shape, options.flip ? CUDNN_CONVOLUTION : CUDNN_CROSS_CORRELATION};
  Table table("Forms of convolution", {"form", "y", "MFLOP", "configurations", "engine", "µs"});
  for (const Form& form : options.ownProblem ? std::vector{own} : tour()) {
    table.add(runForm(lesson, form, type, layout));
  }
  table.print();
}

Options readFlags(Flags& flags) {
  Options options = {
      .problem = problemFlags(flags, tour().front().shape),
      .flip = flags.toggle("flip", "true convolution; this or any shape flag replaces the tour"),
      .ownProblem = hasGeometryFlags(flags) || flags.has("flip"),
      .sweep = sweepFlag(flags)};
  if (options.flip && options.sweep > 0) throw Invalid("--flip does not go with --sweep");
  return options;
}

}  // namespace

int main(int argc, char** argv) {
  return runLesson("07-conv-geometry", argc, argv, readFlags, walk);
}
