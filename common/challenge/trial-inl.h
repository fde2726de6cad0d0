// The definitions for trial.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "trial.h"

namespace course {

COURSE_INLINE Given ChallengeTrial::input(char letter, cudnnDataType_t type, const Layout& layout,
                                          const Array& values) {
  const DeviceTensor memory = lesson_.output({letter}, type, layout);
  memory.write(values);
  step_.reads(letter, memory);
  values_[letter] = memory.read();
  return {letter, type, layout};
}

COURSE_INLINE Given ChallengeTrial::input(char letter, cudnnDataType_t type, const Layout& layout,
                                          double radius) {
  return input(letter, type, layout, uniform(layout.dims, uint32_t(letter), radius));
}

COURSE_INLINE Given ChallengeTrial::output(char letter, cudnnDataType_t type,
                                           const Layout& layout) {
  step_.writes(letter, lesson_.output({letter}, type, layout));
  return {letter, type, layout};
}

COURSE_INLINE Expected ChallengeTrial::broadcast(const Given& input) const {
  const Sample whole = {step_.outputs().at(0).tensor.dims(), {}};
  return expect(whole, "an input: a = 0", [&](const Index& index) -> Bounded {
    return {values(input).at(index), 0};
  });
}

COURSE_INLINE NumericalNotes ChallengeTrial::run(const Operations& operations,
                                                 const std::vector<Scalar>& scalars) {
  printTensors();
  if (operations.empty()) throw std::runtime_error("your function gives no operations yet");
  step_.add(operations);
  for (const Scalar& scalar : scalars) step_.add(scalar);
  // Only an engine that sums the products has a derived bound for every filter.
  run(firstPlan(target_, step_.graph(target_), sumsProducts));
  return step_.notes();
}

COURSE_INLINE void ChallengeTrial::run(const Plan& plan) {
  step_.bind(target_, plan);
  course::run(lesson_, step_);
}

COURSE_INLINE void ChallengeTrial::check(const Expected& expected, const std::string& operation,
                                         const Attributes& attributes) {
  const DeviceTensor& result = step_.outputs().at(0).tensor;
  const Checked checked = lesson_.checkQuietly(step_.name(), result, expected);
  if (checked.comparison.held()) std::puts(checkLine(checked).c_str());
  std::vector<DumpedInput> dumped;
  for (const auto& [uid, memory] : step_.inputs())
    dumped.push_back({memory.name(), values_.at(uid)});
  lesson_.dump(operation, attributes, dumped, {{result.name(), checked}});
}

COURSE_INLINE void ChallengeTrial::printTensors() const {
  std::printf("%s:\n", step_.name().c_str());
  for (const auto& list : {step_.inputs(), step_.outputs()}) {
    for (const auto& [uid, memory] : list) {
      std::printf("  %s: %s %s, strides %s\n", memory.name().c_str(),
                  numberType(memory.type()).name(), toString(memory.dims()).c_str(),
                  toString(memory.layout().strides).c_str());
    }
  }
}

COURSE_INLINE int runChallenge(const std::string& name, int argc, char** argv,
                               void (*grade)(const Grading&)) {
  const auto walk = [grade](Lesson& lesson) { grade({lesson, lesson.target()}); };
  // A challenge has no flags of its own, and its dump is judged at once, so it needs no hash.
  return runPrepared(
      name, argc, argv, [&](Flags&) { return walk; }, "");
}

}  // namespace course
