// Lesson 36's --bench: a step of GPT-2 124M on 16×1024 tokens.
#pragma once

#include "program.h"
#include "training.h"

namespace course::gpt2 {

// Prints its start-up, its memory, its time and its pieces, and checks the first tokens' losses.
void benchmarkTraining(Lesson& lesson, const Target& target, const Planning& planning,
                       TrainingSteps stepsOf);

}  // namespace course::gpt2

#ifndef COURSE_COMPILED
#include "training_benchmark-inl.h"
#endif
