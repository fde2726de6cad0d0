// GPT-2's forward pass in float64. Every array is (1, rows, columns), and the rows are the tokens
// of all the sequences, one sequence after another.
#pragma once

#include <functional>

#include "../reference/norms.h"
#include "model.h"

namespace course::gpt2 {

using ReadWeights = std::function<Array(const Slot&)>;
using TokenLists = std::vector<Dims>;

template <class Number>
Array flatArray(const std::vector<Number>& numbers) {
  Array values({std::ssize(numbers)});
  values.values.assign(numbers.begin(), numbers.end());
  return values;
}

// a·bᵀ
Array rowsTimesRows(const Array& a, const Array& b);

// Holds on to x.
NormReference rowNorm(const Array& x);

// One head of one token's attention.
struct HeadOfRow {
  int64_t first, row;  // the rows that it sees
  int64_t column, dim, width;

  // `part` is 0 for Q, 1 for K and 2 for V.
  int64_t at(int64_t token, int64_t part) const { return (3 * token + part) * width + column; }
  double scale() const { return float(1 / std::sqrt(double(dim))); }

  // The softmax, over the rows from `first` on.
  std::vector<double> weights(const Array& qkv) const;
};

std::vector<HeadOfRow> headsOfRows(const Shape& shape, const TokenLists& sequences);

struct BlockValues {
  Array x, normed1, qkv, attended, middle, normed2, beforeGelu, hidden;
};

struct ForwardValues {
  std::vector<BlockValues> blocks;  // only if they were asked for
  Array x, normed;                  // before and after the final norm
};

ForwardValues forwardReference(const Shape& shape, const ReadWeights& read,
                               const TokenLists& sequences, bool keepsBlocks = false);

// (1, rows.size(), vocabulary)
Array logitsAt(const Dims& rows, const Shape& shape, const ReadWeights& read,
               const ForwardValues& values);

// log Σ exp of one row.
double logSumExp(const Array& logits, int64_t row);

// The roundings to bf16 on the way to the logits: in each block both norms, Q, K and V, P, O,
// the hidden layer and the stream twice; then the embedding, the final norm and the logits.
inline int64_t forwardRoundings(const Shape& shape) { return 8 * shape.layers + 3; }

}  // namespace course::gpt2

#ifndef COURSE_COMPILED
#include "reference-inl.h"
#endif
