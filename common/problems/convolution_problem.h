// A convolution of any geometry with its type and layout: read from flags, or drawn at random.
#pragma once

#include "../cases/shape_flags.h"
#include "../run/lesson.h"
#include "../support/random.h"

namespace course {

struct ConvolutionProblem {
  ConvolutionShape shape;
  cudnnDataType_t type;
  Flags::LayoutMaker layout;
};

// As flags, so that a problem can be run again by itself.
std::string flagsOf(const ConvolutionProblem& problem);

bool hasGeometryFlags(const Flags& flags);

// One to three spatial dimensions, as --x decides.
ConvolutionShape geometryFlags(Flags& flags, const ConvolutionShape& fallback);

ConvolutionProblem problemFlags(Flags& flags, const ConvolutionShape& fallback);

// Small and always valid. Half have channels in eights, as tensor-core kernels want.
ConvolutionProblem randomProblem(Lcg& generator);

// --sweep N: seeded random convolutions, summed up in one line.

int64_t sweepFlag(Flags& flags);

class ConvolutionSweep {
 public:
  ConvolutionSweep(Lesson& lesson, int64_t count);

  const std::vector<ConvolutionProblem>& problems() const { return problems_; }

  // Like Lesson::input, but without a line of output for each tensor.
  DeviceTensor input(const ConvolutionProblem& problem, const std::string& name, const Dims& dims);

  // A failure's label holds the flags that repeat the problem.
  Checked check(const ConvolutionProblem& problem, const DeviceTensor& output, Expected expected);

  // Runs one graph. A refusal is counted and a failed call is a failed check; neither ends the
  // sweep.
  void attempt(const ConvolutionProblem& problem, const std::function<void()>& runGraph);

  void print() const;

 private:
  Lesson* lesson_;
  int64_t drawn_;
  std::vector<ConvolutionProblem> problems_;
  Lcg seeds_{kWeightSeed};
  int64_t checked_ = 0, onlyPlanned_ = 0, refused_ = 0;
  double worstRatio_ = 0;
};

}  // namespace course

#ifndef COURSE_COMPILED
#include "convolution_problem-inl.h"
#endif
