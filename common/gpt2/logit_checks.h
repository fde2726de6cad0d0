// The logits of a whole model, against float64. docs/tolerances/gpt2.md has the budget.
#pragma once

#include "checkpoint.h"
#include "token_kernels.h"
#include "weights.h"

namespace course::gpt2 {

// Softmax ignores a row's mean, and real GPT-2's is so large that a budget in proportion to it
// would pass anything. So each row is compared less its mean.
class LogitsJudge {
 public:
  // The reference for what follows each sequence's last token.
  LogitsJudge(Lesson& lesson, const Weights& weights, const TokenLists& sequences);

  // `logits` is (1, B, the padded vocabulary).
  Checked check(const std::string& label, const Array& logits) const;

  // Against another result, which has errors of its own.
  void compare(const std::string& label, const Array& logits, const Array& other) const;

  void dump(const Checked& checked, const fs::path& model) const;

 private:
  Checked judge(const std::string& label, const Array& logits, const Array& truth,
                int64_t roundings) const;

  Lesson* lesson_;
  Shape shape_;
  TokenLists sequences_;
  Array truth_;
};

// Whether each text's last token is one of the `topK` with the largest logits.
void checkLastTokens(Lesson& lesson, const TokenLists& texts, const Array& logits,
                     const Shape& shape, const Sampling& sampling);

// A greedy text would show no fault in the draw. So this draws many tokens from known logits, and
// compares each one's count with its probability.
void checkSampling(Lesson& lesson);

}  // namespace course::gpt2

#ifndef COURSE_COMPILED
#include "logit_checks-inl.h"
#endif
