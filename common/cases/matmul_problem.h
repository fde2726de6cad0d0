// What the matmul lessons share: operands' layouts, the two kinds of engine, and a limit on sizes.
#pragma once

#include "../cudnn/plan.h"
#include "shape_flags.h"

namespace course {

// How the operands of c = a·b lie in memory.
struct MatmulForm {
  std::string name;
  Layout a, b;

  Layout c() const { return packed({a.dims[0], a.dims[1], b.dims[2]}); }
  bool sharesB() const { return a.dims[0] != b.dims[0]; }
};

// For a table: "0 (cuBLASLt)".
std::string matmulEngineOf(const Plan& plan);

void reportRefusedForm(const std::string& name, const std::string& reason);

// matmulFlags, for sizes that also fit in the host's memory.
MatmulShape boundedMatmulFlags(Flags& flags, const MatmulShape& fallback, int64_t batch = 1);

}  // namespace course

#ifndef COURSE_COMPILED
#include "matmul_problem-inl.h"
#endif
