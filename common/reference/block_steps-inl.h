// The definitions for block_steps.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "block_steps.h"

namespace course {

COURSE_INLINE Expected rotaryReference(const Array& x, const Array& cos, const Array& sin) {
  const int64_t half = x.dims[2] / 2;
  return expect(
      chooseSample(x.dims, 2), "a = 2·ε·(|x·cos| + |partner·sin|)",
      [&](const Index& at) -> Bounded {
        const bool inFirstHalf = at[2] < half;
        const Index angle = {at[0], 0, at[2] % half};
        const double partner = x.at({at[0], at[1], inFirstHalf ? at[2] + half : at[2] - half});
        const double own = x.at(at) * cos.at(angle), other = partner * sin.at(angle);
        return {inFirstHalf ? own - other : own + other,
                2 * kEpsilon * (std::abs(own) + std::abs(other))};
      });
}

COURSE_INLINE Expected siluOf(Expected x) {
  constexpr double kSteepest = 1.1;  // near x = 2.4
  return propagate(std::move(x), "SiLU: a = 1.1·a + |x|·(the error of sigmoid) + ε·|ref|",
                   [](Bounded input, const Index&) -> Bounded {
                     const double y = input.value * logistic(input.value);
                     const double ofGate = sigmoidOf({input.value, 0}).error;
                     const double own = (std::abs(input.value) + input.error) * ofGate;
                     return {y, kSteepest * input.error + own + kEpsilon * std::abs(y)};
                   });
}

COURSE_INLINE Expected hardswishOf(Expected x) {
  constexpr double kSteepest = 1.5;  // just below x = 3
  return propagate(
      std::move(x), "hardswish: a = 1.5·a + 4·ε·|x|", [](Bounded input, const Index&) -> Bounded {
        const double y = input.value * std::clamp(input.value + 3, 0.0, 6.0) / 6;
        return {y, kSteepest * input.error + 4 * kEpsilon * (std::abs(input.value) + input.error)};
      });
}

COURSE_INLINE Expected relu6Of(Expected x) {
  return propagate(std::move(x), "", [](Bounded input, const Index&) -> Bounded {
    return {std::clamp(input.value, 0.0, 6.0), input.error};
  });
}

COURSE_INLINE Expected productOf(Expected a, const Expected& b) {
  for (size_t i = 0; i < a.elements.size(); ++i) {
    const Bounded left = a.elements[i], right = b.elements[i];
    const double value = left.value * right.value;
    const double carried =
        std::abs(left.value) * right.error + (std::abs(right.value) + right.error) * left.error;
    a.elements[i] = {value, carried + kEpsilon * (std::abs(value) + carried)};
  }
  a.derivation.emplace_back("product: each factor's error times the other factor, + ε·|ref|");
  return a;
}

COURSE_INLINE Expected withinBudget(const Sample& sample, const std::vector<double>& values,
                                    int64_t roundings, cudnnDataType_t type) {
  double squares = 0;
  for (const double value : values) squares += value * value;
  const double rms = std::sqrt(squares / double(values.size()));
  const double budget = 6 * numberType(type).roundoff * std::sqrt(double(roundings) / 3) * rms;
  Expected expected = {
      sample, {}, {formatted("a budget: a = 6·u·√(L/3)·rms(ref), L = %ld roundings", roundings)}};
  for (const double value : values) expected.elements.push_back({value, budget});
  return expected;
}

// The way back rounds about as often as the way there. An element of a matrix sums products of one
// output's gradients and one input's values, so its error grows with its row and with its column.
COURSE_INLINE Expected withinGradientBudget(const Array& truth, int64_t rows, int64_t roundings,
                                            cudnnDataType_t type) {
  const int64_t columns = truth.size() / rows;
  Expected expected = withinBudget({truth.dims, {}}, truth.values, 2 * roundings, type);
  if (rows == 1) return expected;
  Array ofRows({rows}), ofColumns({columns});  // mean squares, as is `ofAll`
  double ofAll = 0;
  for (int64_t i = 0; i < truth.size(); ++i) {
    const double square = truth[i] * truth[i];
    ofRows[i / columns] += square / double(columns);
    ofColumns[i % columns] += square / double(rows);
    ofAll += square / double(truth.size());
  }
  for (int64_t i = 0; i < truth.size(); ++i) {
    const double size = std::sqrt(ofRows[i / columns] * ofColumns[i % columns]) / ofAll;
    expected.elements[i].error *= std::max(1.0, size);
  }
  expected.derivation.emplace_back("in a matrix: a *= max(1, rms(row)·rms(column) / rms(ref)²)");
  return expected;
}

COURSE_INLINE Array valuesIn(const Expected& whole) {
  if (!whole.sample.whole()) throw std::invalid_argument("this reference is only a sample");
  Array values(whole.sample.dims);
  for (int64_t i = 0; i < values.size(); ++i) values[i] = whole.elements[i].value;
  return values;
}

}  // namespace course
