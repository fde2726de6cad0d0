// The definitions for modified_scores.h.
#pragma once

#include "../../common/cudnn/core/inline.h"
#include "../../common/reference/activations.h"
#include "../../common/reference/attention_rows.h"
#include "modified_scores.h"

namespace course {

inline Bounded modifiedScore(const AttentionShape& shape, const AttentionInputs& in,
                             const ScoreModifiers& modifiers, const Index& query, int64_t key) {
  DotProduct dot;
  dot.add(tokenOf(in.q, query[0], query[1], query[2]),
          tokenOf(in.k, query[0], shape.kvHeadOf(query[1]), key), shape.dim);
  double score = shape.scale() * dot.value();
  double error = accumulationError(shape.dim, shape.scale() * dot.magnitude(), score);
  error += 4 * kEpsilon * std::abs(score);
  if (modifiers.cap) {  // its slope is at most 1, so the error so far does not grow
    score = *modifiers.cap * std::tanh(score / *modifiers.cap);
    error += (kFastTanhError + 4 * kEpsilon) * (std::abs(score) + error);
  }
  const double penalty =
      modifiers.slopes ? modifiers.slopes->at(query) * double(key - query[2]) : 0;
  return {score + penalty, error + kEpsilon * (4 * std::abs(penalty) + 8)};
}

inline AttentionRow modifiedRow(const AttentionShape& shape, const AttentionInputs& in,
                                const ScoreModifiers& modifiers, const Index& query) {
  const auto [begin, end] = shape.visibleKeys(query[0], query[2]);
  const double sink = modifiers.sinks ? modifiers.sinks->at(query) : -HUGE_VAL;
  AttentionRow row{.firstKey = begin, .weights = {}, .top = sink};
  if (modifiers.sinks) row.weightError = kEpsilon * (4 * std::abs(sink) + 8);
  for (int64_t key = begin; key < end; ++key) {
    const auto [score, error] = modifiedScore(shape, in, modifiers, query, key);
    row.weights.push_back(score);
    row.top = std::max(row.top, score);
    row.weightError = std::max(row.weightError, error);
  }
  KahanSum sum;
  sum.add(std::exp(sink - row.top));
  for (double& weight : row.weights) {
    weight = std::exp(weight - row.top);
    sum.add(weight);
  }
  row.sum = sum.value();
  row.weightError += kEpsilon * double(end - begin) / 8;  // a rescaling for each tile of keys
  return row;
}

COURSE_INLINE AttentionExpected modifiedAttentionReference(const AttentionShape& shape,
                                                           const AttentionInputs& in,
                                                           const ScoreModifiers& modifiers,
                                                           cudnnDataType_t type) {
  const Sample rows = affordableRows(shape);
  const std::vector<std::string> derivation = {
      "attention's bound, with δ += 2^-11·|s| for a cap, and 4·ε·|term| for ALiBi or a sink"};
  Expected stats = {rows, std::vector<Bounded>(size_t(rows.size())), derivation};
  Expected o = expectRows(shape, rows, derivation, [&](int64_t i, Bounded* outputs) {
    const Index at = rows.index(i);
    const AttentionRow row = modifiedRow(shape, in, modifiers, at);
    weighValues(row, valuesOf(shape, in, at, row), shape.dim, numberType(type), outputs);
    const double ofSum = accumulationError(std::ssize(row.weights) + 1, 1, 1);
    const double ofLog = kEpsilon * (4 * (std::abs(row.top) + std::log(row.sum)) + 8);
    stats.elements[i] = {row.logSumExp(), row.weightError + ofSum + ofLog};
  });
  return {std::move(o), std::move(stats)};
}

}  // namespace course
