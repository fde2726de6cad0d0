// The definitions for linear_layer.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "linear_layer.h"

namespace course {

COURSE_INLINE LinearLayer randomLinearLayer(Lesson& lesson, const MatmulShape& shape,
                                            cudnnDataType_t type) {
  const auto [m, n, k] = shape;
  // Sums with a deviation of 1 fall where GELU bends.
  const Array weights = uniform({1, n, k}, kWeightSeed, 3 / std::sqrt(double(k)));
  return {{'x', lesson.input("x", type, packed({1, m, k}), uniform({1, m, k}, kInputSeed))},
          {'w', lesson.input("w", type, packed(weights.dims), weights)},
          {'b', lesson.input("bias", type, packed({1, 1, n}), uniform({1, 1, n}, 1))},
          {'y', lesson.output("y", type, packed({1, m, n}))}};
}

COURSE_INLINE LayerForms::LayerForms(Lesson& lesson, const Target& target, const LinearLayer& layer)
    : lesson_(&lesson),
      target_(&target),
      layer_(layer),
      sums_(matmulReference(layer.x.tensor.read(), transposed(layer.w.tensor.read()))),
      table_("Bias and GELU", {"form", "engine", "workspace", "result fits", "µs"}) {}

COURSE_INLINE void LayerForms::add(const std::string& name, const Plan& plan, Gelu formula) {
  addRow(name, bind(layer_, plan), formula);
}

COURSE_INLINE void LayerForms::addOtherStorage(const GraphOf& graphOf) {
  const DeviceTensor &w = layer_.w.tensor, &bias = layer_.bias.tensor;
  const Layout byColumns = transposed(packed({1, w.dims()[2], w.dims()[1]}), 1, 2);
  LinearLayer wideBias = layer_, otherOrder = layer_;
  wideBias.bias.tensor = lesson_->input("bias", CUDNN_DATA_FLOAT, bias.layout(), bias.read());
  otherOrder.w.tensor = lesson_->input("w", w.type(), byColumns, w.read());
  addUnlessRefused("tanh, fp32 bias", wideBias, graphOf);
  addUnlessRefused("tanh, w as (K, N)", otherOrder, graphOf);
}

COURSE_INLINE void LayerForms::addFastest(const Descriptor& graph,
                                          const std::vector<Plan>& cublasLtPlans) {
  const BoundPlan searched = tunedPlan(*lesson_, *target_, graph, layer_.inputs(), {layer_.y});
  std::vector<Plan> plans = {searched.plan()};
  plans.insert(plans.end(), cublasLtPlans.begin(), cublasLtPlans.end());

  Trials trials(*lesson_, *target_, layer_.inputs(), {layer_.y});
  trials.restBeforeEach();
  const Tuning tuning = {searched.untuned().plan(), timedInTurns(plans, trials)};
  printFinalists(plans, tuning.trials);
  const Plan winner = trials.finals(tuning).winner;
  searched.untuned().time("tuned, untuned");
  addRow("tuned", bind(layer_, winner), Gelu::kTanh);
}

COURSE_INLINE BoundPlan LayerForms::bind(const LinearLayer& layer, const Plan& plan) const {
  return {*lesson_, *target_, plan, layer.inputs(), {layer.y}};
}

COURSE_INLINE void LayerForms::addUnlessRefused(const std::string& name, const LinearLayer& form,
                                                const GraphOf& graphOf) {
  try {
    addRow(name, bind(form, firstPlan(*target_, graphOf(form))), Gelu::kTanh);
  } catch (const NeedsOtherCudnn&) {
    throw;
  } catch (const NoEngine& refusal) {
    reportRefusedForm(name, refusal.what());
  } catch (const CudnnError& error) {
    if (!error.notSupported()) throw;
    reportRefusedForm(name, error.what());
  }
}

COURSE_INLINE void LayerForms::addRow(const std::string& name, const BoundPlan& bound,
                                      Gelu formula) {
  bound.run();
  const Array x = layer_.x.tensor.read(), w = layer_.w.tensor.read();
  const Array bias = layer_.bias.tensor.read();
  const DeviceTensor& y = layer_.y.tensor;
  const Expected sum = withinBound(sums_, y.type(), bound.notes());
  const Expected biased = plus(sum, bias);
  // cuBLASLt has one GELU, whatever the graph says, and may run its epilogue as a second kernel.
  const Checked checked = lesson_->check(
      name, y,
      isCublasLt(bound.plan().config) ? eitherGelu(plus(storedAs(y.type(), sum), bias), formula)
                                      : gelu(biased, formula));
  lesson_->dump("linear_gelu", {{"approximate", approximationOf(formula)}},
                {{"x", x}, {"w", w}, {"bias", bias}}, {{"y", checked}});

  std::string fit = "-";
  if (checked.judged()) fit = nearerFormula(biased, checked.result) == Gelu::kErf ? "erf" : "tanh";
  table_.add({name, matmulEngineOf(bound.plan()), std::to_string(bound.plan().workspaceBytes), fit,
              cell(bound.time(name))});
}

COURSE_INLINE void LayerForms::printFinalists(const std::vector<Plan>& plans,
                                              const std::vector<Trial>& trials) {
  Table table("Finalists", {"engine", "knobs", "workspace", "µs"});
  for (const Plan& plan : plans) {
    std::optional<double> microseconds;
    for (const Trial& trial : trials) {
      if (trial.plan.descriptor.raw() == plan.descriptor.raw()) microseconds = trial.microseconds;
    }
    table.add({matmulEngineOf(plan), namesOf(knobsOf(plan.config)),
               std::to_string(plan.workspaceBytes), cell(microseconds)});
  }
  table.print();
}

}  // namespace course
