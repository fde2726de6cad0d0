// The definitions for tasks.h.
#pragma once

#include <random>

#include "../cudnn/core/inline.h"
#include "../reference/matmul.h"
#include "noise.h"
#include "spelling.h"
#include "tasks.h"

namespace course::gpt2 {

inline constexpr int64_t kAnswerFrom = kAdditionLength - kAdditionCounted;

// `bytes` has one more than the sequence, for its last target.
inline void addSequence(Examples& examples, std::string_view bytes, size_t firstCounted) {
  for (size_t i = 0; i + 1 < bytes.size(); ++i) {
    examples.tokens.push_back(uint8_t(bytes[i]));
    examples.targets.push_back(i < firstCounted ? -1 : uint8_t(bytes[i + 1]));
  }
}

COURSE_INLINE Examples additionExamples(int64_t batch, uint64_t seed, bool unseen) {
  Examples examples;
  for (uint64_t draw = 0; std::ssize(examples.tokens) < batch * kAdditionLength; ++draw) {
    const uint64_t problem = noise(seed, draw) % 1'000'000, a = problem / 1000, b = problem % 1000;
    if ((noise(0, problem) % 10 == 0) != unseen) continue;
    const std::string sum = formatted("%04lu", a + b);
    std::string line = formatted("%03lu+%03lu=", a, b).append(sum.rbegin(), sum.rend());
    line.resize(kAdditionLength + 1, '\n');
    addSequence(examples, line, kAnswerFrom);
  }
  return examples;
}

COURSE_INLINE Examples textExamples(const std::string& text, const TrainingSizes& sizes,
                                    uint64_t seed) {
  const auto length = size_t(sizes.shape.context);
  Examples examples;
  for (int64_t b = 0; b < sizes.batch; ++b)
    addSequence(examples,
                std::string_view(text).substr(noise(seed, b) % (text.size() - length), length + 1),
                0);
  return examples;
}

COURSE_INLINE Examples randomExamples(const TrainingSizes& sizes, uint64_t seed) {
  Examples examples;
  for (int64_t i = 0; i < sizes.rows(); ++i) {
    examples.tokens.push_back(int32_t(noise(seed, i) % sizes.shape.vocabulary));
    examples.targets.push_back(int32_t(noise(seed, i + 1) % sizes.shape.vocabulary));
  }
  return examples;
}

// The model sees the right digits so far. If it then prefers each right one, greedy decoding
// would have written the same.
COURSE_INLINE double testAddition(const Training& training, const Program& program) {
  const int64_t batch = training.sizes.batch;
  const int64_t wanted = training.gpu->present() ? 10'000 : 1;
  int64_t asked = 0, right = 0;
  for (; asked < wanted; asked += batch) {
    const Examples examples = additionExamples(batch, noise(kInputSeed, asked), true);
    training.feed(examples, {});
    program.runThrough("logits");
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

// A whole forward pass for each byte: lesson 35 does this properly, from a checkpoint.
COURSE_INLINE void printSample(const Training& training, const Program& program,
                               const std::string& text) {
  const int64_t context = training.sizes.shape.context;
  Dims bytes;
  for (const char byte : text.substr(0, size_t(context / 4 + 1))) bytes.push_back(uint8_t(byte));
  std::mt19937 generator(kInputSeed);
  for (int written = 0; written < (training.gpu->present() ? 200 : 4); ++written) {
    const int64_t seen = std::min(std::ssize(bytes), context);
    std::vector<int32_t> tokens(bytes.end() - seen, bytes.end());
    tokens.resize(size_t(training.sizes.rows()));
    training.feed({tokens, tokens}, {});
    program.runThrough("logits");
    const Layout oneRow = packed({1, 1, kByteVocabulary});
    Array odds = training.logits.view("row", oneRow, (seen - 1) * kByteVocabulary).read();
    const double total = logSumExp(odds, 0);
    for (double& logit : odds.values) logit = std::exp(logit - total);
    bytes.push_back(std::discrete_distribution(odds.values.begin(), odds.values.end())(generator));
  }
  std::printf("sample: %s\n", spelled({.shape = training.sizes.shape}, bytes).c_str());
}

}  // namespace course::gpt2
