// The plan that a policy asks for, measured or not. Lessons 18 and 20 use it.
#pragma once

#include "autotune.h"

namespace course {

// For a plan cache: policies that could choose differently have different keys.
std::string keyOf(const PlanPolicy& policy);

inline std::optional<double> unmeasured(const Plan& /*plan*/) { return std::nullopt; }

// The first wanted candidate that builds or, given a measure, the winner of lesson 06's finals. It
// must `agree` with the first-ranked plan's results; without that function, the two are compared on
// made-up inputs. Timings vary, so two processes that measure may choose different plans, and get
// different bits: store the winner to prevent it. `wanted` is not in keyOf(policy).
Plan planUnder(const Target& target, const Descriptor& graph, const PlanPolicy& policy,
               const Measure& measure = unmeasured,
               const std::function<bool(const Plan& plan, const Plan& firstRanked)>& agree = {},
               const ConfigFilter& wanted = anyEngine);

// The best-ranked plan whose workspace is within the cap. Unlike a policy's, this cap does not give
// way: if nothing fits, it throws NoEngine.
Plan cappedPlan(const Target& target, const Descriptor& graph, int64_t cap);

}  // namespace course

#ifndef COURSE_COMPILED
#include "plan_policy-inl.h"
#endif
