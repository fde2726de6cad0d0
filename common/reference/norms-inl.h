// The definitions for norms.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "norms.h"

namespace course {

COURSE_INLINE NormReference::NormReference(const Norm& norm, const Array& x)
    : norm_(norm), x_(x), count_(x.size() / elementCount(norm.statistics)) {
  mean_ = average("a = γ·mean|x|, γ = ε·(2√n + 4), n terms",
                  [&](const Index& i) -> Bounded { return summand(norm.centred ? x.at(i) : 0); });
  variance_ = propagate(
      average("",
              [&](const Index& i) {
                const Bounded deviation = {x.at(i) - at(mean_, i).value, summand(x.at(i)).error};
                return times(deviation, deviation);
              }),
      "", [&](Bounded v, const Index& i) { return withMeanError(v, i); });
  invStd_ =
      expect(variance_.sample, "a = how far the variance's error moves 1/√(v + epsilon), + 4ε·ref",
             [&](const Index& i) -> Bounded {
               const auto [v, error] = at(variance_, i);
               const double value = 1 / std::sqrt(v + norm.epsilon);
               const double largest = 1 / std::sqrt(std::max(v - error, 0.0) + norm.epsilon);
               const double least = 1 / std::sqrt(v + error + norm.epsilon);
               return {value, std::max(largest - value, value - least) + 4 * kEpsilon * largest};
             });
}

COURSE_INLINE Expected NormReference::y(const Array& scale, const Array& bias) const {
  return expect(chooseSample(x_.dims, 1), "a = |scale|·(the error of x̂) + roundings",
                [&](const Index& i) {
                  const double shift = bias.size() > 0 ? bias.at(i) : 0;
                  return added(times(normalized(i), {scale.at(i), 0}), {shift, 0});
                });
}

COURSE_INLINE Expected NormReference::dx(const Array& dy, const Array& scale) const {
  const auto g = [&](const Index& i) { return times(summand(dy.at(i)), {scale.at(i), 0}); };
  const Expected shift = average("", [&](const Index& i) {
    return norm_.centred ? g(i) : Bounded{0, 0};
  });
  const Expected slope = average("", [&](const Index& i) { return times(g(i), normalized(i)); });
  return expect(chooseSample(x_.dims, 1),
                "a = the errors of x̂, invStd and two means, carried through dx's formula",
                [&](const Index& i) {
                  const Bounded fitted = added(at(shift, i), times(normalized(i), at(slope, i)));
                  return times(at(invStd_, i), added(g(i), {-fitted.value, fitted.error}));
                });
}

COURSE_INLINE Expected NormReference::dscale(const Array& dy, const Dims& dims) const {
  return sums(dims, "a = γ·Σ|dy·x̂| + Σ|dy|·(the error of x̂)",
              [&](const Index& i) { return times(summand(dy.at(i)), normalized(i)); });
}

COURSE_INLINE Expected NormReference::dbias(const Array& dy, const Dims& dims) const {
  return sums(dims, "a = γ·Σ|dy|", [&](const Index& i) { return summand(dy.at(i)); });
}

COURSE_INLINE Expected NormReference::exactDbias(const Array& dy, const Dims& dims) const {
  Expected expected = dbias(dy, dims);
  if (dy.size() / elementCount(dims) > (1 << 24)) return expected;
  for (Bounded& element : expected.elements) element.error = 0;
  expected.derivation = {"none: sums of ±1 are exact in any order"};
  expected.exact = true;
  return expected;
}

COURSE_INLINE Expected NormReference::scaledDbias(const Array& dy, const Dims& dims) const {
  Expected expected = dbias(dy, dims);
  const int64_t terms = dy.size() / elementCount(dims);
  const double largestSum = std::min(double(terms), 6 * std::sqrt(double(terms)));
  for (Bounded& element : expected.elements) element.error = sumError(terms) * largestSum;
  expected.derivation = {"scaled sums of ±1: a = γ·D, D = min(n, 6√n), the largest partial sum"};
  expected.engineTerms = {"scaled sums"};
  return expected;
}

COURSE_INLINE Expected NormReference::runningMean(const Array& before, double factor) const {
  return blended(before, factor, mean_, 1);
}

COURSE_INLINE Expected NormReference::runningVariance(const Array& before, double factor) const {
  return blended(before, factor, variance_, double(count_) / double(count_ - 1));
}

COURSE_INLINE Bounded NormReference::times(Bounded a, Bounded b) {
  const double value = a.value * b.value;
  const double carried = std::abs(a.value) * b.error + (std::abs(b.value) + b.error) * a.error;
  return {value, carried + kEpsilon * (std::abs(value) + carried)};
}

COURSE_INLINE Bounded NormReference::added(Bounded a, Bounded b) {
  return {a.value + b.value,
          a.error + b.error + 2 * kEpsilon * (std::abs(a.value) + std::abs(b.value))};
}

COURSE_INLINE const Bounded& NormReference::at(const Expected& whole, const Index& index) {
  const Dims& dims = whole.sample.dims;
  int64_t position = 0;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    position = position * dims[axis] + (dims[axis] == 1 ? 0 : index[axis]);
  }
  return whole.elements[size_t(position)];
}

