// The definitions for attention_trials.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "attention_trials.h"

namespace course {

COURSE_INLINE void tryAwkwardShapes(
    Lesson& lesson,
    const std::function<void(const std::string& name, const AttentionShape&)>& run) {
  const std::vector<AttentionShape> shapes = {{2, 2, 261, 261, 64},
                                              {1, 2, 704, 704, 64},
                                              {2, 2, 1, 261, 64},
                                              {1, 2, 96, 96, 256},
                                              {1, 2, 96, 96, 512}};
  RefusalJudge judge(lesson);
  for (const AttentionShape& shape : shapes) {
    const std::string name = formatted("%ld by %ld, D = %ld", shape.queries, shape.keys, shape.dim);
    const auto refusal = judge.refusalOf(name, Foreseen::runs(), [&] { run(name, shape); });
    if (refusal) std::printf("%s: refused: %s\n", name.c_str(), refusal->c_str());
  }
  judge.skipIfNoneRan();
}

COURSE_INLINE void tryMasks(const std::vector<AttentionCase>& cases, const TimeCase& timeCase) {
  Table table("Masks", {"case", "µs", "refused because"});
  std::exception_ptr lastRefusal;
  for (const AttentionCase& problem : cases) {
    try {
      table.add({problem.name, cell(timeCase(problem)), "-"});
    } catch (const NoEngine& refusal) {
      lastRefusal = std::current_exception();
      table.add({problem.name, "-", shortened(oneLine(refusal.what()), 200)});
    }
  }
  table.print();
  if (lastRefusal) std::rethrow_exception(lastRefusal);
}

COURSE_INLINE void tryHardInputs(Lesson& lesson, cudnnDataType_t type, const TimeCase& timeCase) {
  Table table("Hard inputs", {"case", "µs", "refused because"});
  RefusalJudge judge(lesson);
  for (const AttentionCase& problem : edgeCases(type)) {
    const Foreseen foreseen =
        problem.refusedFor ? Foreseen::refused(problem.refusedFor) : Foreseen::runs();
    std::optional<double> microseconds;
    const auto refusal =
        judge.refusalOf(problem.name, foreseen, [&] { microseconds = timeCase(problem); });
    table.add({problem.name, cell(microseconds), refusal.value_or("-")});
  }
  table.print();
  judge.skipIfNoneRan();
}

}  // namespace course
