// The definitions for dropout.h.
#pragma once

#include "../../common/cudnn/core/inline.h"
#include "../../common/reference/activations.h"
#include "../../common/reference/attention_rows.h"
#include "../../common/reference/packed_attention.h"
#include "dropout.h"

namespace course {

COURSE_INLINE Expected dropoutReference(const AttentionShape& shape, const AttentionInputs& in,
                                        const Array& mask, double keep, cudnnDataType_t type) {
  const Sample rows = affordableRows(shape);
  const auto fill = [&](int64_t i, Bounded* outputs) {
    const Index at = rows.index(i);
    AttentionRow row = attentionRow(shape, in, at[0], at[1], at[2]);
    const double* kept = tokenOf(mask, at[0], at[1], at[2]) + row.firstKey;
    for (double& weight : row.weights) weight *= *kept++;  // and their sum stays
    weighValues(row, valuesOf(shape, in, at, row), shape.dim, numberType(type), outputs);
  };
  return times(expectRows(shape, rows, {"attention's bound, over the keys that are kept"}, fill),
               1 / keep);
}

// Adds one query's share of dK or dV, which covers the keys that it sees.
inline void addQueryShare(Expected& total, std::vector<double>& magnitudes, const Expected& share,
                          const Array& factors) {
  for (int64_t i = 0; i < share.sample.size(); ++i) {
    const Index at = share.sample.index(i);
    const int64_t position = positionOf(total.sample.dims, at);
    const double factor = factors.at(at);
    total.elements[position].value += factor * share.elements[i].value;
    total.elements[position].error += factor * share.elements[i].error;
    magnitudes[position] += factor * std::abs(share.elements[i].value);
  }
}

// To one query, dropout is plain attention over values of which some are 0 and the others larger.
COURSE_INLINE AttentionGradients dropoutGradientsReference(const AttentionShape& shape,
                                                           const AttentionInputs& in,
                                                           const Array& dO, const Array& mask,
                                                           double keep, cudnnDataType_t type) {
  const auto zeros = [](const Dims& dims) -> Expected {
    return {{dims, {}},
            std::vector<Bounded>(size_t(elementCount(dims))),
            {"lesson 18's bound for each query by itself, with V·mask/keep for V",
             "dK and dV add up the queries' shares: a = Σ a + dot(Sq, Σ|share|, ref)"}};
  };
  AttentionGradients all = {Array(shape.q()), Array(shape.stats()), zeros(shape.q()),
                            zeros(shape.kv()), zeros(shape.kv())};
  std::vector<double> dkMagnitudes(all.dk.elements.size()), dvMagnitudes(dkMagnitudes.size());
  const Array one({1, 1, 1, 1}, 1);
  for (int64_t query = 0; query < shape.queries; ++query) {
    const int64_t keys = shape.visibleKeys(0, query).end;
    const Array q = tokensOf(in.q, query, 1), g = tokensOf(dO, query, 1),
                k = tokensOf(in.k, 0, keys);
    Array v = tokensOf(in.v, 0, keys), factors({shape.batch, shape.heads, keys, 1});
    for (int64_t i = 0; i < factors.size(); ++i) {
      factors[i] = mask[(i / keys * shape.queries + query) * shape.keys + i % keys] / keep;
    }
    for (int64_t i = 0; i < v.size(); ++i) v[i] *= factors[i / shape.dim];

    const AttentionGradients own =
        AttentionGradientsReference(q, k, v, g, shape.scale(), false, type).compute();
    for (int64_t head = 0; head < shape.batch * shape.heads; ++head) {
      const int64_t row = head * shape.queries + query;
      all.stats[row] = own.stats[head];
      std::copy_n(&own.o[head * shape.dim], shape.dim, &all.o[row * shape.dim]);
      std::copy_n(&own.dq.elements[head * shape.dim], shape.dim, &all.dq.elements[row * shape.dim]);
    }
    addQueryShare(all.dk, dkMagnitudes, own.dk, one);
    addQueryShare(all.dv, dvMagnitudes, own.dv, factors);
  }
  for (size_t i = 0; i < dkMagnitudes.size(); ++i) {
    Bounded &dk = all.dk.elements[i], &dv = all.dv.elements[i];
    dk.error += accumulationError(shape.queries, dkMagnitudes[i], dk.value);
    dv.error += accumulationError(shape.queries, dvMagnitudes[i], dv.value);
  }
  return all;
}

}  // namespace course
