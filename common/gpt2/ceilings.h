// The rates that the floors in a profile are computed from, measured on this card.
#pragma once

#include "program.h"
#include "weights.h"

namespace course::gpt2 {

// Times a large matmul and a copy, and prints their rates. Both read GPT-2 124M's `weights`, since
// a GPU multiplies zeros faster than real numbers.
Ceilings measuredCeilings(Lesson& lesson, const Target& target, const Weights& weights);

}  // namespace course::gpt2

#ifndef COURSE_COMPILED
#include "ceilings-inl.h"
#endif
