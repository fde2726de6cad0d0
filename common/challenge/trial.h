// One shape on which a challenge is graded: its tensors, the run of the reader's graph, the check.
#pragma once

#include "../cudnn/core/notes.h"
#include "../run/steps.h"
#include "given.h"

namespace course {

// What all the trials of a challenge share.
struct Grading {
  Lesson& lesson;
  Target target;
};

class ChallengeTrial {
 public:
  ChallengeTrial(const Grading& grading, const std::string& name)
      : lesson_(grading.lesson), target_(grading.target), step_(name) {}

  Lesson& lesson() const { return lesson_; }

  // The letter is both the UID and the tensor's name in the cross-check.
  Given input(char letter, cudnnDataType_t type, const Layout& layout, const Array& values);

  // Seeded values in [-radius, radius).
  Given input(char letter, cudnnDataType_t type, const Layout& layout, double radius = 1);

  Given output(char letter, cudnnDataType_t type, const Layout& layout);

  // What an input really holds.
  const Array& values(const Given& input) const { return values_.at(input.uid); }

  // The same as a reference with no error, repeated up to the output's dimensions.
  Expected broadcast(const Given& input) const;

  // Plans the graph as lesson 05 does, and runs it. Returns the notes that its bound depends on.
  NumericalNotes run(const Operations& operations, const std::vector<Scalar>& scalars = {});

  void run(const Plan& plan);

  // Judges the output, and dumps all as PyTorch's `operation` in scripts/course/operations/.
  void check(const Expected& expected, const std::string& operation,
             const Attributes& attributes = {});

 private:
  void printTensors() const;

  Lesson& lesson_;
  const Target& target_;
  Step step_;
  std::map<int64_t, Array> values_;
};

// A grader's main. `name` is that of its lesson.
int runChallenge(const std::string& name, int argc, char** argv, void (*grade)(const Grading&));

}  // namespace course

#ifndef COURSE_COMPILED
#include "trial-inl.h"
#endif
