// What to learn: addition, or a text. A step's examples follow from the seed and the step's number
// alone, so a resumed run needs no state of the data.
#pragma once

#include "../../common/gpt2/model.h"
#include "../../common/gpt2/noise.h"
#include "../../common/support/text.h"

namespace course::gpt2 {

// A batch on the host, sequence after sequence. See Batch.
struct Examples {
  std::vector<int32_t> tokens, targets;
};

struct TrainingSizes {
  Shape shape;      // every sequence fills the context
  int64_t batch;    // sequences in a step
  int64_t counted;  // targets that count in each of them
  bool deterministic = false;

  int64_t rows() const { return batch * shape.context; }
};

// "123+456=9750" and newlines. The sum is written backwards, as one works it out.
inline constexpr int64_t kAdditionLength = 16;
inline constexpr int64_t kAdditionCounted = 9;  // what follows the "="
inline constexpr int64_t kAnswerFrom = kAdditionLength - kAdditionCounted;

// `bytes` has one more than the sequence, for its last target.
inline void addSequence(Examples& examples, std::string_view bytes, size_t firstCounted) {
  for (size_t i = 0; i + 1 < bytes.size(); ++i) {
    examples.tokens.push_back(uint8_t(bytes[i]));
    examples.targets.push_back(i < firstCounted ? -1 : uint8_t(bytes[i + 1]));
  }
}

// One problem in ten is never trained on. `unseen` draws from those alone.
inline Examples additionExamples(int64_t batch, uint64_t seed, bool unseen = false) {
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

// Windows of the text, as bytes.
inline Examples textExamples(const std::string& text, const TrainingSizes& sizes, uint64_t seed) {
  const auto length = size_t(sizes.shape.context);
  Examples examples;
  for (int64_t b = 0; b < sizes.batch; ++b)
    addSequence(examples,
                std::string_view(text).substr(noise(seed, b) % (text.size() - length), length + 1),
                0);
  return examples;
}

// Tokens with no pattern, for checks and benchmarks.
inline Examples randomExamples(const TrainingSizes& sizes, uint64_t seed) {
  Examples examples;
  for (int64_t i = 0; i < sizes.rows(); ++i) {
    examples.tokens.push_back(int32_t(noise(seed, i) % sizes.shape.vocabulary));
    examples.targets.push_back(int32_t(noise(seed, i + 1) % sizes.shape.vocabulary));
  }
  return examples;
}

}  // namespace course::gpt2
