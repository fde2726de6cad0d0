// The definitions for fp8_attention.h.
#pragma once

#include "../../common/cudnn/core/inline.h"
#include "../../common/reference/attention_rows.h"
#include "../../common/reference/low_precision.h"
#include "fp8_attention.h"

namespace course {

COURSE_INLINE AttentionInputs Fp8AttentionInputs::real() const {
  AttentionInputs scaled = stored;
  for (double& value : scaled.q.values) value *= descaleQ;
  for (double& value : scaled.k.values) value *= descaleK;
  for (double& value : scaled.v.values) value *= descaleV;
  return scaled;
}

// What the 14-bit accumulator may cut off a dot product, as in fp8Matmul.
inline double narrowSumError(int64_t length, double largestAddend) {
  const int64_t cuts = length + 2 * ((length + 15) / 16);
  return kFp8Epsilon * double(cuts) * largestAddend;
}

COURSE_INLINE Expected fp8AttentionReference(const AttentionShape& shape,
                                             const Fp8AttentionInputs& in) {
  const AttentionInputs real = in.real();
  NumberType ofP = numberType(CUDNN_DATA_FP8_E4M3);
  ofP.underflow *= 16 / in.scaleP;  // a kernel may keep four bits of headroom over the maximum
  const Sample rows = affordableRows(shape);
  const std::vector<std::string> derivation = {
      "attention's bound, with u = 2^-4 and η = 2^-6 / (the scale of P)",
      "14-bit accumulator, in both matmuls: a += 2^-13·(K + 2·⌈K/16⌉)·(the largest partial sum)"};
  return expectRows(shape, rows, derivation, [&](int64_t i, Bounded* outputs) {
    const Index at = rows.index(i);
    const int64_t kvHead = shape.kvHeadOf(at[1]);
    AttentionRow row = attentionRow(shape, real, at[0], at[1], at[2]);
    double largest = 0;
    for (int64_t key = 0; key < shape.keys; ++key) {
      largest =
          std::max(largest, largestAddend(tokenOf(in.stored.q, at[0], at[1], at[2]),
                                          tokenOf(in.stored.k, at[0], kvHead, key), shape.dim));
    }
    row.weightError +=
        narrowSumError(shape.dim, largest) * shape.scale() * in.descaleQ * in.descaleK;
    weighValues(row, valuesOf(shape, real, at, row), shape.dim, ofP, outputs);

    for (double& weight : row.weights) weight *= in.scaleP;
    const double* values = valuesOf(shape, in.stored, at, row);
    std::vector<double> column(row.weights.size());
    for (int64_t d = 0; d < shape.dim; ++d) {
      for (int64_t key = 0; key < shape.keys; ++key) column[key] = values[key * shape.dim + d];
      const double partial = largestAddend(row.weights.data(), column.data(), shape.keys);
      // The kernel's partial sums are those of the rounded weights, so they too are off by a.
      const double inRealValues = partial * in.descaleV / (in.scaleP * row.sum) + outputs[d].error;
      outputs[d].error += narrowSumError(shape.keys, inRealValues);
    }
  });
}

}  // namespace course
