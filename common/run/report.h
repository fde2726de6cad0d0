// The lines that a lesson prints about its inputs and checks. `make reproduce` compares those that
// start with "input", "reference" or "tolerance of", so they hold nothing that depends on the GPU.
#pragma once

#include "../cudnn/device_tensor.h"
#include "dump.h"

namespace course {

// A sum weighted by position, so that order counts. It is printed to nine digits, which hides
// last-bit differences between two machines' maths libraries.
template <class ValueAt>
std::string checksum(int64_t count, const ValueAt& valueAt) {
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += double(1 + i % 251) * valueAt(i);
  return formatted("checksum %.8e", sum);
}

std::string inputLine(const DeviceTensor& tensor);

std::string referenceLine(const std::string& label, const Expected& expected);

// Another engine may need further terms, so those that this one needed are part of the subject.
std::string toleranceLine(const std::string& label, const Expected& expected);

std::string checkLine(const Checked& checked);

}  // namespace course

#ifndef COURSE_COMPILED
#include "report-inl.h"
#endif
