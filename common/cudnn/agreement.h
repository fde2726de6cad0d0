// Whether two plans of one graph compute the same. It needs neither a reference nor any data.
#pragma once

#include "ready_plan.h"

namespace course {

// ‖ours − trusted‖ against ‖trusted‖, where that is finite. Two right plans each round their
// factors, at worst to TF32, and their output; a wrong one is off by about as much as the values.
bool nearlyEqual(const std::vector<double>& ours, const std::vector<double>& trusted,
                 cudnnDataType_t type);

// Runs both on made-up inputs, in memory of its own. False, too, where that cannot be done: with no
// GPU or no room on it, or for a graph that reads lengths or indices, which cannot be made up.
bool agreeOnMadeUpInputs(const Target& target, const Plan& plan, const Plan& trusted);

}  // namespace course

#ifndef COURSE_COMPILED
#include "agreement-inl.h"
#endif
