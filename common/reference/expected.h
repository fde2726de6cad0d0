// What an output should be, how far arithmetic may move it, and how later steps carry both along.
// docs/tolerances/ derives the formulas.
#pragma once

#include "../cudnn/core/number_type.h"
#include "../cudnn/core/parallel.h"
#include "../support/text.h"
#include "sample.h"

namespace course {

// The relative error of one fp32 operation that may truncate instead of rounding.
inline constexpr double kEpsilon = 0x1p-23;

struct Bounded {
  double value;  // the float64 reference
  double error;  // a: the most that fp32 arithmetic may be off by
};

struct Expected {
  Sample sample;
  std::vector<Bounded> elements;        // one for each sampled output
  std::vector<std::string> derivation;  // printed above the check, a line for each step
  bool exact = false;                   // the output must equal the rounded reference
  bool fromResults = false;             // computed from a kernel's output, so it varies by GPU
  std::vector<std::string> engineTerms = {};  // what the bound allows for this engine alone
};

// Evaluates reference(index) -> Bounded at every sampled output, on all cores.
template <class Reference>
Expected expect(const Sample& sample, const std::string& formula, const Reference& reference) {
  Expected expected{sample, std::vector<Bounded>(size_t(sample.size())), {formula}};
  parallelFor(sample.size(), [&](int64_t i) { expected.elements[i] = reference(sample.index(i)); });
  return expected;
}

// Applies step(bounded, index) -> Bounded to every element: the next operation of a fused graph.
template <class Step>
Expected propagate(Expected expected, const std::string& formula, const Step& step) {
  parallelFor(expected.sample.size(), [&](int64_t i) {
    expected.elements[i] = step(expected.elements[i], expected.sample.index(i));
  });
  if (!expected.exact && !formula.empty()) expected.derivation.push_back(formula);
  return expected;
}

// After a trip through memory as `type`.
Expected storedAs(cudnnDataType_t id, Expected expected);

// After adding a bias or a residual in fp32.
Expected plus(Expected expected, const Array& addend);

// ReLU rounds nothing and never moves two numbers further apart, so the error carries over.
Expected relu(Expected expected);

// For a reference whose input is an earlier step's output, and so varies by GPU.
inline Expected ofResults(Expected expected) {
  expected.fromResults = true;
  return expected;
}

}  // namespace course

#ifndef COURSE_COMPILED
#include "expected-inl.h"
#endif
