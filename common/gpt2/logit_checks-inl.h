// The definitions for logit_checks.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "../reference/block_steps.h"
#include "../reference/matmul.h"
#include "logit_checks.h"

namespace course::gpt2 {

// Without the padding, too.
inline Array centred(const Array& logits, int64_t vocabulary) {
  Array result({1, logits.dims[1], vocabulary});
  for (int64_t row = 0; row < result.dims[1]; ++row) {
    const double* own = rowOf(logits, 0, row);
    KahanSum sum;
    for (int64_t token = 0; token < vocabulary; ++token) sum.add(own[token]);
    for (int64_t token = 0; token < vocabulary; ++token)
      result[row * vocabulary + token] = own[token] - sum.value() / double(vocabulary);
  }
  return result;
}

COURSE_INLINE LogitsJudge::LogitsJudge(Lesson& lesson, const Weights& weights,
                                       const TokenLists& sequences)
    : lesson_(&lesson), shape_(weights.shape), sequences_(sequences) {
  Dims lastRows;
  for (const Dims& sequence : sequences)
    lastRows.push_back((lastRows.empty() ? -1 : lastRows.back()) + std::ssize(sequence));
  const ForwardValues values = forwardReference(shape_, weights.reader(), sequences);
  truth_ = logitsAt(lastRows, shape_, weights.reader(), values);
}

COURSE_INLINE Checked LogitsJudge::check(const std::string& label, const Array& logits) const {
  return judge(label, logits, truth_, forwardRoundings(shape_));
}

COURSE_INLINE void LogitsJudge::compare(const std::string& label, const Array& logits,
                                        const Array& other) const {
  judge(label, logits, other, 2 * forwardRoundings(shape_));
}

COURSE_INLINE Checked LogitsJudge::judge(const std::string& label, const Array& logits,
                                         const Array& truth, int64_t roundings) const {
  const Array wanted = centred(truth, shape_.vocabulary);
  Expected expected = withinBudget({wanted.dims, {}}, wanted.values, roundings, kType);
  expected.fromResults = true;  // the tokens are the model's own
  const DeviceTensor found = lesson_->output(label, CUDNN_DATA_FLOAT, packed(wanted.dims));
  found.write(centred(logits, shape_.vocabulary));
  return lesson_->check(label, found, expected);
}

COURSE_INLINE void LogitsJudge::dump(const Checked& checked, const fs::path& model) const {
  Dims lengths, tokens;
  for (const Dims& sequence : sequences_) {
    lengths.push_back(std::ssize(sequence));
    tokens.insert(tokens.end(), sequence.begin(), sequence.end());
  }
  lesson_->dump("gpt2_logits", {{"model", model.string()}, {"lengths", lengths}},
                {{"tokens", flatArray(tokens)}}, {{"centred", checked}});
}

COURSE_INLINE void checkLastTokens(Lesson& lesson, const TokenLists& texts, const Array& logits,
                                   const Shape& shape, const Sampling& sampling) {
  bool allLikely = true;
  for (int64_t b = 0; b < std::ssize(texts); ++b) {
    const double* row = rowOf(logits, 0, b);
    const auto isLarger = [&](double logit) { return logit > row[texts[b].back()]; };
    allLikely &= std::count_if(row, row + shape.vocabulary, isLarger) < sampling.topK;
  }
  lesson.require(allLikely, formatted("each last token is among the likeliest %ld", sampling.topK));
}

COURSE_INLINE void checkSampling(Lesson& lesson) {
  constexpr int64_t kDraws = 4096, kTopK = 3;
  constexpr std::array kLogits = {0.0, 2.0, -0.5, 1.0};  // so token 2 is never drawn
  Array rows({1, kDraws, std::ssize(kLogits)});
  for (int64_t i = 0; i < rows.size(); ++i) rows[i] = kLogits[i % kLogits.size()];
  const DeviceTensor logits = lesson.output("known logits", CUDNN_DATA_FLOAT, packed(rows.dims));
  const Text text = {matrix(lesson, "draws", kDraws, 1, CUDNN_DATA_INT32),
                     lesson.output("lengths", CUDNN_DATA_INT32, packed({kDraws, 1, 1, 1}))};
  logits.write(rows);
  text.lengths.write(Array(text.lengths.dims()));
  sample(logits, std::ssize(kLogits), {kTopK, 1}, text).kernel(lesson.gpu());

  std::array<double, kLogits.size()> counts = {};
  const Array drawn = text.tokens.read();
  for (int64_t i = 0; i < kDraws; ++i) ++counts.at(size_t(drawn[i]));
  const double total = std::exp(kLogits[0]) + std::exp(kLogits[1]) + std::exp(kLogits[3]);
  bool allNear = true;
  for (size_t token = 0; token < counts.size(); ++token) {
    const double chance = token == 2 ? 0 : std::exp(kLogits[token]) / total;
    const double deviation = std::sqrt(kDraws * chance * (1 - chance));
    allNear &= std::abs(counts[token] - kDraws * chance) <= 5 * deviation;
  }
  lesson.require(allNear, "each token is drawn as often as its probability says");
}

}  // namespace course::gpt2
