// The definitions for llama.h.
#pragma once

#include <complex>

#include "../../common/cudnn/core/inline.h"
#include "../../common/reference/block_steps.h"
#include "../../common/reference/matmul.h"
#include "llama.h"

namespace course {

COURSE_INLINE double rotaryAngle(int64_t position, int64_t pair, int64_t dim) {
  return double(position) * std::pow(kRotaryBase, -2 * double(pair) / double(dim));
}

// Every output, however many there are.
inline Array rowsTimes(const Array& x, const Array& w) {
  const Array columns = transposed(w);
  Array y({1, x.dims[1], w.dims[2]});
  parallelFor(y.size(), [&](int64_t i) {
    DotProduct dot;
    dot.add(rowOf(x, 0, i / y.dims[2]), rowOf(columns, 0, i % y.dims[2]), x.dims[2]);
    y[i] = dot.value();
  });
  return y;
}

inline Array rmsNormed(Array x, const Array& scale) {
  const int64_t width = x.dims[2];
  for (int64_t first = 0; first < x.size(); first += width) {
    DotProduct squares;
    squares.add(&x[first], &x[first], width);
    const double rms = std::sqrt(squares.value() / double(width) + kLlamaEpsilon);
    for (int64_t i = 0; i < width; ++i) x[first + i] *= scale[i] / rms;
  }
  return x;
}

// `count` heads of a sequence's projection from the `first` on, as (1, count, S, D).
inline Array headsOf(const Array& qkv, int64_t first, int64_t count, int64_t dim) {
  Array heads({1, count, qkv.dims[1], dim});
  for (int64_t i = 0; i < heads.size(); ++i) {
    const Index at = indexOf(i, heads.dims);
    heads[i] = qkv.at({0, at[2], (first + at[1]) * dim + at[3]});
  }
  return heads;
}

inline Array turnedByPosition(Array heads) {
  const int64_t length = heads.dims[2], dim = heads.dims[3];
  for (int64_t row = 0; row < heads.size() / dim; ++row) {
    for (int64_t pair = 0; pair < dim / 2; ++pair) {
      double &first = heads[row * dim + pair], &second = heads[row * dim + pair + dim / 2];
      const auto turned =
          std::complex(first, second) * std::polar(1.0, rotaryAngle(row % length, pair, dim));
      first = turned.real();
      second = turned.imag();
    }
  }
  return heads;
}

// (1, positions, width), for one sequence.
inline Array attendedAt(const Dims& positions, const LlamaShape& shape, const Array& qkv,
                        cudnnDataType_t type) {
  const int64_t dim = shape.dim();
  const AttentionShape attention = shape.attention();
  const AttentionInputs in = {turnedByPosition(headsOf(qkv, 0, shape.heads, dim)),
                              turnedByPosition(headsOf(qkv, shape.heads, shape.kvHeads, dim)),
                              headsOf(qkv, shape.heads + shape.kvHeads, shape.kvHeads, dim)};
  Array attended({1, std::ssize(positions), shape.width});
  parallelFor(attended.size() / dim, [&](int64_t i) {
    const int64_t head = i % shape.heads;
    const AttentionRow row = attentionRow(attention, in, 0, head, positions[i / shape.heads]);
    std::vector<Bounded> outputs(static_cast<size_t>(dim));
    weighValues(row, tokenOf(in.v, 0, attention.kvHeadOf(head), 0), dim, numberType(type),
                outputs.data());
    for (int64_t d = 0; d < dim; ++d) attended[i * dim + d] = outputs[d].value;
  });
  return attended;
}

COURSE_INLINE Expected llamaReference(const LlamaShape& shape, const Array& x,
                                      const LlamaWeights& weights, cudnnDataType_t type) {
  const int64_t first = (shape.tokens() - shape.length) * shape.width;
  Array sequence({1, shape.length, shape.width});
  std::copy_n(&x[first], sequence.size(), &sequence[0]);
  const int64_t count = std::min<int64_t>(shape.length, 64);
  Dims positions;
  for (int64_t i = 0; i < count; ++i) positions.push_back(i * (shape.length - 1) / (count - 1));

  const Array qkv = rowsTimes(rmsNormed(sequence, weights.scale1), weights.qkv);
  Array middle = rowsTimes(attendedAt(positions, shape, qkv, type), weights.out);
  Sample sample = {x.dims, {}};
  for (int64_t i = 0; i < middle.size(); ++i) {
    sample.positions.push_back(first + positions[i / shape.width] * shape.width + i % shape.width);
    middle[i] += x[sample.positions.back()];
  }
  const Array normed = rmsNormed(middle, weights.scale2), gate = rowsTimes(normed, weights.gate);
  Array hidden = rowsTimes(normed, weights.up);
  for (int64_t i = 0; i < hidden.size(); ++i) hidden[i] *= gate[i] * logistic(gate[i]);
  Array y = rowsTimes(hidden, weights.down);
  for (int64_t i = 0; i < y.size(); ++i) y[i] += middle[i];

  // Both norms, the projection, the turned heads, P, O, the first residual, gate, up and hidden.
  constexpr int64_t kRoundings = 10;
  return withinBudget(sample, y.values, kRoundings, type);
}

}  // namespace course
