// --serve: plans and runs graphs on request, for scripts/course/judging/runner.py. A request is a
// line of standard input, and its answer a line of JSON. The files lie in the folder that is named.
//
//   faults                the table of faults
//   graph                 makes the graph in the file `calls` (see graph_calls.h), and tells what
//                         the guard makes of it
//   policy FLAGS          the plan policy that explain's flags give
//   first FLAGS           the graph's firstPlan under such a policy
//   rank FLAGS            its configurations under one
//   build NUMBER          the plan of one of those
//   run UID OFFSET ...    the newest plan, on a copy of the file `memory`, which becomes `result`
//
// A refusal is an answer. After any other failure CUDA may be unusable, so the process ends.
#pragma once

#include <string>

namespace course {

// `gpu` names a profile, or is empty. Returns the exit code.
int serveGraphs(const std::string& folder, const std::string& gpu);

}  // namespace course

#ifndef COURSE_COMPILED
#include "server-inl.h"
#endif
