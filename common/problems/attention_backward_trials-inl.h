// The definitions for attention_backward_trials.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "attention_backward_trials.h"

namespace course {

COURSE_INLINE std::string outcomeOf(const BackwardProblem& problem, const BoundPlan& backward,
                                    const Checked& dq, const Checked& dk, const Checked& dv) {
  const std::string workspace = formatted("%ld bytes of workspace", backward.plan().workspaceBytes);
  if (!dq.judged()) return "planned; " + workspace;
  const double ratio =
      std::max({dq.comparison.worstRatio, dk.comparison.worstRatio, dv.comparison.worstRatio});
  const std::string worst = formatted("worst error/tolerance %.3f", ratio);
  if (!dq.comparison.held() || !dk.comparison.held() || !dv.comparison.held())
    return "WRONG; " + worst;
  if (!problem.timed) return "right; " + worst;
  const auto microseconds = backward.time(problem.name);
  return "right; " + workspace + (microseconds ? formatted("; %.1f µs", *microseconds) : "");
}

COURSE_INLINE void reportOutcomes(RefusalJudge& judge, const std::string& title,
                                  const std::vector<BackwardProblem>& problems,
                                  const SolveBackward& solve) {
  Table table(title, {"problem", "outcome"});
  for (const BackwardProblem& problem : problems) {
    std::string outcome;
    const auto refusal =
        judge.refusalOf(problem.name, problem.foreseen, [&] { outcome = solve(problem); });
    table.add({problem.name, refusal ? "refused: " + *refusal : outcome});
  }
  table.print();
}

COURSE_INLINE void tryHardGradients(Lesson& lesson, cudnnDataType_t type,
                                    const SolveBackward& solve) {
  const auto sized = [&](int64_t length, int64_t dim, Causal causal) {
    return AttentionBackward{{1, 2, length, length, dim, 2, causal}, type};
  };
  AttentionBackward biased = sized(704, 64, Causal::kNone),
                    mixed = sized(128, 64, Causal::kTopLeft);
  biased.biased = true;
  AttentionBackward direct = biased;
  direct.dqSum = DqSum::kDirect;
  mixed.dO = bshd(mixed.shape.q());  // as it comes back from the output projection
  const int major = lesson.gpu().capability() / 10;
  const bool takesWideHeads = major == 9 || (major == 10 && cudnnGetVersion() >= 92300);
  const Foreseen runs = Foreseen::runs(), tooWide = Foreseen::refused("a head dimension past 128");
  const std::vector<BackwardProblem> problems = {
      {"length 1", sized(1, 64, Causal::kNone), runs},
      {"length 261", sized(261, 64, Causal::kNone), runs},
      {"length 704", sized(704, 64, Causal::kTopLeft), runs},
      {.name = "logits near -120, causal mask",
       .spec = sized(704, 64, Causal::kTopLeft),
       .lowLogits = true},
      {.name = "logits near -120, additive mask",
       .spec = biased,
       .foreseen = Foreseen::refused("known fault attention-last-tile"),
       .lowLogits = true},
      {.name = "the same, with a direct dQ", .spec = direct, .lowLogits = true},
      {"dO laid out unlike O", mixed, runs},
      {"head dimension 256", sized(128, 256, Causal::kTopLeft), takesWideHeads ? runs : tooWide},
      {"head dimension 512", sized(128, 512, Causal::kTopLeft), tooWide}};

  RefusalJudge judge(lesson);
  reportOutcomes(judge, "Hard inputs", problems, solve);
  judge.skipIfNoneRan();
}

}  // namespace course
