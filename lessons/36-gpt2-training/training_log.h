// What a training run leaves behind: its progress, its table of losses, and its checkpoints.
#pragma once

#include <numeric>

#include "../../common/support/table.h"
#include "optimizer.h"

namespace course::gpt2 {

// Weights are saved only once a step has shown that they give a finite loss. So they are copied
// before the step, and written after it.
class TrainingLog {
 public:
  // With an empty `file`, nothing is saved.
  TrainingLog(const Optimizer& optimizer, const Recipe& recipe, fs::path file, int64_t saveEvery)
      : optimizer_(&optimizer), recipe_(recipe), file_(std::move(file)), saveEvery_(saveEvery) {}

  // `step` counts from 0. One past the last, it only tries the final weights.
  void before(int64_t step) {
    const bool due = step == recipe_.steps || (step > 0 && step % saveEvery_ == 0);
    if (file_.empty() || !due) return;
    unproved_ = optimizer_->save();
    unproved_->recipe = recipe_;
    unproved_->step = step;
  }

  // Throws if the step's totals are not finite.
  void after(int64_t step) {
    const Totals totals = optimizer_->totals();
    if (!totals.finite()) {
      const std::string kept = savedStep_
                                   ? formatted("the checkpoint after %ld steps stays", *savedStep_)
                                   : "no checkpoint was written";
      throw std::runtime_error(
          formatted("after %ld steps the loss or its gradient is not finite, so "
                    "training stops; %s; try a lower --rate",
                    step, kept.c_str()));
    }
    if (unproved_) {
      writeCheckpoint(file_, *unproved_);
      unproved_.reset();
      std::printf("saved after %ld steps\n", step);
      if (!savedStep_ && step < recipe_.steps)
        std::printf("if this run stops, add --resume %s to go on\n", file_.c_str());
      savedStep_ = step;
    }

    const int64_t steps = recipe_.steps, done = step + 1;
    if (done > steps) return;
    recentLosses_.push_back(totals.loss);
    if (done % std::clamp<int64_t>(steps / 10, 1, 1000) != 0 && done != steps) return;
    const double mean =
        std::reduce(recentLosses_.begin(), recentLosses_.end()) / double(recentLosses_.size());
    recentLosses_.clear();
    std::printf("step %ld of %ld: mean loss %.4g\n", done, steps, mean);
    table_.add({std::to_string(done), cell(mean, "%.4g")});
  }

  void print() const { table_.print(); }

 private:
  const Optimizer* optimizer_;
  Recipe recipe_;
  fs::path file_;
  int64_t saveEvery_;
  std::optional<Checkpoint> unproved_;
  std::optional<int64_t> savedStep_;
  std::vector<double> recentLosses_;
  Table table_{"Loss", {"step", "loss"}};
};

}  // namespace course::gpt2
