// One run of a lesson: its memory, its checks, its dump and its verdict.
#pragma once

#include <set>

#include "../cudnn/device_tensor.h"
#include "../cudnn/timing.h"
#include "../support/stopwatch.h"
#include "flags.h"
#include "gpu.h"
#include "report.h"

namespace course {

class Lesson {
 public:
  Lesson(const std::string& name, const std::string& profileName,
         const char* sourceHash = COURSE_SOURCE_HASH);
  Lesson(const Lesson&) = delete;

  const Gpu& gpu() const { return gpu_; }

  // That GPU or its profile. What the library allocates through it has guards too.
  const Target& target();

  // Skips the lesson on an older card. `what` reads like "bf16 needs Ampere".
  void needs(int capability, const std::string& what) const;

  // Memory between two guards full of NaN, so that a stray read spoils the result too.
  std::shared_ptr<Buffer> buffer(const std::string& name, int64_t bytes);

  // A tensor full of NaN.
  DeviceTensor output(const std::string& name, cudnnDataType_t type, const Layout& layout);

  DeviceTensor input(const std::string& name, cudnnDataType_t type, const Layout& layout,
                     const Array& values);

  // What stands in for cudnnBackendExecute when there is no GPU.
  void replay(cudnnBackendDescriptor_t plan, cudnnBackendDescriptor_t pack);

  // False when the binary is run by hand with no GPU: outputs then stay NaN.
  bool hasResults() const { return gpu_.present() || replayed_; }

  // Waits for the kernels, then makes sure that none wrote outside its buffers.
  void checkGuards() const;

  // Compares, without printing and without effect on the verdict.
  Checked measureError(const std::string& label, const DeviceTensor& output,
                       Expected expected) const;

  // Counts toward the verdict, but prints only a failure: for checks that end up in a table.
  Checked checkQuietly(const std::string& label, const DeviceTensor& output, Expected expected);

  Checked check(const std::string& label, const DeviceTensor& output, Expected expected);

  // A check of anything but a tensor.
  void require(bool held, const std::string& claim);

  void dump(const std::string& operation, const Attributes& attributes,
            const std::vector<DumpedInput>& inputs, const std::vector<DumpedOutput>& outputs);

  // Microseconds on a GPU, nothing without one. `make bench` finds the figure by its label.
  std::optional<double> time(const std::string& label, const Launch& launch);

  void printOnce(const std::string& line);

  // Writes the dump. Throws if a check failed, and otherwise returns the verdict with its detail.
  std::pair<Verdict, std::string> finish() const;

 private:
  // With their guards.
  std::vector<std::shared_ptr<Buffer>> liveBuffers() const;

  void tally(bool held, const std::string& line);

  Gpu gpu_;
  std::optional<Target> target_;
  Dump dump_;
  std::vector<std::weak_ptr<Buffer>> buffers_;
  std::set<std::string> printed_;
  std::string firstFailure_;
  int checks_ = 0;
  bool replayed_ = false;
};

// Reads a lesson's flags, and returns its walk with those options.
using Preparation = std::function<std::function<void(Lesson&)>(Flags&)>;

// runLesson, for any type of options.
int runPrepared(const std::string& name, int argc, char** argv, const Preparation& prepare,
                const char* sourceHash);

// A lesson's main. readFlags(Flags&) returns the options, or throws Invalid, before the GPU is
// touched; walk(Lesson&, options) does the rest. Every exception becomes a verdict.
template <class ReadFlags, class Walk>
int runLesson(const std::string& name, int argc, char** argv, ReadFlags readFlags, Walk walk) {
  const auto prepare = [&](Flags& flags) {
    return [&walk, options = readFlags(flags)](Lesson& lesson) { walk(lesson, options); };
  };
  return runPrepared(name, argc, argv, prepare, COURSE_SOURCE_HASH);
}

}  // namespace course

#ifndef COURSE_COMPILED
#include "lesson-inl.h"
#endif
