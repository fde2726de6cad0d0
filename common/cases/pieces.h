// Where a network's time goes, and how far each piece is from what the card can do.
#pragma once

#include "../run/steps.h"

namespace course {

struct Work {
  double flops, bytes;
};

// The FLOP of a step's matmuls and convolutions, and the bytes if each operand moves once.
Work workOf(const Step& step);

// What the card can do in a microsecond, from a large matmul and a copy. Both read the first 2^26
// numbers of the 16-bit `data`, since a GPU multiplies zeros faster than real numbers.
Work measuredCeilings(Lesson& lesson, const DeviceTensor& data);

// A table of the steps by name. It runs each many times.
void printPieces(const Lesson& lesson, const std::string& title, const Steps& steps,
                 const Work& ceilings, Work (*workIn)(const Step&) = workOf);

// The memory that is left on the GPU.
double freeGigabytes();

}  // namespace course

#ifndef COURSE_COMPILED
#include "pieces-inl.h"
#endif
