// Attention with modified scores: its flags, its cases and its dump, and changes that cuDNN
// refuses.
#pragma once

#include "../cases/random_attention.h"
#include "../cudnn/target.h"
#include "../reference/modified_scores.h"

namespace course {

struct ModifierOptions {
  AttentionShape shape;
  cudnnDataType_t type;
  float cap;
  bool timedOnly;
};

ModifierOptions modifierFlags(Flags& flags);

struct ModifiedCase {
  std::string name;
  ScoreModifiers modifiers;
};

// No modifier, each of the three, and all of them.
std::vector<ModifiedCase> modifiedCases(const ModifierOptions& options);

// fp32, (1, H, 1, 1).
DeviceTensor perHead(Lesson& lesson, const std::string& name, const Array& values);

void dumpModified(Lesson& lesson, const AttentionShape& shape, const AttentionInputs& inputs,
                  const ScoreModifiers& modifiers, const std::vector<DumpedOutput>& outputs);

// Plans other changes to the graph, runs none of them, and prints what cuDNN said.
void askAboutOtherChanges(const Target& target, const AttentionTensors& layer);

}  // namespace course

#ifndef COURSE_COMPILED
#include "modified_attention-inl.h"
#endif
