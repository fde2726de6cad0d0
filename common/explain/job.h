// What the parent process asks of a child.
#pragma once

#include <functional>
#include <set>

#include "../cudnn/step.h"
#include "answer.h"
#include "problem.h"

namespace course {

enum class Depth {
  kOnePlan,  // does it plan at all?
  kEngines,  // list the engines; check them if there is a GPU or a replay to run them
  kDump,     // likewise, and dump the reference even if there is neither
};

struct Job {
  Problem problem;
  Depth depth;

  // Once an engine is known to be right, no other begins after either of these times.
  double budgetMs = 0;     // counted from when the references are ready
  double lastStartMs = 0;  // counted from when they are begun

  // What earlier children found.
  std::set<std::string> triedEngines = {};
  bool anyRight = false;
};

// Makes every call to cuDNN and CUDA, and tells what it finds.
using ChildMain = std::function<void(const Job&)>;

// A typed problem's operations and scalars, with no plan and no memory. It needs no child.
using DescribeTyped = std::function<Step(const Problem&)>;

}  // namespace course
