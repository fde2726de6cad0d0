// Tokens as text.
#pragma once

#include "../support/text.h"
#include "checkpoint.h"

namespace course::gpt2 {

// On one line and in quotes, so that nothing a model writes can pass for a line of the lesson.
// A model with no vocabulary gets its tokens' numbers. The text ends at GPT-2's end-of-text token.
inline std::string spelled(const Checkpoint& model, const Dims& tokens) {
  if (model.pieces.empty() && model.shape.vocabulary != kByteVocabulary) return toString(tokens);
  std::string text;
  for (const int64_t token : tokens) {
    const std::string piece =
        token < std::ssize(model.pieces) ? model.pieces[token] : std::string(1, char(token));
    text += piece;
    if (piece == "<|endoftext|>") break;
  }
  return jsonString(text);
}

}  // namespace course::gpt2
