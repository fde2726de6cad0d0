// The loss, its gradient and AdamW in float64. docs/tolerances/gpt2.md derives AdamW's bound.
#pragma once

#include "adamw.h"
#include "reference.h"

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

// `targets` has the right next token for each row.
LossAndGradient gradientReference(const Shape& shape, const Array& weights,
                                  const TokenLists& sequences, const Dims& targets);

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
