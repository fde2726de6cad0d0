// What to learn: addition, or a text. A step's examples follow from the seed and the step's number
// alone, so a resumed run needs no state of the data.
#pragma once

#include "program.h"
#include "training.h"

namespace course::gpt2 {

// "123+456=9750" and newlines. The sum is written backwards, as one works it out.
inline constexpr int64_t kAdditionLength = 16;
inline constexpr int64_t kAdditionCounted = 9;  // what follows the "="

// One problem in ten is never trained on. `unseen` draws from those alone.
Examples additionExamples(int64_t batch, uint64_t seed, bool unseen = false);

// Windows of the text, as bytes.
Examples textExamples(const std::string& text, const TrainingSizes& sizes, uint64_t seed);

// Tokens with no pattern, for checks and benchmarks.
Examples randomExamples(const TrainingSizes& sizes, uint64_t seed);

// Prints and returns the share of unseen problems of which every digit is the likeliest token.
double testAddition(const Training& training, const Program& program);

// Continues the text's first bytes.
void printSample(const Training& training, const Program& program, const std::string& text);

}  // namespace course::gpt2

#ifndef COURSE_COMPILED
#include "tasks-inl.h"
#endif
