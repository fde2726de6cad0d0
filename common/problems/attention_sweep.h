// Seeded random problems for lessons 17 and 18. Each is named by the flags that repeat it alone.
#pragma once

#include "../cases/sweep_tally.h"
#include "../support/table.h"
#include "attention_backward_trials.h"
#include "attention_case_flags.h"

namespace course {

// Draws small problems that the guard accepts on every card.
class AttentionDraws {
 public:
  AttentionCase forward();

  BackwardProblem backward();

 private:
  bool oneIn(int64_t count) { return draws_.below(count) == 0; }
  int64_t upTo(int64_t most) { return 1 + draws_.below(most); }
  int64_t oneOf(const Dims& values) { return values[draws_.below(std::ssize(values))]; }
  cudnnDataType_t type() { return oneIn(2) ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16; }

  // Often on or beside the end of a tile.
  int64_t length() { return oneIn(3) ? oneOf({1, 63, 64, 65, 127, 128, 129, 256}) : upTo(270); }

  AttentionShape sizes();

  // If banded, each sequence too has at least as many keys as queries.
  void pad(AttentionShape& shape, bool banded);

  static std::string sizeFlags(const AttentionShape& shape, cudnnDataType_t type);

  static std::string flagsOf(const AttentionCase& problem);

  Lcg draws_{kInputSeed};
};

// Each problem must run. Neither a wrong result, a refusal nor a failed call ends the sweep.
class AttentionSweep {
 public:
  explicit AttentionSweep(Lesson& lesson) : lesson_(&lesson), judge_(lesson) {}

  // `solve` checks the problem, and returns how that went.
  void attempt(const std::string& flags, const std::function<std::string()>& solve);

  void finish() const;

 private:
  Lesson* lesson_;
  RefusalJudge judge_;
  Table table_{"Sweep", {"problem", "outcome"}};
  bool anyBroke_ = false;
};

// Checks a case, and returns its worst error over tolerance.
using WorstRatioOf = std::function<double(const AttentionCase&)>;

void sweepForward(Lesson& lesson, int64_t count, const WorstRatioOf& worstRatioOf);

void sweepBackward(Lesson& lesson, int64_t count, const SolveBackward& solve);

}  // namespace course

#ifndef COURSE_COMPILED
#include "attention_sweep-inl.h"
#endif
