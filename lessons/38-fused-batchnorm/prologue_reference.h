// A convolution of ReLU(norm(x)) and its two gradients, in float64. docs/tolerances/fused-norm.md
// derives the bounds.
#pragma once

#include "../../common/reference/block_steps.h"
#include "../../common/reference/convolution_gradients.h"
#include "../../common/reference/norms.h"

namespace course {

class PrologueReference {
 public:
  PrologueReference(const ConvolutionShape& shape, const NormReference& norm, const Array& x,
                    const Array& scale, const Array& bias)
      : shape_(shape), normed_(norm.y(scale, bias)), activated_(x.dims), errors_(x.dims) {
    const NumberType& half = numberType(CUDNN_DATA_HALF);
    const Array invStd = valuesIn(norm.invStd());
    for (int64_t i = 0; i < x.size(); ++i) {
      const Index at = indexOf(i, x.dims);
      Bounded& z = normed_.elements[i];
      const double product = scale.at(at) * invStd.at(at) * x[i], shift = z.value - product;
      // Four roundings to fp16: of the gain, the product, the shift and the sum.
      const double rounded = 2 * std::abs(product) + std::abs(shift) + std::abs(z.value);
      z.error += half.roundoff * rounded + (3 + std::abs(x[i])) * half.underflow;
      activated_[i] = std::max(z.value, 0.0);
      errors_[i] = z.value + z.error > 0 ? z.error : 0;
    }
  }

  Expected y(const Array& w, const NumericalNotes& notes) const {
    return inheriting(convolutionReference(shape_, activated_, w),
                      convolutionReference(shape_, errors_, w), notes);
  }

  Expected dw(const Array& dy, const NumericalNotes& notes) const {
    return inheriting(weightGradientReference(shape_, activated_, dy),
                      weightGradientReference(shape_, errors_, dy), notes);
  }

  Expected d(const Array& dy, const Array& w, const NumericalNotes& notes) const {
    Expected gated = withinBound(dataGradientReference(shape_, dy, w), CUDNN_DATA_HALF, notes);
    gated.derivation.emplace_back("where norm(x) is within its error of 0, ReLU may go either way");
    for (int64_t i = 0; i < gated.sample.size(); ++i) {
      Bounded& gradient = gated.elements[i];
      const Bounded z = normed_.elements[gated.sample.position(i)];
      if (std::abs(z.value) <= z.error) gradient.error += std::abs(gradient.value);
      if (z.value <= 0) gradient.value = 0;
    }
    return ofResults(gated);
  }

 private:
  static Expected inheriting(const DotProducts& sums, const DotProducts& ofErrors,
                             const NumericalNotes& notes) {
    Expected expected = withinBound(sums, CUDNN_DATA_HALF, notes);
    expected.derivation.emplace_back("the prologue in fp16: a += Σ|the other factor|·(its error)");
    for (size_t i = 0; i < expected.elements.size(); ++i)
      expected.elements[i].error += ofErrors.magnitudes[i];
    return ofResults(expected);
  }

  ConvolutionShape shape_;
  Expected normed_;
  Array activated_, errors_;
};

}  // namespace course
