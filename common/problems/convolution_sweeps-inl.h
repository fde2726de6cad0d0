// The definitions for convolution_sweeps.h.
#pragma once

#include "../cudnn/convolution.h"
#include "../cudnn/core/inline.h"
#include "../cudnn/graph.h"
#include "../reference/convolution.h"
#include "../reference/convolution_gradients.h"
#include "../run/dump_attributes.h"
#include "../run/stage.h"
#include "convolution_sweeps.h"

namespace course {

// Runs the stage on the best precompiled engine that is wanted, and returns that engine.
COURSE_INLINE EngineConfig runPrecompiled(Lesson& lesson, const Target& target, const Stage& stage,
                                          const ConfigFilter& wanted) {
  const auto precompiled = [&](const EngineConfig& config) {
    return wanted(config) && !config.has(CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION);
  };
  const Plan plan = firstPlan(target, operationGraph(target, stage.operations), precompiled);
  BoundPlan(lesson, target, plan, stage.inputs, stage.outputs).run();
  return plan.config;
}

COURSE_INLINE void sweepForward(Lesson& lesson, const Target& target, int64_t count,
                                GeometryStep geometry, const ConfigFilter& wanted) {
  ConvolutionSweep sweep(lesson, count);
  for (const ConvolutionProblem& problem : sweep.problems()) {
    const ConvolutionShape& shape = problem.shape;
    const BoundTensor x = {'x', sweep.input(problem, "x", shape.x)};
    const BoundTensor w = {'w', sweep.input(problem, "w", shape.w)};
    const BoundTensor y = {'y', lesson.output("y", problem.type, problem.layout(shape.y()))};
    sweep.attempt(problem, [&] {
      const Descriptor operation = convolutionForward(geometry(shape, CUDNN_CROSS_CORRELATION),
                                                      describe(x), describe(w), describe(y));
      const EngineConfig engine =
          runPrecompiled(lesson, target, {"y", {operation}, {x, w}, {y}}, wanted);
      const Array input = x.tensor.read(), filters = w.tensor.read();
      const Expected expected = withinBound(convolutionReference(shape, input, filters),
                                            problem.type, engine.numericalNotes);
      lesson.dump("convolution", attributesOf(shape), {{"x", input}, {"w", filters}},
                  {{"y", sweep.check(problem, y.tensor, expected)}});
    });
  }
  sweep.print();
}

COURSE_INLINE void sweepGradients(Lesson& lesson, const Target& target, int64_t count,
                                  const GradientSteps& steps) {
  ConvolutionSweep sweep(lesson, count);
  for (const ConvolutionProblem& problem : sweep.problems()) {
    const ConvolutionShape& shape = problem.shape;
    const BoundTensor x = {'x', sweep.input(problem, "x", shape.x)};
    const BoundTensor w = {'w', sweep.input(problem, "w", shape.w)};
    const BoundTensor dy = {'y', sweep.input(problem, "dy", shape.y())};
    const Array input = x.tensor.read(), filters = w.tensor.read(), gradient = dy.tensor.read();

    const auto attempt = [&](const std::string& name, const Dims& dims,
                             GradientSteps::Operation build, const std::vector<BoundTensor>& inputs,
                             const DotProducts& sums) {
      const BoundTensor output = {'d', lesson.output(name, problem.type, problem.layout(dims))};
      const Stage stage = {name,
                           {build(convolutionMath(shape), describe(inputs[0]), describe(inputs[1]),
                                  describe(output))},
                           inputs,
                           {output}};
      sweep.attempt(problem, [&] {
        const EngineConfig engine =
            runPrecompiled(lesson, target, stage, steps.wanted(problem.type));
        const Expected expected = withinBound(sums, problem.type, engine.numericalNotes);
        lesson.dump("convolution_gradients", attributesOf(shape),
                    {{"x", input}, {"w", filters}, {"dy", gradient}},
                    {{name, sweep.check(problem, output.tensor, expected)}});
      });
    };
    if (cudnnGetVersion() < 91801 && shape.spatialRank() == 3) {
      lesson.printOnce(
          "skipped 3-D data gradients: before cuDNN 9.18.1, some crash its heuristics");
    } else {
      attempt("dx", shape.x, steps.data, {dy, w}, dataGradientReference(shape, gradient, filters));
    }
    attempt("dw", shape.w, steps.filter, {x, dy}, weightGradientReference(shape, input, gradient));
  }
  sweep.print();
}

}  // namespace course
