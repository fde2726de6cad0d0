// The command line of `make explain`.
#pragma once

#include "job.h"

namespace course {

// The program's main. The caller must not have used CUDA, which does not survive a fork.
int runTool(const std::string& name, int argc, char** argv, const ChildMain& childMain,
            const DescribeTyped& describeTyped);

}  // namespace course

#ifndef COURSE_COMPILED
#include "tool-inl.h"
#endif
