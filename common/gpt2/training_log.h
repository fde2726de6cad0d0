// What a training run leaves behind: its progress, its table of losses, and its checkpoints.
#pragma once

#include "../support/table.h"
#include "training_options.h"

namespace course::gpt2 {

// Weights are saved only once a step has shown that they give a finite loss. So they are copied
// before the step, and written after it.
class TrainingLog {
 public:
  TrainingLog(const TrainingOptions& options, const Optimizer& optimizer);

  // `step` counts from 0. One past the last, it only tries the final weights.
  void before(int64_t step);

  // Throws if the step's totals are not finite.
  void after(int64_t step);

  void print() const { table_.print(); }

 private:
  const TrainingOptions* options_;
  const Optimizer* optimizer_;
  std::optional<Checkpoint> unproved_;
  std::optional<int64_t> savedStep_;
  std::vector<double> recentLosses_;
  Table table_{"Loss", {"step", "loss"}};
};

}  // namespace course::gpt2

#ifndef COURSE_COMPILED
#include "training_log-inl.h"
#endif
