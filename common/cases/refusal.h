// Asks cuDNN for a graph that it is likely to refuse, without running it.
#pragma once

#include <functional>
#include "../cudnn/target.h"

namespace course {

// Returns the operations. Any of their descriptors may already be refused.
using DescribeGraph = std::function<std::vector<Descriptor>()>;

// Nothing if the graph plans.
std::optional<std::string> whyRefused(const Target& target, const DescribeGraph& describe);

// Prints a line with the answer.
void reportRefusal(const std::string& name, const Target& target, const DescribeGraph& describe);

}  // namespace course

#ifndef COURSE_COMPILED
#include "refusal-inl.h"
#endif
