// The definitions for pointwise_cases.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "../cudnn/graph.h"
#include "../cudnn/pointwise.h"
#include "../cudnn/pointwise_parameters.h"
#include "../cudnn/refusal_log.h"
#include "../reference/activations.h"
#include "../reference/parametric_activations.h"
#include "../support/table.h"
#include "pointwise_cases.h"

namespace course {

COURSE_INLINE void checkActivationParameters(Lesson& lesson, const Target& target,
                                             const BoundTensor& x, const BoundTensor& y) {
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
  const Array input = x.tensor.read();
  for (const auto& [kind, function, reference] : cases) {
    const Descriptor operation = activationForward(function, describe(x), describe(y));
    planStage(lesson, target, {kind, {operation}, {x}, {y}}).run();
    lesson.dump("parametric_activation", {{"kind", kind}, {"parameter", kNumber}}, {{"x", input}},
                {{"y", lesson.check(kind, y.tensor, reference(input, kNumber))}});
  }

  const std::string name = "leaky_relu backward";
  const BoundTensor dy = {
      'g', lesson.input("dy", CUDNN_DATA_FLOAT, x.tensor.layout(), uniform(input.dims, 1))};
  const Descriptor operation =
      activationBackward({.mode = CUDNN_POINTWISE_RELU_BWD, .lowerSlope = kNumber}, describe(x),
                         describe(dy), describe(y));
  planStage(lesson, target, {name, {operation}, {x, dy}, {y}}).run();
  const Array gradient = dy.tensor.read();
  const Checked dx =
      lesson.check(name, y.tensor, leakyReluBackwardReference(input, gradient, kNumber));
  lesson.dump("parametric_activation", {{"kind", cases.front().kind}, {"parameter", kNumber}},
              {{"x", input}, {"dy", gradient}}, {{"dx", dx}});
}

// The plan, or nothing after printing the last reason that holds `expected`.
COURSE_INLINE std::optional<Plan> planUnlessRefused(const Target& target, const std::string& name,
                                                    const std::vector<Descriptor>& operations,
                                                    const std::string& expected,
                                                    const PlanPolicy& policy = {}) {
  RefusalLog log;
  std::vector<std::string> reasons;
  try {
    return firstPlan(target, operationGraph(target, operations), policy);
  } catch (const NoEngine& refusal) {
    reasons.emplace_back(refusal.what());
  } catch (const CudnnError& refusal) {
    reasons.emplace_back(refusal.what());
  }
  for (const std::string& logged : log.take()) reasons.push_back(logged);
  for (auto reason = reasons.rbegin(); reason != reasons.rend(); ++reason) {
    if (reason->find(expected) == std::string::npos) continue;
    std::printf("refused %s: %s\n", name.c_str(), shortened(oneLine(*reason), 140).c_str());
    return std::nullopt;
  }
  throw std::runtime_error(name + " was refused, but not for " + expected + ": " + reasons.back());
}

COURSE_INLINE void expectRefusal(const Target& target, const std::string& name,
                                 const std::vector<Descriptor>& operations,
                                 const std::string& expected) {
  if (planUnlessRefused(target, name, operations, expected))
    std::printf("this cuDNN takes %s\n", name.c_str());
}

COURSE_INLINE void compareDescriptions(Lesson& lesson, const Target& target, const BoundTensor& x,
                                       const BoundTensor& y) {
  const int64_t rows = x.tensor.dims()[0], columns = x.tensor.dims()[1];
  const Expected expected = relu(given(x.tensor.read()));
  Table table("One ReLU, four descriptions", {"form", "strides", "cuDNN", "unwritten", "result"});
  for (const auto& [form, layout] : {std::pair{"[R,C,1,1]", x.tensor.layout()},
                                     {"[1,R,C]", packed({1, rows, columns})},
                                     {"[1,R,C,1]", packed({1, rows, columns, 1})},  // NCHW
                                     {"[R,C]", packed({rows, columns})}}) {
    const Descriptor operation =
        pointwise(CUDNN_POINTWISE_RELU_FWD, tensor(x.uid, CUDNN_DATA_FLOAT, layout),
                  tensor(y.uid, CUDNN_DATA_FLOAT, layout));
    const std::optional<Plan> plan =
        planUnlessRefused(target, form, {operation}, "", kEvenKnownFaults);
    std::string unwritten = "-", result = "-";
    if (plan) {
      BoundPlan(lesson, target, *plan, {x}, {y}).run();  // y starts as NaN
      if (const Checked seen = lesson.measureError(form, y.tensor, expected); seen.judged()) {
        unwritten = formatted("%ld of %ld", seen.comparison.nonFinite, rows * columns);
        result = seen.comparison.held() ? "right" : "wrong";
      }
    }
    table.add({form, toString(layout.strides), plan ? "accepts" : "refuses", unwritten, result});
  }
  table.print();
  if (!lesson.gpu().present()) std::puts("only a GPU can show a kernel's bug: the replay has none");
}

}  // namespace course
