// The bookkeeping of a --sweep. It goes on after a failure, so that one run names every problem
// that fails.
#pragma once

#include "../run/lesson.h"
#include "../support/sizes_text.h"

namespace course {

// --sweep N, which goes with no other flag of the lesson.
int64_t soleSweepFlag(Flags& flags);

class SweepTally {
 public:
  explicit SweepTally(Lesson& lesson) : lesson_(&lesson) {}

  // Runs one problem, which `flags` repeat. A refusal is counted; a failed call is a failed check.
  void attempt(const std::string& flags, cudnnDataType_t type, const std::function<void()>& run);

  // Like Lesson::input, but without a line of output for each tensor.
  DeviceTensor input(const std::string& name, cudnnDataType_t type, const Layout& layout,
                     const Array& values) const;

  // For the problem that is being attempted.
  Checked check(const std::string& name, const DeviceTensor& output, Expected expected);

  // Prints the totals. Throws if nothing was left to check.
  void finish() const;

 private:
  struct Outcome {
    bool failed = false;
    double worstRatio = 0;
  };

  Lesson* lesson_;
  std::vector<std::string> drawn_;
  Outcome problem_;
  size_t outputs_ = 0, refused_ = 0, skipped_ = 0;
  double worstRatio_ = 0;
};

}  // namespace course

#ifndef COURSE_COMPILED
#include "sweep_tally-inl.h"
#endif
