// What lesson 36 is asked for: a task, a model to start from, a recipe, and where to save.
#pragma once

#include "../run/flags.h"
#include "tasks.h"

namespace course::gpt2 {

struct TrainingOptions {
  std::string text;  // empty for addition
  Shape shape;
  Recipe recipe;
  std::optional<Checkpoint> resumed;
  fs::path save;
  int64_t saveEvery, checkSteps;
  bool stepsNamed;  // with no GPU, only a number of steps that the reader named is replayed
  bool asShipped;   // no flag has changed the task, the model or the recipe
  bool tune, bench;

  TrainingSizes sizes() const;
  Checkpoint start() const;
  Examples examplesAt(int64_t step) const;
  Schedule scheduleAt(int64_t step) const;
};

TrainingOptions trainingFlags(Flags& flags);

}  // namespace course::gpt2

#ifndef COURSE_COMPILED
#include "training_options-inl.h"
#endif
