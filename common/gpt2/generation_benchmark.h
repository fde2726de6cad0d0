// Lesson 35's --bench: GPT-2 124M's prefill and decoding, each checked and then timed.
#pragma once

#include "generation.h"
#include "program.h"

namespace course::gpt2 {

// Each pass ends with the logits: sampling would lengthen the texts while they are timed.
void benchmarkGeneration(Lesson& lesson, const Target& target, bool tune, GenerationSteps prefill,
                         GenerationSteps decode);

}  // namespace course::gpt2

#ifndef COURSE_COMPILED
#include "generation_benchmark-inl.h"
#endif
