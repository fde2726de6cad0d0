// The definitions for lesson.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "../cudnn/replay.h"
#include "guard_bytes.h"
#include "lesson.h"

namespace course {

COURSE_INLINE Lesson::Lesson(const std::string& name, const std::string& profileName,
                             const char* sourceHash)
    : gpu_(profileName), dump_(name, sourceHash) {
  std::printf("lesson %s\nGPU: %s\n", name.c_str(), gpu_.summary().c_str());
  needs(kTuring, "the course needs Turing");
}

COURSE_INLINE void Lesson::needs(int capability, const std::string& what) const {
  if (gpu_.capability() >= capability) return;
  throw Skip(formatted("%s (compute capability %d.%d) or newer", what.c_str(), capability / 10,
                       capability % 10));
}

COURSE_INLINE const Target& Lesson::target() {
  if (target_) return *target_;
  const Hooks hooks = {.allocate = std::bind_front(&Lesson::buffer, this),
                       .replay = std::bind_front(&Lesson::replay, this),
                       .beforeTuning = takeGpuAlone};
  return target_.emplace(gpu_.stream(), gpu_.profileJson(), hooks);
}

COURSE_INLINE std::shared_ptr<Buffer> Lesson::buffer(const std::string& name, int64_t bytes) {
  const auto stream = gpu_.present() ? Buffer::Stream(gpu_.stream()) : std::nullopt;
  const auto whole = withGuards(name, bytes, stream);
  std::erase_if(buffers_, [](const auto& buffer) { return buffer.expired(); });
  buffers_.push_back(whole);
  return std::make_shared<Buffer>(betweenGuards(whole));
}

COURSE_INLINE DeviceTensor Lesson::output(const std::string& name, cudnnDataType_t type,
                                          const Layout& layout) {
  const auto memory = buffer(name, layout.span() * numberType(type).bytes);
  memory->fillWithNan();
  return {name, memory, type, layout};
}

COURSE_INLINE DeviceTensor Lesson::input(const std::string& name, cudnnDataType_t type,
                                         const Layout& layout, const Array& values) {
  DeviceTensor tensor = output(name, type, layout);
  tensor.write(values);
  printOnce(inputLine(tensor));
  return tensor;
}

COURSE_INLINE void Lesson::replay(cudnnBackendDescriptor_t plan, cudnnBackendDescriptor_t pack) {
  std::vector<Buffer> memory;
  for (const auto& whole : liveBuffers()) memory.push_back(betweenGuards(whole));
  replayed_ = replayRecordedGraph(plan, pack, memory);
  printOnce(replayed_ ? "no kernel ran: PyTorch replays the recorded graph in float64"
                      : "no kernel ran: `make run` would replay the graph in PyTorch");
}

COURSE_INLINE void Lesson::checkGuards() const {
  if (gpu_.present()) COURSE_CHECK(cudaStreamSynchronize(gpu_.stream()));
  for (const auto& whole : liveBuffers()) {
    if (!guardsIntact(*whole))
      throw std::runtime_error("something wrote outside the buffer of " + whole->name());
  }
}

COURSE_INLINE Checked Lesson::measureError(const std::string& label, const DeviceTensor& output,
                                           Expected expected) const {
  Checked checked{label, {}, storedAs(output.type(), std::move(expected)), {}};
  if (!hasResults()) return checked;
  checkGuards();
  checked.result = output.read();
  checked.comparison = compare(checked.result, checked.expected, output.type());
  return checked;
}

COURSE_INLINE Checked Lesson::checkQuietly(const std::string& label, const DeviceTensor& output,
                                           Expected expected) {
  Checked checked = measureError(label, output, std::move(expected));
  if (!checked.expected.sample.whole()) printOnce(referenceLine(output.name(), checked.expected));
  if (checked.judged()) tally(checked.comparison.held(), checkLine(checked));
  return checked;
}

COURSE_INLINE Checked Lesson::check(const std::string& label, const DeviceTensor& output,
                                    Expected expected) {
  Checked checked = measureError(label, output, std::move(expected));
  printOnce(referenceLine(label, checked.expected));
  printOnce("tolerance: " + joined(checked.expected.derivation, "\n           "));
  if (!checked.expected.fromResults) printOnce(toleranceLine(label, checked.expected));
  if (checked.comparison.held()) std::puts(checkLine(checked).c_str());
  if (checked.judged()) tally(checked.comparison.held(), checkLine(checked));
  return checked;
}

COURSE_INLINE void Lesson::require(bool held, const std::string& claim) {
  const std::string line = "check that " + claim + (held ? ": ok" : ": FAILED");
  if (held) std::puts(line.c_str());
  tally(held, line);
}

COURSE_INLINE void Lesson::dump(const std::string& operation, const Attributes& attributes,
                                const std::vector<DumpedInput>& inputs,
                                const std::vector<DumpedOutput>& outputs) {
  dump_.addCase(operation, attributes, inputs, outputs);
}

COURSE_INLINE std::optional<double> Lesson::time(const std::string& label, const Launch& launch) {
  if (!gpu_.present()) return std::nullopt;
  takeGpuAlone();
  const double microseconds = restedMicroseconds(gpu_.stream(), launch);
  dump_.addTiming(label, microseconds);
  return microseconds;
}

COURSE_INLINE void Lesson::printOnce(const std::string& line) {
  if (printed_.insert(line).second) std::puts(line.c_str());
}

COURSE_INLINE std::pair<Verdict, std::string> Lesson::finish() const {
  dump_.publish(gpu_.present() ? "gpu" : replayed_ ? "replay" : "none");
  if (!firstFailure_.empty()) throw std::runtime_error(firstFailure_);
  if (hasResults() && checks_ == 0) throw std::runtime_error("the lesson checked nothing");
  if (gpu_.present()) return {kPass, formatted("kernels ran and all %d checks held", checks_)};
  return {kPlanned, replayed_ ? "cuDNN accepted the graph and its replay matched; no kernel ran"
                              : "cuDNN accepted the graph; no kernel ran"};
}

COURSE_INLINE std::vector<std::shared_ptr<Buffer>> Lesson::liveBuffers() const {
  std::vector<std::shared_ptr<Buffer>> live;
  for (const auto& buffer : buffers_) {
    if (auto locked = buffer.lock()) live.push_back(locked);
  }
  return live;
}

COURSE_INLINE void Lesson::tally(bool held, const std::string& line) {
  ++checks_;
  if (held) return;
  std::puts(line.c_str());
  if (firstFailure_.empty()) firstFailure_ = line;
}

COURSE_INLINE int runPrepared(const std::string& name, int argc, char** argv,
                              const Preparation& prepare, const char* sourceHash) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);  // keep what was printed if cuDNN crashes
  const auto readProfileName = [](Flags& flags) {
    return flags.text("gpu", "", "plan for this profile, by name or path, and run no kernel");
  };
  // A refusal of the reader's own problem is an answer; a refusal of the lesson's is a failure.
  bool ownProblem = false;
  std::string advice;
  try {
    Flags declared;
    prepare(declared);
    readProfileName(declared);
    declared.toggle("help", "print this");
    Flags given({argv + 1, argv + argc});
    if (given.has("help")) {
      std::printf("%s takes these flags, shown with their defaults:\n%s", name.c_str(),
                  declared.help().c_str());
      return 0;
    }
    given.rejectUnknown(declared);
    const std::function<void(Lesson&)> walk = prepare(given);
    ownProblem = given.givenCount() > size_t(given.has("gpu"));
    const std::string card = given.has("gpu") ? " with the same GPU=" : "";
    if (!given.explainCommand().empty())
      advice = "; for forms that plan, run" + card + ": " + given.explainCommand();

    const auto [verdict, detail] = [&] {
      Lesson lesson(name, readProfileName(given), sourceHash);
      walk(lesson);
      return lesson.finish();
    }();
    if (failedReleases > 0) return announce(kFail, "a CUDA or cuDNN object could not be released");
    return announce(verdict, detail);
  } catch (const Invalid& error) {
    return announce(kInvalid, error.what());
  } catch (const Skip& error) {
    return announce(kSkip, error.what());
  } catch (const NeedsOtherCudnn& error) {
    return announce(ownProblem ? kUnsupported : kSkip, error.what());
  } catch (const NoEngine& error) {
    return announce(
        ownProblem ? kUnsupported : kFail,
        std::string("no engine takes the graph: ") + error.what() + missingDriverNote() + advice);
  } catch (const CudnnError& error) {
    return announce(error.notSupported() && ownProblem ? kUnsupported : kFail, error.what());
  } catch (const std::exception& error) {
    return announce(kFail, error.what());
  }
}

}  // namespace course
