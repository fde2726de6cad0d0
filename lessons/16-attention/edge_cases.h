// --edges: lengths that fill no whole tile, and wide heads. Each must run.
#pragma once

#include "../../common/cases/attention_refusals.h"
#include "../../common/cudnn/core/attention_shape.h"

namespace course {

using CheckShape = std::function<void(const std::string& name, const AttentionShape&)>;

inline void tryAwkwardShapes(Lesson& lesson, const CheckShape& check) {
  const std::vector<AttentionShape> shapes = {{2, 2, 261, 261, 64},
                                              {1, 2, 704, 704, 64},
                                              {2, 2, 1, 261, 64},
                                              {1, 2, 96, 96, 256},
                                              {1, 2, 96, 96, 512}};
  RefusalJudge judge(lesson);
  for (const AttentionShape& shape : shapes) {
    const std::string name = formatted("%ld by %ld, D = %ld", shape.queries, shape.keys, shape.dim);
    const auto refusal = judge.refusalOf(name, Foreseen::runs(), [&] { check(name, shape); });
    if (refusal) std::printf("%s: refused: %s\n", name.c_str(), refusal->c_str());
  }
  judge.skipIfNoneRan();
}

}  // namespace course
