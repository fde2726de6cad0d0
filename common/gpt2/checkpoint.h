// A model on the host, and its file. docs/formats.md has the format.
#pragma once

#include "../support/files.h"
#include "model.h"

namespace course::gpt2 {

// What a training run must repeat to go on as if it had never stopped.
struct Recipe {
  int64_t steps = 0, batch = 0, seed = 0;
  int64_t textSum = 0;  // a checksum of the training text; 0 for addition
  int64_t deterministic = 0;
  double rate = 0;
};

struct Checkpoint {
  Shape shape;
  std::vector<float> weights;
  std::vector<std::string> pieces = {};  // each token's bytes, if it has a tokenizer's vocabulary

  // Only in training:
  Recipe recipe = {};
  int64_t step = 0;                             // how many are done
  std::vector<float> means = {}, squares = {};  // AdamW's moving averages
};

// Throws Invalid, which names `what`, unless the course can run a model of this shape.
void requireRunnable(const std::string& what, const Shape& shape);

// GPT-2's start, but with biases and scales that differ a little, so that a wrong one shows.
// Every value is exact in bf16.
Checkpoint seededCheckpoint(const Shape& shape, uint64_t seed);

// Writes the seeded model where the cross-check can read it: a dump of it would take a gigabyte.
fs::path storedForCrossCheck(const Checkpoint& seeded);

bool looksLikeCheckpoint(const fs::path& path);

// Throws Invalid, which names `flag`, for a file that is missing, foreign, truncated or damaged.
Checkpoint readCheckpoint(const std::string& flag, const fs::path& path);

void writeCheckpoint(const fs::path& path, const Checkpoint& checkpoint);

}  // namespace course::gpt2

#ifndef COURSE_COMPILED
#include "checkpoint-inl.h"
#endif
