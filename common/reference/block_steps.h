// Steps of today's blocks in float64, and the budget for a block as a whole.
// docs/tolerances/blocks.md derives the bounds.
#pragma once

#include "activations.h"

namespace course {

// x is (tokens, heads, D), and the tables are (tokens, 1, D/2).
Expected rotaryReference(const Array& x, const Array& cos, const Array& sin);

Expected siluOf(Expected x);

Expected hardswishOf(Expected x);

Expected relu6Of(Expected x);

// Element by element; both have the same sample.
Expected productOf(Expected a, const Expected& b);

// For outputs that `roundings` steps lie behind, each rounding to `type`. `values` has one for each
// of the sample's outputs.
Expected withinBudget(const Sample& sample, const std::vector<double>& values, int64_t roundings,
                      cudnnDataType_t type);

// For a parameter's gradient, seen as a matrix with a row for each output, in a network that rounds
// that often on the way forward.
Expected withinGradientBudget(const Array& truth, int64_t rows, int64_t roundings,
                              cudnnDataType_t type);

// The values of a reference that has every output.
Array valuesIn(const Expected& whole);

}  // namespace course

#ifndef COURSE_COMPILED
#include "block_steps-inl.h"
#endif
