// What is worth saying of a problem, whether or not it plans.
#pragma once

#include "answer.h"
#include "problem.h"

namespace course {

inline void tellWarnings(const Problem& problem) {
  for (const std::string& note : problem.notes) tell({"warning", note});
  if (past32Bits(problem)) {
    tell({"warning",
          "a tensor has 2^31 elements or more. Such problems plan, and have been reported to "
          "fault or give wrong numbers: split it if you can"});
  }
}

}  // namespace course