COURSE_INLINE Bounded NormReference::withMeanError(Bounded variance, const Index& i) const {
  const auto [mean, meanError] = at(mean_, i);
  const double spread = std::sqrt(variance.value) + (norm_.onePass ? std::abs(mean) : 0);
  const double cancelled = norm_.onePass ? sumError(count_) * mean * mean : 0;
  return {variance.value, variance.error + meanError * (2 * spread + meanError) + cancelled};
}

COURSE_INLINE Bounded NormReference::normalized(const Index& i) const {
  const Bounded& mean = at(mean_, i);
  return times(added({x_.at(i), 0}, {-mean.value, mean.error}), at(invStd_, i));
}

COURSE_INLINE Expected NormReference::blended(const Array& before, double factor,
                                              const Expected& batch, double correction) {
  return expect(batch.sample, "a = factor·(the batch statistic's error) + roundings",
                [&](const Index& i) {
                  const double weight = factor * correction;
                  return added(times({before.at(i), 0}, {1 - factor, kEpsilon}),
                               times(at(batch, i), {weight, 2 * kEpsilon * weight}));
                });
}

COURSE_INLINE Expected frozenNormReference(const FrozenNorm& norm, const Array& x) {
  return expect(chooseSample(x.dims, 1), "a = 4ε·(|gain|·(|x| + |mean|) + |bias|)",
                [&](const Index& i) -> Bounded {
                  const double terms = std::abs(x.at(i)) + std::abs(norm.mean.at(i));
                  return {
                      norm.apply(x.at(i), i),
                      4 * kEpsilon * (std::abs(norm.gain(i)) * terms + std::abs(norm.bias.at(i)))};
                });
}

COURSE_INLINE Expected foldedNormReference(const FrozenNorm& norm, DotProducts sums,
                                           cudnnDataType_t type, const NumericalNotes& notes) {
  for (int64_t i = 0; i < sums.sample.size(); ++i) {
    const double gain = norm.gain(sums.sample.index(i));
    sums.values[i] *= gain;
    sums.magnitudes[i] *= std::abs(gain);
  }
  Expected expected = withinBound(sums, type, notes);
  expected.derivation.emplace_back("filters and bias rounded anew: a += u·(S + |b|) + (K + 1)·η");
  const NumberType& stored = numberType(type);
  Array shifts(norm.bias.dims);
  for (int64_t k = 0; k < shifts.size(); ++k) shifts[k] = norm.apply(0, {0, k});
  for (int64_t i = 0; i < sums.sample.size(); ++i) {
    const double rounded = sums.magnitudes[i] + std::abs(shifts.at(sums.sample.index(i)));
    expected.elements[i].error +=
        stored.roundoff * rounded + double(sums.length + 1) * stored.underflow;
  }
  return plus(std::move(expected), shifts);
}

}  // namespace course
