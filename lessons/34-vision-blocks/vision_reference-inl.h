// The definitions for vision_reference.h.
#pragma once

#include <numeric>

#include "../../common/cudnn/core/inline.h"
#include "../../common/reference/norms.h"
#include "vision_reference.h"

namespace course {

COURSE_INLINE Expected sumsOf(const Array& x, const Array& w, const NumericalNotes& notes) {
  return withinBound(convolutionReference(sameSize(x.dims, w.dims), x, w), kVisionType, notes);
}

COURSE_INLINE Expected mobileNetReference(const Array& x, const MobileWeights& weights) {
  Array last({1, x.dims[1], x.dims[2], x.dims[3]});
  Sample sample = {x.dims, Dims(size_t(last.size()))};
  std::iota(sample.positions.begin(), sample.positions.end(), x.size() - last.size());
  std::copy_n(&x[sample.positions[0]], last.size(), &last[0]);

  const auto& [w1, b1, w2, b2, w3, b3] = weights;
  const Array wide = valuesIn(relu6Of(plus(sumsOf(last, w1), b1)));
  const Array mixed = valuesIn(hardswishOf(plus(sumsOf(wide, w2), b2)));
  const Array result = valuesIn(plus(plus(sumsOf(mixed, w3), last), b3));
  constexpr int64_t kRoundings = 6;  // three tensors in memory, and three sums in epilogues
  return withinBudget(sample, result.values, kRoundings, kVisionType);
}

COURSE_INLINE Array doubledPictures(const Array& x) {
  Array copies({x.dims[0], x.dims[1], 2 * x.dims[2], 2 * x.dims[3]});
  parallelFor(copies.size(), [&](int64_t i) {
    const Index at = indexOf(i, copies.dims);
    copies[i] = x.at({at[0], at[1], at[2] / 2, at[3] / 2});
  });
  return copies;
}

COURSE_INLINE Expected groupNormAndSilu(Array x, int64_t groups, float epsilon, const Array& scale,
                                        const Array& bias) {
  // The norm sees (N, G, C/G, H·W), which is the same elements in the same order.
  const Dims dims = x.dims;
  x.dims = {dims[0], groups, dims[1] / groups, dims[2] * dims[3]};
  Expected normal =
      NormReference({{dims[0], groups, 1, 1}, epsilon}, x).y(Array({1, 1, 1, 1}, 1), {});
  normal.sample.dims = dims;
  const Expected stored = storedAs(kVisionType, std::move(normal));
  const Expected perChannel = expect(stored.sample, "", [&](const Index& at) {
    return Bounded{scale.at(at), 0};
  });
  return siluOf(plus(productOf(stored, perChannel), bias));
}

}  // namespace course
