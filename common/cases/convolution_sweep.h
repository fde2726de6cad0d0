// --sweep N for lessons 07 and 08: seeded random convolutions, summed up in one line.
#pragma once

#include "../run/steps.h"
#include "../support/sizes_text.h"
#include "convolution_problem.h"

namespace course {

inline int64_t sweepFlag(Flags& flags) {
  const int64_t count = flags.integer("sweep", 0, 0, 10'000, "check this many random problems");
  if (count > 0 && (hasGeometryFlags(flags) || flags.has("dtype") || flags.has("layout"))) {
    throw Invalid("--sweep draws its own shapes, types and layouts, so takes no flag for them");
  }
  return count;
}

// Small and always valid. Half have channels in eights, as tensor-core kernels want.
inline ConvolutionProblem randomProblem(Lcg& generator) {
  const auto upTo = [&](int64_t most) { return 1 + generator.below(most); };
  const auto oneIn = [&](int64_t odds) { return generator.below(odds) == 0; };
  const int64_t rank = oneIn(2) ? 2 : upTo(3);
  const int64_t groups = oneIn(3) ? 1 + upTo(3) : 1;
  const int64_t unit = oneIn(2) ? 8 : 1;
  const int64_t channels = unit * upTo(3), filters = unit * upTo(3);  // of one group
  const bool dilated = oneIn(3), unequal = oneIn(4);

  ConvolutionShape shape = {{upTo(3), groups * channels}, {groups * filters, channels}, {}};
  for (int64_t axis = 0; axis < rank; ++axis) {
    shape.w.push_back(upTo(rank == 3 ? 3 : 4));
    shape.stride.push_back(upTo(3));
    shape.dilation.push_back(dilated ? upTo(2) : 1);
    const int64_t reach = shape.filterReach(size_t(axis));
    shape.x.push_back(reach + generator.below(rank == 3 ? 4 : 10));
    shape.prePad.push_back(generator.below(reach));
    shape.postPad.push_back(unequal ? generator.below(reach) : shape.prePad.back());
  }
  const std::array types = {CUDNN_DATA_HALF, CUDNN_DATA_BFLOAT16, CUDNN_DATA_FLOAT};
  return {shape, types[size_t(generator.below(3))], oneIn(2) ? nhwc : packed};
}

// As flags, so that a problem can be run again by itself.
inline std::string flagsOf(const ConvolutionProblem& problem) {
  const auto flag = [](const std::string& name, const Dims& values) {
    return "--" + name + " " + commaSeparated(values);
  };
  const auto& [x, w, prePad, postPad, stride, dilation] = problem.shape;
  return joined(
      {flag("x", x), flag("w", w), flag("pad", prePad), flag("post-pad", postPad),
       flag("stride", stride), flag("dilation", dilation), "--dtype",
       numberType(problem.type).name(), "--layout", problem.layout == nhwc ? "nhwc" : "nchw"},
      " ");
}

class ConvolutionSweep {
 public:
  ConvolutionSweep(Lesson& lesson, int64_t count) : lesson_(&lesson), drawn_(count) {
    Lcg generator(kInputSeed);
    std::string all;
    for (int64_t i = 0; i < count; ++i) {
      const ConvolutionProblem problem = randomProblem(generator);
      all += flagsOf(problem);
      if (problem.type != CUDNN_DATA_BFLOAT16 || lesson.gpu().capability() >= kAmpere)
        problems_.push_back(problem);
    }
    std::printf("input sweep: %ld problems, checksum %08x\n", count, crc32(all));
  }

  const std::vector<ConvolutionProblem>& problems() const { return problems_; }

  // Like Lesson::input, but without a line of output for each tensor.
  DeviceTensor input(const ConvolutionProblem& problem, const std::string& name, const Dims& dims) {
    DeviceTensor tensor = lesson_->output(name, problem.type, problem.layout(dims));
    tensor.write(uniform(dims, uint32_t(seeds_.below(1 << 24))));
    return tensor;
  }

  // Runs the step on the best wanted engine that is precompiled, since compiling a kernel for each
  // problem would take minutes. Returns that engine's notes.
  NumericalNotes runPrecompiled(Step step, const ConfigFilter& wanted) const {
    const auto precompiled = [&](const EngineConfig& config) {
      return wanted(config) && !config.compiles();
    };
    step = planned(lesson_->target(), step, {.wanted = precompiled});
    run(*lesson_, step);
    return step.notes();
  }

  // A failure's label holds the flags that repeat the problem.
  Checked check(const ConvolutionProblem& problem, const DeviceTensor& output, Expected expected) {
    Checked checked = lesson_->checkQuietly(output.name() + " of " + flagsOf(problem), output,
                                            std::move(expected));
    ++(checked.judged() ? checked_ : onlyPlanned_);
    worstRatio_ = std::max(worstRatio_, checked.comparison.worstRatio);
    return checked;
  }

  // Runs one graph. A refusal is counted and a failed call is a failed check; neither ends the
  // sweep.
  void attempt(const ConvolutionProblem& problem, const std::function<void()>& runGraph) {
    try {
      runGraph();
    } catch (const NoEngine&) {
      ++refused_;
    } catch (const CudnnError& error) {
      lesson_->require(false, flagsOf(problem) + " runs (" + oneLine(error.what()) + ")");
    }
  }

  void print() const {
    if (const int64_t skipped = drawn_ - int64_t(problems_.size()); skipped > 0)
      std::printf("skipped %ld problems: bf16 needs Ampere\n", skipped);
    const std::string found =
        onlyPlanned_ > 0
            ? formatted("%ld graphs planned", onlyPlanned_)
            : formatted("%ld graphs checked, worst error/tolerance %.3f", checked_, worstRatio_);
    std::printf("sweep: %zu problems; %s; %ld refused\n", problems_.size(), found.c_str(),
                refused_);
  }

 private:
  Lesson* lesson_;
  int64_t drawn_;
  std::vector<ConvolutionProblem> problems_;
  Lcg seeds_{kWeightSeed};
  int64_t checked_ = 0, onlyPlanned_ = 0, refused_ = 0;
  double worstRatio_ = 0;
};

}  // namespace course
