// Batch, layer and RMS norm in float64, forward and backward. They are one formula, and differ in
// which elements share statistics. docs/tolerances/norms.md derives the bounds.
#pragma once

#include "dot_products.h"

namespace course {

struct Norm {
  Dims statistics;  // x's dimensions, with 1 along those that are averaged over
  double epsilon;
  bool centred = true;   // RMS norm subtracts no mean
  bool onePass = false;  // allow the error of taking the variance as mean(x²) − mean(x)²
  double roundoff = 0;   // allow sums of x and dy as they were before they were rounded by this
};

// Holds on to `x`, which must outlive it.
class NormReference {
 public:
  NormReference(const Norm& norm, const Array& x);

  const Expected& mean() const { return mean_; }
  const Expected& invStd() const { return invStd_; }

  // An empty `bias` is none.
  Expected y(const Array& scale, const Array& bias) const;

  // dx = invStd·(g − mean(g) − x̂·mean(g·x̂)), where g = dy·scale. RMS norm has no mean(g).
  Expected dx(const Array& dy, const Array& scale) const;

  Expected dscale(const Array& dy, const Dims& dims) const;

  Expected dbias(const Array& dy, const Dims& dims) const;

  // For a dy of ±1. Past 2^24 terms fp32 cannot count, and the usual bound stays.
  Expected exactDbias(const Array& dy, const Dims& dims) const;

  // For a dy of ±1, and a kernel that may scale its partial sums, as one does that wants their
  // mean.
  Expected scaledDbias(const Array& dy, const Dims& dims) const;

  Expected runningMean(const Array& before, double factor) const;

  // The running variance estimates the population's, so it divides by n − 1.
  Expected runningVariance(const Array& before, double factor) const;

 private:
  static Bounded times(Bounded a, Bounded b);

  // Bounded by its operands, not its result, so that a kernel may regroup the terms.
  static Bounded added(Bounded a, Bounded b);

  // γ: the error of an fp32 sum over Σ|terms|, with room for a division by their number.
  static double sumError(int64_t terms) { return kEpsilon * (2 * std::sqrt(double(terms)) + 4); }

  Bounded summand(double stored) const { return {stored, norm_.roundoff * std::abs(stored)}; }

  // Broadcasts, like Array::at.
  static const Bounded& at(const Expected& whole, const Index& index);

  // Adds up term(index) -> Bounded over the dimensions of x in which `dims` has size 1.
  template <class Term>
  Expected sums(const Dims& dims, const std::string& formula, const Term& term) const {
    const int64_t terms = x_.size() / elementCount(dims);
    return expect({dims, {}}, formula, [&](Index index) -> Bounded {
      KahanSum sum;
      double magnitude = 0, carried = 0;
      for (int64_t n = 0; n < terms; ++n) {
        const Bounded next = term(index);
        sum.add(next.value);
        magnitude += std::abs(next.value);
        carried += next.error;
        for (size_t axis = dims.size(); axis-- > 0;) {  // count up like an odometer
          if (dims[axis] != 1) continue;
          if (++index[axis] < x_.dims[axis]) break;
          index[axis] = 0;
        }
      }
      return {sum.value(), carried + sumError(terms) * (magnitude + carried)};
    });
  }

  template <class Term>
  Expected average(const std::string& formula, const Term& term) const {
    return propagate(sums(norm_.statistics, formula, term), "", [&](Bounded sum, const Index&) {
      return Bounded{sum.value / double(count_), sum.error / double(count_)};
    });
  }

  // A kernel measures deviations from its own mean, or from partial means, which are a little off.
  Bounded withMeanError(Bounded variance, const Index& i) const;

  // x̂. A kernel may form it as x·invStd − mean·invStd, which `added` allows for.
  Bounded normalized(const Index& i) const;

  static Expected blended(const Array& before, double factor, const Expected& batch,
                          double correction);

  Norm norm_;
  const Array& x_;
  int64_t count_;  // elements that share one mean
  Expected mean_, variance_, invStd_;
};

// Batch norm with fixed statistics. Each array is [1,C,1,1].
struct FrozenNorm {
  Array scale, bias, mean, variance;
  double epsilon;

  double gain(const Index& i) const { return scale.at(i) / std::sqrt(variance.at(i) + epsilon); }
  double apply(double x, const Index& i) const { return (x - mean.at(i)) * gain(i) + bias.at(i); }
};

Expected frozenNormReference(const FrozenNorm& norm, const Array& x);

// norm(conv(x, w)) from the sums of the unfolded w, for an engine that is given the folded filters
// and bias in `type`. No |x| may exceed 1.
Expected foldedNormReference(const FrozenNorm& norm, DotProducts sums, cudnnDataType_t type,
                             const NumericalNotes& notes);

}  // namespace course

#ifndef COURSE_COMPILED
#include "norms-inl.h"
#endif
