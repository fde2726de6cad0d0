// Training against float64, on a model small enough for it. docs/tolerances/gpt2.md has the
// budgets.
#pragma once

#include "program.h"
#include "training.h"
#include "training_reference.h"

namespace course::gpt2 {

// Its vocabulary needs padding, and no two of its sizes are equal.
inline constexpr TrainingSizes kCheckedSizes = {{2, 64, 2, 24, 120}, 3, 24};
inline constexpr double kCheckedRate = 2e-3;

// Every step takes the same examples, so that the loss falls fast and a wrong step shows.
class TrainingJudge {
 public:
  TrainingJudge(Lesson& lesson, const Training& training, const Checkpoint& start,
                const Examples& examples);

  // Each parameter's gradient, after the first step.
  void checkGradients();

  // Takes the steps after the first. Checks every step's loss, and the last one's update.
  void checkSteps(const Program& program, int64_t steps);

  void dump() const;

 private:
  AdamState optimizerState() const;

  Lesson* lesson_;
  const Training* training_;
  Examples examples_;
  TokenLists sequences_;
  Dims targets_;
  Array start_;

  std::vector<Checked> gradients_;
  Checked losses_, update_;
  AdamState beforeUpdate_;
  Array lastGradient_;
};

}  // namespace course::gpt2

#ifndef COURSE_COMPILED
#include "training_checks-inl.h"
#endif
