// A problem's tensors in memory, and what its result should be. docs/tolerances/chains.md has the
// bound.
#pragma once

#include "../cases/shape_flags.h"
#include "../reference/activations.h"
#include "../reference/attention.h"
#include "../reference/convolution_gradients.h"
#include "../reference/matmul.h"
#include "../reference/norms.h"
#include "../run/dump_attributes.h"
#include "../run/steps.h"
#include "problem_tensors.h"

namespace course {

// Empty if the problem can be checked.
std::string whyUncheckable(const Problem& problem, const ProblemTensors& tensors);

// False where docs/tolerances/convolution-gradients.md has no bound: a miss then proves nothing.
bool boundCovers(const Problem& problem, const EngineConfig& config);

// One set of inputs, with a reference that is computed once for all engines.
class ProblemData {
 public:
  ProblemData(Lesson& lesson, const Problem& problem, const ProblemTensors& tensors, bool onSigns);

  const DeviceTensor& result() const { return outputs.front().tensor; }
  std::string label() const { return result().name() + suffix(); }

  Expected expected(const NumericalNotes& notes) const;

  // Whether a result outside expected() shows the engine to be wrong. However often a sum of ±1 is
  // rounded to 16 bits, it stays exact while it cannot pass 1/u.
  bool missIsProof(const EngineConfig& config) const;

  void dump(Lesson& lesson, const Checked& checked) const;

  std::vector<Step::Operand> inputs, outputs;

 private:
  std::string suffix() const { return onSigns_ ? " on ±1" : ""; }
  const Array& at(const std::string& name) const { return stored_.at(name); }

  DotProducts dotProductReference() const;

  Expected otherReference(const ProblemTensors& tensors) const;

  Expected afterStep(size_t number, Expected value) const;

  Problem problem_;
  bool onSigns_;
  std::map<std::string, Array> stored_;
  std::optional<DotProducts> sums_;
  Expected bounded_;
};

}  // namespace course

#ifndef COURSE_COMPILED
#include "problem_reference-inl.h"
#endif
