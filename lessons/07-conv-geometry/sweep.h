// --sweep: random convolutions, each described by the lesson's own `geometry`.
#pragma once

#include "../../common/cases/convolution_sweep.h"
#include "../../common/cudnn/convolution.h"
#include "../../common/reference/convolution.h"
#include "../../common/run/dump_attributes.h"

namespace course {

using Geometry = Descriptor (*)(const ConvolutionShape&, cudnnConvolutionMode_t);

inline void sweepForward(Lesson& lesson, int64_t count, Geometry geometry) {
  ConvolutionSweep sweep(lesson, count);
  for (const ConvolutionProblem& problem : sweep.problems()) {
    const ConvolutionShape& shape = problem.shape;
    const DeviceTensor x = sweep.input(problem, "x", shape.x);
    const DeviceTensor w = sweep.input(problem, "w", shape.w);
    const DeviceTensor y = lesson.output("y", problem.type, problem.layout(shape.y()));
    sweep.attempt(problem, [&] {
      Step step("y");
      step.add(convolutionForward(geometry(shape, CUDNN_CROSS_CORRELATION), step.reads('x', x),
                                  step.reads('w', w), step.writes('y', y)));
      const NumericalNotes notes = sweep.runPrecompiled(step, sumsProducts);

      const Array input = x.read(), filters = w.read();
      const Expected expected =
          withinBound(convolutionReference(shape, input, filters), problem.type, notes);
      lesson.dump("convolution", attributesOf(shape), {{"x", input}, {"w", filters}},
                  {{"y", sweep.check(problem, y, expected)}});
    });
  }
  sweep.print();
}

}  // namespace course
