// The definitions for training_log.h.
#pragma once

#include <numeric>

#include "../cudnn/core/inline.h"
#include "training_log.h"

namespace course::gpt2 {

COURSE_INLINE TrainingLog::TrainingLog(const TrainingOptions& options, const Optimizer& optimizer)
    : options_(&options), optimizer_(&optimizer) {}

COURSE_INLINE void TrainingLog::before(int64_t step) {
  const bool due = step == options_->recipe.steps || (step > 0 && step % options_->saveEvery == 0);
  if (options_->save.empty() || !due) return;
  unproved_ = optimizer_->save();
  unproved_->recipe = options_->recipe;
  unproved_->step = step;
}

COURSE_INLINE void TrainingLog::after(int64_t step) {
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
    writeCheckpoint(options_->save, *unproved_);
    unproved_.reset();
    std::printf("saved after %ld steps\n", step);
    if (!savedStep_ && step < options_->recipe.steps)
      std::printf("if this run stops, add --resume %s to go on\n", options_->save.c_str());
    savedStep_ = step;
  }

  const int64_t steps = options_->recipe.steps, done = step + 1;
  if (done > steps) return;
  recentLosses_.push_back(totals.loss);
  if (done % std::clamp<int64_t>(steps / 10, 1, 1000) != 0 && done != steps) return;
  const double mean =
      std::reduce(recentLosses_.begin(), recentLosses_.end()) / double(recentLosses_.size());
  recentLosses_.clear();
  std::printf("step %ld of %ld: mean loss %.4g\n", done, steps, mean);
  table_.add({std::to_string(done), cell(mean, "%.4g")});
}

}  // namespace course::gpt2
