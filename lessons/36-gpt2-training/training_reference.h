// The loss, its gradient and AdamW in float64. docs/tolerances/gpt2.md derives the tolerances.
#pragma once

#include "../../common/gpt2/reference.h"
#include "adamw.h"
#include "examples.h"

namespace course::gpt2 {

struct LossAndGradient {
  double loss;     // the mean over all tokens
  Array gradient;  // flat, like the weights
};

// `flat` must outlive the result.
template <class Number>
ReadWeights readerOf(const std::vector<Number>& flat) {
  return [&flat](const Slot& slot) {
    Array values(slot.dims());
    std::copy_n(&flat[slot.first], slot.size(), &values[0]);
    return values;
  };
}

// Every target counts.
LossAndGradient gradientReference(const Shape& shape, const Array& weights,
                                  const Examples& examples);

// For one parameter's gradient, of which `truth` is the reference.
Expected gradientBudget(const Array& truth, const Shape& shape);

struct AdamState {
  Array weights, means, squares;
};

// Clips the gradient and takes one step. Returns the new weights, with a bound for fp32.
Expected adamWReference(const Shape& shape, AdamState& state, const Array& gradient, int64_t step,
                        double rate);

}  // namespace course::gpt2

#ifndef COURSE_COMPILED
#include "training_reference-inl.h"
#endif
