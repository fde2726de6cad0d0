// Lesson 11's linear layer, y = GELU(x·wᵀ + bias): its data, the table of its forms, and the search
// for the fastest.
#pragma once

#include "../cases/matmul_problem.h"
#include "../reference/activations.h"
#include "../reference/matmul.h"
#include "../run/engine_names.h"
#include "../run/tuned_plan.h"
#include "../support/table.h"

namespace course {

struct LinearLayer {
  BoundTensor x, w, bias, y;  // (1, M, K), (1, N, K), (1, 1, N) and (1, M, N)

  std::vector<BoundTensor> inputs() const { return {x, w, bias}; }
};

LinearLayer randomLinearLayer(Lesson& lesson, const MatmulShape& shape, cudnnDataType_t type);

// Runs, checks, dumps and times plans for one layer, with a row of a table for each.
class LayerForms {
 public:
  // Makes the graph of a layer with the tanh formula.
  using GraphOf = std::function<Descriptor(const LinearLayer&)>;

  LayerForms(Lesson& lesson, const Target& target, const LinearLayer& layer);

  void add(const std::string& name, const Plan& plan, Gelu formula);

  // The same values, with the bias or the weights stored in another way.
  void addOtherStorage(const GraphOf& graphOf);

  // Two ways to the tanh formula: a knob search on `graph`, and the cuBLASLt engine's kernels.
  void addFastest(const Descriptor& graph, const std::vector<Plan>& cublasLtPlans);

  void print() const { table_.print(); }

 private:
  BoundPlan bind(const LinearLayer& layer, const Plan& plan) const;

  // Whether an engine takes such a form is what the experiment asks, so a refusal is an answer.
  void addUnlessRefused(const std::string& name, const LinearLayer& form, const GraphOf& graphOf);

  void addRow(const std::string& name, const BoundPlan& bound, Gelu formula);

  // A plan has no trial if there is no GPU, or if it was refused when it first ran.
  static void printFinalists(const std::vector<Plan>& plans, const std::vector<Trial>& trials);

  Lesson* lesson_;
  const Target* target_;
  LinearLayer layer_;
  DotProducts sums_;  // x·wᵀ, which all forms share
  Table table_;
};

}  // namespace course

#ifndef COURSE_COMPILED
#include "linear_layer-inl.h"
#endif
