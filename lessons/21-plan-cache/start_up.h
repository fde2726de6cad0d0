// How long a program took to get its plans: the lesson's figures, and how it reports them.
#pragma once

#include <sstream>

#include "../../common/support/table.h"

namespace course {

struct StartUp {
  int plans = 0, compiled = 0, fromDisk = 0;
  double firstMs = 0, allMs = 0;

  // As text, to pass from one process to another.
  std::string text() const {
    return formatted("%d %d %d %f %f", plans, compiled, fromDisk, firstMs, allMs);
  }

  static StartUp of(const std::string& text) {
    StartUp run;
    std::istringstream(text) >> run.plans >> run.compiled >> run.fromDisk >> run.firstMs >>
        run.allMs;
    return run;
  }
};

// Times are shown only if they were taken on a GPU.
inline void printStartUps(const StartUp& cold, const StartUp& warm, const StartUp& next,
                          bool onGpu) {
  Table table("Getting eight plans", {"who", "compiled", "from disk", "first ms", "all ms"});
  const auto add = [&](const std::string& who, const StartUp& run) {
    table.add({who, std::to_string(run.compiled), std::to_string(run.fromDisk),
               onGpu ? cell(run.firstMs) : "-", onGpu ? cell(run.allMs) : "-"});
  };
  add("this process, empty folder", cold);
  add("this process, a new cache", warm);
  add("a new process", next);
  table.print();
  if (onGpu && cold.compiled == cold.plans) {
    std::printf("a new process loads compiled plans %.1f× faster than they build\n",
                cold.allMs / next.allMs);
  }
}

}  // namespace course
