// An edge case of sampling: many draws from logits that are known.
#pragma once

#include "../../common/gpt2/tensors.h"
#include "token_kernels.h"

namespace course::gpt2 {

// A greedy text would show no fault in the draw. So this draws many tokens from known logits, and
// compares each one's count with its probability.
inline void checkSampling(Lesson& lesson) {
  constexpr int64_t kDraws = 4096, kTopK = 3;
  constexpr std::array kLogits = {0.0, 2.0, -0.5, 1.0};  // so token 2 is never drawn
  Array rows({1, kDraws, std::ssize(kLogits)});
  for (int64_t i = 0; i < rows.size(); ++i) rows[i] = kLogits[i % kLogits.size()];
  const DeviceTensor logits = lesson.output("known logits", CUDNN_DATA_FLOAT, packed(rows.dims));
  const Text text = {matrix(lesson, "draws", kDraws, 1, CUDNN_DATA_INT32),
                     lesson.output("lengths", CUDNN_DATA_INT32, packed({kDraws, 1, 1, 1}))};
  logits.write(rows);
  text.lengths.write(Array(text.lengths.dims()));
  sample(logits, std::ssize(kLogits), {kTopK, 1}, text).launchOn(lesson.target());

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
