// The definitions for matmul_problem.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "matmul_problem.h"

namespace course {

COURSE_INLINE std::string matmulEngineOf(const Plan& plan) {
  return formatted("%ld (%s)", plan.config.engineIndex,
                   isCublasLt(plan.config) ? "cuBLASLt" : "compiled");
}

COURSE_INLINE void reportRefusedForm(const std::string& name, const std::string& reason) {
  std::printf("refused: %s: %s\n", name.c_str(), shortened(oneLine(reason), 200).c_str());
}

COURSE_INLINE MatmulShape boundedMatmulFlags(Flags& flags, const MatmulShape& fallback,
                                             int64_t batch) {
  constexpr double kBytesPerElement = 64;  // eight float64 copies, in the lesson and its replay
  const MatmulShape shape = matmulFlags(flags, fallback, batch);
  const auto operands = double(batch * (shape.m + shape.n) * shape.k);
  const auto outputs = double(batch * shape.m * shape.n);
  const double references = 2 * std::min(outputs, 0x1p23);  // chooseSample takes no more outputs
  requireMemory("the sizes in --mnk", operands + outputs + references, kBytesPerElement);
  return shape;
}

}  // namespace course
