// --sweep: the data and weight gradients of random convolutions, built with the lesson's own
// descriptors. The bias gradient is left out, since all its engines compile.
#pragma once

#include "../../common/cases/convolution_sweep.h"
#include "../../common/cudnn/convolution.h"
#include "../../common/reference/convolution_gradients.h"
#include "../../common/run/dump_attributes.h"

namespace course {

struct GradientRecipes {
  // From the convolution descriptor, two inputs and the output.
  using Operation = Descriptor (*)(const Descriptor&, const Descriptor&, const Descriptor&,
                                   const Descriptor&);
  Operation data;    // dy, w, dx
  Operation filter;  // x, dy, dw
  ConfigFilter (*wanted)(cudnnDataType_t output);
};

inline void checkGradients(Lesson& lesson, ConvolutionSweep& sweep,
                           const ConvolutionProblem& problem, const GradientRecipes& recipes) {
  const ConvolutionShape& shape = problem.shape;
  const DeviceTensor x = sweep.input(problem, "x", shape.x);
  const DeviceTensor w = sweep.input(problem, "w", shape.w);
  const DeviceTensor dy = sweep.input(problem, "dy", shape.y());
  const Array xValues = x.read(), wValues = w.read(), dyValues = dy.read();
  const Descriptor math = convolutionMath(shape);

  const auto runAndCheck = [&](const Step& step, const DotProducts& sums) {
    const NumericalNotes notes = sweep.runPrecompiled(step, recipes.wanted(problem.type));
    const Checked checked =
        sweep.check(problem, step.tensor('d'), withinBound(sums, problem.type, notes));
    lesson.dump("convolution_gradients", attributesOf(shape),
                {{"x", xValues}, {"w", wValues}, {"dy", dyValues}}, {{step.name(), checked}});
  };

  if (cudnnGetVersion() < 91801 && shape.spatialRank() == 3) {
    lesson.printOnce("skipped 3-D data gradients: before cuDNN 9.18.1, some crash its heuristics");
  } else {
    Step data("dx");
    const DeviceTensor dx = lesson.output("dx", problem.type, x.layout());
    data.add(recipes.data(math, data.reads('y', dy), data.reads('w', w), data.writes('d', dx)));
    sweep.attempt(problem,
                  [&] { runAndCheck(data, dataGradientReference(shape, dyValues, wValues)); });
  }

  Step filter("dw");
  const DeviceTensor dw = lesson.output("dw", problem.type, w.layout());
  filter.add(
      recipes.filter(math, filter.reads('x', x), filter.reads('y', dy), filter.writes('d', dw)));
  sweep.attempt(problem,
                [&] { runAndCheck(filter, weightGradientReference(shape, xValues, dyValues)); });
}

inline void sweepGradients(Lesson& lesson, int64_t count, const GradientRecipes& recipes) {
  ConvolutionSweep sweep(lesson, count);
  for (const ConvolutionProblem& problem : sweep.problems())
    checkGradients(lesson, sweep, problem, recipes);
  sweep.print();
}

}  // namespace course
