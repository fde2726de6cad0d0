// What a model has learned: its sums of unseen numbers, or a sample of its text.
#pragma once

#include <random>

#include "../../common/gpt2/spelling.h"
#include "../../common/reference/matmul.h"
#include "steps_by_name.h"
#include "training.h"

namespace course::gpt2 {

// Prints and returns the share of unseen problems of which every digit is the likeliest token.
// The model sees the right digits so far. If it then prefers each right one, greedy decoding
// would have written the same.
inline double testAddition(const Gpu& gpu, const Training& training, const Steps& steps) {
  const int64_t batch = training.sizes.batch;
  const int64_t wanted = gpu.present() ? 10'000 : 1;
  int64_t asked = 0, right = 0;
  for (; asked < wanted; asked += batch) {
    const Examples examples = additionExamples(batch, noise(kInputSeed, asked), true);
    training.feed(examples, {});
    launchThrough(steps, "logits");
    const Array logits = training.logits.read();
    for (int64_t b = 0; b < batch; ++b) {
      bool allRight = true;
      for (int64_t digit = 0; digit < 4; ++digit) {
        const int64_t place = b * kAdditionLength + kAnswerFrom + digit;
        const double* row = rowOf(logits, 0, place);
        allRight &= std::max_element(row, row + kByteVocabulary) - row == examples.targets[place];
      }
      right += int(allRight);
    }
  }
  std::printf("unseen problems: %ld of %ld right\n", right, asked);
  return double(right) / double(asked);
}

// Continues the text's first bytes, with a whole forward pass for each. Lesson 35 does this
// properly, from a checkpoint.
inline void printSample(const Gpu& gpu, const Training& training, const Steps& steps,
                        const std::string& text) {
  const int64_t context = training.sizes.shape.context;
  Dims bytes;
  for (const char byte : text.substr(0, size_t(context / 4 + 1))) bytes.push_back(uint8_t(byte));
  std::mt19937 generator(kInputSeed);
  for (int written = 0; written < (gpu.present() ? 200 : 4); ++written) {
    const int64_t seen = std::min(std::ssize(bytes), context);
    std::vector<int32_t> tokens(bytes.end() - seen, bytes.end());
    tokens.resize(size_t(training.sizes.rows()));
    training.feed({tokens, tokens}, {});
    launchThrough(steps, "logits");
    const Layout oneRow = packed({1, 1, kByteVocabulary});
    Array odds = training.logits.view("row", oneRow, (seen - 1) * kByteVocabulary).read();
    const double total = logSumExp(odds, 0);
    for (double& logit : odds.values) logit = std::exp(logit - total);
    bytes.push_back(std::discrete_distribution(odds.values.begin(), odds.values.end())(generator));
  }
  std::printf("sample: %s\n", spelled({.shape = training.sizes.shape}, bytes).c_str());
}

}  // namespace course::gpt2
