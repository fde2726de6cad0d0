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
  std::string quoted = jsonString(text);
  for (const auto& [code, shorter] : {std::pair{"\\u000a", "\\n"}, std::pair{"\\u0022", "\\\""}}) {
    for (size_t at = 0; (at = quoted.find(code, at)) != std::string::npos;)
      quoted.replace(at, 6, shorter);
  }
  return quoted;
}

}  // namespace course::gpt2
