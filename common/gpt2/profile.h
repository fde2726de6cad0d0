// Where a network's time goes, and how far each piece is from what the card can do.
#pragma once

#include "planning.h"
#include "weights.h"

namespace course::gpt2 {

// On the first-ranked plans.
Network untunedNetwork(Lesson& lesson, const Steps& steps);

// Times the steps on those plans, which `make bench` compares with the tuned ones.
void timeUntuned(Lesson& lesson, const std::string& label, const Steps& steps);

// What the card can do in a microsecond.
struct Ceilings {
  double flops, bytes;
};

// Times a large matmul and a copy, and prints their rates. Both read GPT-2 124M's `weights`, since
// a GPU multiplies zeros faster than real numbers.
Ceilings measuredCeilings(Lesson& lesson, const Weights& weights);

// A table of the steps by name. It runs each many times.
void printProfile(const Lesson& lesson, const std::string& title, const Steps& steps,
                  const Ceilings& ceilings);

}  // namespace course::gpt2

#ifndef COURSE_COMPILED
#include "profile-inl.h"
#endif
