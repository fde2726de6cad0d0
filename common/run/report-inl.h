// The definitions for report.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "report.h"

namespace course {

COURSE_INLINE std::string inputLine(const DeviceTensor& tensor) {
  const Array values = tensor.read();
  return formatted("input %s: %s %s, strides %s, %s", tensor.name().c_str(),
                   numberType(tensor.type()).name(), toString(tensor.dims()).c_str(),
                   toString(tensor.layout().strides).c_str(),
                   checksum(values.size(), [&](int64_t i) { return values[i]; }).c_str());
}

COURSE_INLINE std::string referenceLine(const std::string& label, const Expected& expected) {
  const Sample& sample = expected.sample;
  std::string line = "reference " + label + ": " + toString(sample.dims);
  line += sample.whole() ? formatted(", all %ld outputs", sample.size())
                         : formatted(
                               ", too large to check whole: a seeded sample of %ld outputs, "
                               "borders included",
                               sample.size());
  if (expected.fromResults) return line;
  return line + ", " +
         checksum(sample.size(), [&](int64_t i) { return expected.elements[i].value; });
}

COURSE_INLINE std::string toleranceLine(const std::string& label, const Expected& expected) {
  const std::string terms = joined(expected.engineTerms, " and ");
  return "tolerance of " + label + (terms.empty() ? "" : ", with " + terms) + ": " +
         checksum(expected.sample.size(), [&](int64_t i) { return expected.elements[i].error; });
}

COURSE_INLINE std::string checkLine(const Checked& checked) {
  const std::string start = "check " + checked.label + ": ";
  if (!checked.judged()) return start + "not made, since nothing ran";
  const Comparison& found = checked.comparison;
  const Sample& sample = checked.expected.sample;
  if (found.held()) {
    if (checked.expected.exact) return start + "ok, every output equal";
    return start + formatted("ok, worst error %.3e, worst error/tolerance %.3f", found.worstError,
                             found.worstRatio);
  }
  std::string line = start + formatted("FAILED, %ld of %ld outputs outside the tolerance",
                                       found.outside, sample.size());
  if (found.nonFinite > 0) line += formatted(", %ld not finite or never written", found.nonFinite);
  if (found.outside == 0) return line;
  const Index index = sample.index(found.firstOutside);
  return line + formatted("; the first, at %s, is %.9g and should be %.9g",
                          toString({index.begin(), index.begin() + sample.dims.size()}).c_str(),
                          checked.result[sample.position(found.firstOutside)],
                          checked.expected.elements[found.firstOutside].value);
}

}  // namespace course
