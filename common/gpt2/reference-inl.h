// The definitions for reference.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "../reference/block_steps.h"
#include "../reference/matmul.h"
#include "reference.h"

namespace course::gpt2 {

COURSE_INLINE Array rowsTimesRows(const Array& a, const Array& b) {
  constexpr int64_t kTile = 16;  // rows of a that stay in the cache while b streams past
  const int64_t rows = a.dims[1], columns = b.dims[1], tiles = (rows + kTile - 1) / kTile;
  Array c({1, rows, columns});
  parallelFor(tiles * columns, [&](int64_t i) {
    const int64_t first = i / columns * kTile, column = i % columns;
    for (int64_t row = first; row < std::min(first + kTile, rows); ++row) {
      DotProduct dot;
      dot.add(rowOf(a, 0, row), rowOf(b, 0, column), a.dims[2]);
      c[row * columns + column] = dot.value();
    }
  });
  return c;
}

COURSE_INLINE NormReference rowNorm(const Array& x) {
  return {{{1, x.dims[1], 1}, kNormEpsilon}, x};
}

COURSE_INLINE std::vector<double> HeadOfRow::weights(const Array& qkv) const {
  Array scores({1, 1, row - first + 1});
  for (int64_t key = first; key <= row; ++key) {
    DotProduct dot;
    dot.add(&qkv[at(row, 0)], &qkv[at(key, 1)], dim);
    scores[key - first] = scale() * dot.value();
  }
  const double total = logSumExp(scores, 0);
  for (double& score : scores.values) score = std::exp(score - total);
  return scores.values;
}

COURSE_INLINE std::vector<HeadOfRow> headsOfRows(const Shape& shape, const TokenLists& sequences) {
  const int64_t dim = shape.width / shape.heads;
  std::vector<HeadOfRow> heads;
  for (int64_t column = 0; column < shape.width; column += dim) {
    int64_t first = 0;
    for (const Dims& sequence : sequences) {
      for (int64_t i = 0; i < std::ssize(sequence); ++i)
        heads.push_back({first, first + i, column, dim, shape.width});
      first += std::ssize(sequence);
    }
  }
  return heads;
}

inline Array attentionOf(const Array& qkv, const std::vector<HeadOfRow>& heads) {
  Array attended({1, qkv.dims[1], qkv.dims[2] / 3});
  parallelFor(std::ssize(heads), [&](int64_t i) {
    const HeadOfRow& head = heads[i];
    const std::vector<double> weights = head.weights(qkv);
    std::vector<KahanSum> sums(size_t(head.dim));
    for (int64_t key = head.first; key <= head.row; ++key) {
      for (int64_t d = 0; d < head.dim; ++d)
        sums[d].add(weights[key - head.first] * qkv[head.at(key, 2) + d]);
    }
    for (int64_t d = 0; d < head.dim; ++d)
      attended[head.row * head.width + head.column + d] = sums[d].value();
  });
  return attended;
}

inline Array embeddingOf(const TokenLists& sequences, const Array& tokens, const Array& positions) {
  const int64_t width = tokens.dims[2];
  Array x({1, 0, width});
  for (const Dims& sequence : sequences) {
    for (int64_t i = 0; i < std::ssize(sequence) * width; ++i)
      x.values.push_back(tokens[sequence[i / width] * width + i % width] + positions[i]);
  }
  x.dims[1] = x.size() / width;
  return x;
}

// `addend` has one row, or as many as x.
inline Array sumOf(Array x, const Array& addend) {
  for (int64_t i = 0; i < x.size(); ++i) x[i] += addend[i % addend.size()];
  return x;
}

COURSE_INLINE ForwardValues forwardReference(const Shape& shape, const ReadWeights& read,
                                             const TokenLists& sequences, bool keepsBlocks) {
  const auto norm = [&](const Array& x, const Layer<Slot>& layer) {
    return valuesIn(rowNorm(x).y(read(layer.weights), read(layer.bias)));
  };
  const auto linear = [&](const Array& x, const Layer<Slot>& layer) {
    return sumOf(rowsTimesRows(x, read(layer.weights)), read(layer.bias));
  };
  const Model<Slot> model = slotsOf(shape);
  const std::vector<HeadOfRow> heads = headsOfRows(shape, sequences);
  ForwardValues all = {.x = embeddingOf(sequences, read(model.tokens), read(model.positions))};
  for (const Block<Slot>& block : model.blocks) {
    BlockValues own = {.x = all.x};
    own.normed1 = norm(own.x, block.norm1);
    own.qkv = linear(own.normed1, block.qkv);
    own.attended = attentionOf(own.qkv, heads);
    own.middle = sumOf(linear(own.attended, block.out), own.x);
    own.normed2 = norm(own.middle, block.norm2);
    own.hidden = own.beforeGelu = linear(own.normed2, block.up);
    for (double& value : own.hidden.values) value = geluOf(Gelu::kTanh, value);
    all.x = sumOf(linear(own.hidden, block.down), own.middle);
    if (keepsBlocks) all.blocks.push_back(std::move(own));
  }
  all.normed = norm(all.x, model.finalNorm);
  return all;
}

COURSE_INLINE Array logitsAt(const Dims& rows, const Shape& shape, const ReadWeights& read,
                             const ForwardValues& values) {
  Array chosen({1, std::ssize(rows), shape.width});
  for (int64_t i = 0; i < chosen.dims[1]; ++i)
    std::copy_n(rowOf(values.normed, 0, rows[i]), shape.width, &chosen[i * shape.width]);
  Slot unpadded = slotsOf(shape).tokens;
  unpadded.rows = shape.vocabulary;
  return rowsTimesRows(chosen, read(unpadded));
}

COURSE_INLINE double logSumExp(const Array& logits, int64_t row) {
  const double *first = rowOf(logits, 0, row), *last = first + logits.dims[2];
  const double top = *std::max_element(first, last);
  KahanSum sum;
  for (const double* logit = first; logit < last; ++logit) sum.add(std::exp(*logit - top));
  return top + std::log(sum.value());
}

}  // namespace course::gpt2
