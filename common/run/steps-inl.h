// The definitions for steps.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "../support/table.h"
#include "steps.h"

namespace course {

COURSE_INLINE void run(const Lesson& lesson, const Steps& steps) {
  for (const Step& step : steps) {
    for (const Step::Operand& output : step.outputs()) {
      const auto isSame = [&](const Step::Operand& input) {
        return input.tensor.data() == output.tensor.data();
      };
      if (std::ranges::none_of(step.inputs(), isSame)) output.tensor.fillWithNan();
    }
    step.launch();
    lesson.checkGuards();
  }
}

COURSE_INLINE std::optional<double> timeOf(Lesson& lesson, const std::string& label,
                                           const Steps& steps) {
  const auto wasTuned = [](const Step& step) { return step.firstRanked.has_value(); };
  if (std::ranges::any_of(steps, wasTuned)) {
    const Steps first = untuned(lesson.target(), steps);
    lesson.time(label + ", untuned", [&] { first.launch(); });
  }
  return lesson.time(label, [&] { steps.launch(); });
}

COURSE_INLINE Steps untuned(const Target& target, Steps steps) {
  for (Step& step : steps) {
    if (const auto first = std::exchange(step.firstRanked, {})) step.bind(target, *first);
  }
  return steps;
}

COURSE_INLINE Step setToZero(const DeviceTensor& tensor) {
  const auto bytes = size_t(tensor.bytes());
  const auto onGpu = [=](cudaStream_t stream) {
    COURSE_CHECK(cudaMemsetAsync(tensor.data(), 0, bytes, stream));
  };
  const auto onHost = [=] { std::memset(tensor.data(), 0, bytes); };
  return {"set to zero", {onGpu, onHost}, {}, {tensor}};
}

COURSE_INLINE double bytesMoved(const std::vector<Step::Operand>& operands) {
  double bytes = 0;
  for (const auto& [uid, memory] : operands)
    bytes += double(elementCount(memory.dims()) * numberType(memory.type()).bytes);
  return bytes;
}

COURSE_INLINE std::string engineText(const Step& step) {
  return step.isKernel() ? "own" : std::to_string(step.engine());
}

COURSE_INLINE void printSteps(Lesson& lesson, const std::string& title, const std::string& label,
                              const Steps& steps) {
  Table table(title, {"graph", "engine", "µs"});
  for (const Step& step : steps)
    table.add({step.name(), engineText(step), cell(timeOf(lesson, step.name(), step))});
  table.add({label, "", cell(timeOf(lesson, label, steps))});
  table.print();
}

COURSE_INLINE std::vector<double> stepMicroseconds(cudaStream_t stream, const Steps& steps) {
  takeGpuAlone();
  std::vector<std::unique_ptr<CUevent_st, Release<cudaEventDestroy>>> events(steps.size() + 1);
  for (auto& event : events) {
    cudaEvent_t created = nullptr;
    COURSE_CHECK(cudaEventCreate(&created));
    event.reset(created);
  }
  const auto withEvents = [&] {
    for (size_t i = 0; i < events.size(); ++i) {
      // Without this flag, a captured event only orders the nodes and records no time.
      COURSE_CHECK(cudaEventRecordWithFlags(events[i].get(), stream, cudaEventRecordExternal));
      if (i < steps.size()) steps[i].launch();
    }
  };
  const auto graph = captureRepeats(stream, withEvents, 1);

  constexpr int kSamples = 21;
  std::vector<std::vector<double>> samples(steps.size());
  for (int sample = 0; sample < kSamples; ++sample) {
    COURSE_CHECK(cudaGraphLaunch(graph.get(), stream));
    COURSE_CHECK(cudaStreamSynchronize(stream));
    for (size_t i = 0; i < steps.size(); ++i) {
      float milliseconds = 0;
      COURSE_CHECK(cudaEventElapsedTime(&milliseconds, events[i].get(), events[i + 1].get()));
      samples[i].push_back(1e3 * milliseconds);
    }
  }
  std::vector<double> medians(steps.size());
  std::ranges::transform(samples, medians.begin(), medianOf);
  return medians;
}

}  // namespace course
