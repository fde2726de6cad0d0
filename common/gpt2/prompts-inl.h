// The definitions for prompts.h.
#pragma once

#include <sstream>

#include "../cudnn/core/inline.h"
#include "prompts.h"
#include "spelling.h"

namespace course::gpt2 {

inline constexpr int64_t kMostPrompts = 32, kMostTokens = 4096;

inline TokenLists promptsIn(const std::string& lists) {
  TokenLists prompts;
  std::istringstream stream(lists);
  for (std::string list; std::getline(stream, list, ';');) {
    const std::optional<Dims> tokens = parseIntegers(list);
    if (!tokens || tokens->empty() || std::ranges::min(*tokens) < 0)
      throw Invalid(
          "--tokens takes lists of tokens' numbers, with a semicolon between two prompts");
    prompts.push_back(*tokens);
  }
  if (std::ssize(prompts) > kMostPrompts) throw Invalid("--prompt: past the limit of 32 prompts");
  return prompts;
}

COURSE_INLINE GenerationOptions generationFlags(Flags& flags) {
  flags.text("prompt", "", "the text to continue; give it several times for a batch");
  if (flags.has("prompt"))
    throw Invalid("--prompt: `make 35` runs the tokenizer; the program itself takes --tokens");
  const std::string capitalOfFrance = "464,3139,286,4881,318";
  GenerationOptions options = {
      .prompts =
          promptsIn(flags.text("tokens", capitalOfFrance, "the prompts as numbers: 1,2;3,4,5"))};
  const int64_t newTokens =
      flags.integer("new", 32, 1, kMostTokens, "tokens to write; 3 with no GPU");
  if (flags.has("new")) options.newTokens = newTokens;
  options.sampling = {flags.integer("top-k", 1, 1, 100, "draw from this many likeliest tokens"),
                      uint64_t(flags.integer("seed", 0, 0, 1'000'000'000, "for those draws"))};
  options.model =
      flags.text("model", "", "a folder with a GPT-2 from the hub, or a file of lesson 36");
  const bool random = flags.toggle("random", "use seeded random weights, and fetch nothing");
  options.tune = flags.toggle("tune", "time each graph's plans, and keep the fastest");
  options.bench = flags.toggle("bench", "time prefill and decoding on seeded weights");
  if (flags.has("model") && (random || options.bench))
    throw Invalid("--model goes with neither --random nor --bench");
  return options;
}

COURSE_INLINE Checkpoint chooseModel(const GenerationOptions& options, const Gpu& gpu) {
  if (!options.model.empty()) {
    Checkpoint model = readCheckpoint("--model", options.model);
    std::printf("weights: %s\n", jsonString(options.model).c_str());
    return model;
  }
  // The replay is slow, and at full size seeded weights would show it nothing more.
  const Shape small = {2, 128, 2, kGpt2Small.context, kGpt2Small.vocabulary};
  const Shape shape = gpu.present() ? kGpt2Small : small;
  std::printf(
      "weights: seeded random numbers, so the tokens mean nothing; %ld blocks of width %ld\n",
      shape.layers, shape.width);
  return seededCheckpoint(shape, kWeightSeed);
}

COURSE_INLINE fs::path fileOf(const GenerationOptions& options, const Checkpoint& model) {
  return options.model.empty() ? storedForCrossCheck(model) : fs::absolute(options.model);
}

COURSE_INLINE Room roomFor(const GenerationOptions& options, const Shape& shape, const Gpu& gpu) {
  int64_t longest = 0;
  for (const Dims& prompt : options.prompts) {
    longest = std::max(longest, std::ssize(prompt));
    if (std::ranges::max(prompt) >= shape.vocabulary)
      throw Invalid(formatted("--tokens: this model's tokens end at %ld", shape.vocabulary - 1));
  }
  const int64_t left = shape.context - longest;
  if (options.newTokens.value_or(1) > left) {
    throw Invalid(
        formatted("--prompt and --new: %ld tokens and %ld more are past the context of %ld",
                  longest, options.newTokens.value_or(1), shape.context));
  }
  const int64_t newTokens =
      options.newTokens.value_or(std::min<int64_t>(gpu.present() ? 32 : 3, left));
  if ((longest + newTokens) * std::ssize(options.prompts) > kMostTokens) {
    throw Invalid(
        "--prompt and --new: padded to the longest, the texts are past the limit of 4096 "
        "tokens, which the float64 reference has to repeat");
  }
  // Rounded up, so that prompts of similar lengths find each other's plans in the cache.
  return {newTokens, std::min((longest + newTokens + 63) / 64 * 64, shape.context)};
}

COURSE_INLINE void printContinuations(const Checkpoint& model, const TokenLists& prompts,
                                      const TokenLists& texts) {
  for (size_t b = 0; b < prompts.size(); ++b) {
    const Dims written(texts[b].begin() + std::ssize(prompts[b]), texts[b].end());
    std::printf("prompt: %s\ncontinuation: %s\n", spelled(model, prompts[b]).c_str(),
                spelled(model, written).c_str());
  }
}

}  // namespace course::gpt2
