// --sweep: random sizes and types, with and without the causal mask.
#pragma once

#include "../../common/cases/attention_sweep.h"
#include "backward_problem.h"

namespace course {

inline BackwardProblem drawProblem(AttentionDraws& draws) {
  AttentionShape shape = draws.sizes();
  if (draws.oneIn(2)) shape.causal = Causal::kTopLeft;
  const AttentionBackward spec = {shape, draws.type()};
  const char* mask = shape.causal == Causal::kNone ? " --no-mask" : "";
  return {.name = sizeFlags(shape, spec.type) + mask, .spec = spec, .timed = false};
}

// Runs and checks one problem, and returns how that went. Throws if it is refused.
using SolveBackward = std::function<std::string(Lesson&, const BackwardProblem&)>;

inline void sweepBackward(Lesson& lesson, int64_t count, const SolveBackward& solve) {
  AttentionDraws draws;
  AttentionSweep sweep(lesson);
  for (int64_t i = 0; i < count; ++i) {
    const BackwardProblem problem = drawProblem(draws);
    sweep.attempt(problem.name, [&] { return solve(lesson, problem); });
  }
  sweep.finish();
}

}  // namespace course
