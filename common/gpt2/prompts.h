// What lesson 35 is asked for: a model, prompts, and how to continue them.
#pragma once

#include "../run/flags.h"
#include "checkpoint.h"
#include "reference.h"
#include "token_kernels.h"

namespace course::gpt2 {

struct GenerationOptions {
  fs::path model;  // empty for seeded weights
  TokenLists prompts;
  std::optional<int64_t> newTokens;
  Sampling sampling;
  bool tune, bench;
};

GenerationOptions generationFlags(Flags& flags);

// Also says which it is.
Checkpoint chooseModel(const GenerationOptions& options, const Gpu& gpu);

// The file from which the cross-check reads that model.
fs::path fileOf(const GenerationOptions& options, const Checkpoint& model);

struct Room {
  int64_t newTokens;  // for each prompt
  int64_t capacity;   // at least the longest prompt and those
};

// Throws Invalid if the prompts do not suit the model.
Room roomFor(const GenerationOptions& options, const Shape& shape, const Gpu& gpu);

void printContinuations(const Checkpoint& model, const TokenLists& prompts,
                        const TokenLists& texts);

}  // namespace course::gpt2

#ifndef COURSE_COMPILED
#include "prompts-inl.h"
#endif
