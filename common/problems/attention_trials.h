// Puts hard inputs to the forward pass of lessons 16 and 17, and reports how each went.
#pragma once

#include "../support/table.h"
#include "attention_cases.h"
#include "attention_refusals.h"

namespace course {

// Lesson 16's --edges: lengths that fill no whole tile, and wide heads. Each must run.
void tryAwkwardShapes(
    Lesson& lesson, const std::function<void(const std::string& name, const AttentionShape&)>& run);

// Runs and checks a case, and returns its time.
using TimeCase = std::function<std::optional<double>(const AttentionCase&)>;

// Lesson 17's tour. A refusal ends the lesson, but only after the other cases have had their turn.
void tryMasks(const std::vector<AttentionCase>& cases, const TimeCase& timeCase);

// Lesson 17's --edges. Each case must run, or be refused for the reason that it states.
void tryHardInputs(Lesson& lesson, cudnnDataType_t type, const TimeCase& timeCase);

}  // namespace course

#ifndef COURSE_COMPILED
#include "attention_trials-inl.h"
#endif
