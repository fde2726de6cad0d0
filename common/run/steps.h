// What a lesson does around its steps: it runs them from NaN, and times them.
#pragma once

#include "../cudnn/tuner.h"
#include "lesson.h"

namespace course {

// Starts from outputs full of NaN, unless they are read too, and waits for the end.
void run(const Lesson& lesson, const Steps& steps);

// Of the steps together. If any was tuned, it also records "<label>, untuned" for `make bench`.
std::optional<double> timeOf(Lesson& lesson, const std::string& label, const Steps& steps);

// The same steps on the plans that the tuner started from.
Steps untuned(const Target& target, Steps steps);

// Of a tensor with no gaps.
Step setToZero(const DeviceTensor& tensor);

// If each of these moves once.
double bytesMoved(const std::vector<Step::Operand>& operands);

// For a table: the engine's index, or "own" for a kernel.
std::string engineText(const Step& step);

// A table of the steps' engines and times, and of their time together under `label`.
void printSteps(Lesson& lesson, const std::string& title, const std::string& label,
                const Steps& steps);

// Each step's median time in its place in the sequence. The events are captured with the steps, so
// the GPU never waits for the host between two of them. The steps must have run once.
std::vector<double> stepMicroseconds(cudaStream_t stream, const Steps& steps);

}  // namespace course

#ifndef COURSE_COMPILED
#include "steps-inl.h"
#endif
