// --parameters: each number of cudnn/pointwise_parameters.h, set to another value than its default.
#pragma once

#include "../../common/cudnn/pointwise_parameters.h"
#include "../../common/run/steps.h"
#include "parametric_activations.h"

namespace course {

// x and y are fp32 matrices, described as [R,C,1,1].
inline void checkActivationParameters(Lesson& lesson, const DeviceTensor& x,
                                      const DeviceTensor& y) {
  struct Case {
    std::string kind;
    ActivationFunction function;
    Expected (*reference)(const Array&, double);
  };
  constexpr double kNumber = 0.75;  // exact in fp32, and no parameter's default
  const std::vector<Case> cases = {
      {"leaky_relu", {.mode = CUDNN_POINTWISE_RELU_FWD, .lowerSlope = kNumber}, leakyReluReference},
      {"clip",
       {.mode = CUDNN_POINTWISE_RELU_FWD, .lowerClip = -kNumber, .upperClip = kNumber},
       clipReference},
      {"elu", {.mode = CUDNN_POINTWISE_ELU_FWD, .eluAlpha = kNumber}, eluReference},
      {"softplus",
       {.mode = CUDNN_POINTWISE_SOFTPLUS_FWD, .softplusBeta = kNumber},
       softplusReference},
      {"swish", {.mode = CUDNN_POINTWISE_SWISH_FWD, .swishBeta = kNumber}, swishReference}};
  const Array input = x.read();
  for (const auto& [kind, function, reference] : cases) {
    Step step(kind);
    step.add(activationForward(function, step.reads('x', x), step.writes('y', y)));
    run(lesson, planned(lesson.target(), step));
    const Checked checked = lesson.check(kind, y, reference(input, kNumber));
    lesson.dump("parametric_activation", {{"kind", kind}, {"parameter", kNumber}}, {{"x", input}},
                {{"y", checked}});
  }

  const DeviceTensor dy = lesson.input("dy", CUDNN_DATA_FLOAT, x.layout(), uniform(x.dims(), 1));
  Step step("leaky_relu backward");
  step.add(activationBackward({.mode = CUDNN_POINTWISE_RELU_BWD, .lowerSlope = kNumber},
                              step.reads('x', x), step.reads('g', dy), step.writes('y', y)));
  run(lesson, planned(lesson.target(), step));
  const Array gradient = dy.read();
  const Checked dx =
      lesson.check(step.name(), y, leakyReluBackwardReference(input, gradient, kNumber));
  lesson.dump("parametric_activation", {{"kind", cases.front().kind}, {"parameter", kNumber}},
              {{"x", input}, {"dy", gradient}}, {{"dx", dx}});
}

}  // namespace course
