// What the matmul lessons share: a limit on sizes, and the line for a form that is refused.
#pragma once

#include "../support/text.h"
#include "shape_flags.h"

namespace course {

// matmulFlags, for sizes that also fit in the host's memory.
inline MatmulShape boundedMatmulFlags(Flags& flags, const MatmulShape& fallback,
                                      int64_t batch = 1) {
  constexpr double kBytesPerElement = 64;  // eight float64 copies, in the lesson and its replay
  const MatmulShape shape = matmulFlags(flags, fallback, batch);
  const auto operands = double(batch * (shape.m + shape.n) * shape.k);
  const auto outputs = double(batch * shape.m * shape.n);
  const double references = 2 * std::min(outputs, 0x1p23);  // chooseSample takes no more outputs
  requireMemory("the sizes in --mnk", operands + outputs + references, kBytesPerElement);
  return shape;
}

inline void reportRefusedForm(const std::string& name, const std::string& reason) {
  std::printf("refused: %s: %s\n", name.c_str(), shortened(oneLine(reason), 200).c_str());
}

}  // namespace course
