// Lesson 14's layer norm and RMS norm: their tensors and flags, and what it dumps and tabulates.
#pragma once

#include "../cases/shape_flags.h"
#include "../reference/norms.h"
#include "../run/bound_plan.h"
#include "../support/table.h"

namespace course {

// --x, as rows and columns.
Dims rowsAndColumnsFlag(Flags& flags);

struct RowNormTensors {
  DeviceTensor x, dy, y, dx;                // (rows, columns, 1, 1)
  DeviceTensor scale, bias, dscale, dbias;  // (1, columns, 1, 1)
  DeviceTensor mean, invStd;                // (rows, 1, 1, 1), fp32
};

// The inputs as stored. Reading them takes long at the benchmark's size, so it is done once.
struct RowNormInputs {
  Array x, dy, scale, bias;
  double epsilon;
};

struct PlannedRowNorm {
  std::string name;
  bool centred;                        // RMS norm subtracts no mean
  std::vector<BoundPlan> passes = {};  // forward, and perhaps backward

  bool hasBackward() const { return passes.size() > 1; }
  void run() const;
};

using RowNormChecks = std::map<std::string, Checked>;  // by the output's name in the dump

void dumpRowNorm(Lesson& lesson, const PlannedRowNorm& norm, const RowNormInputs& values,
                 const RowNormChecks& checks);

// One row missing from a column's sum can hide in a tolerance, but not in a sum of ±1. Layer norm
// takes no mean down a column, so a kernel has no cause to scale that sum, and it is exact.
void checkDbiasExactly(Lesson& lesson, const PlannedRowNorm& norm, const RowNormTensors& tensors,
                       RowNormInputs values);

class RowNormTables {
 public:
  // Times a pass. It does a few operations for each element, so its traffic sets that time.
  void addTime(const std::string& name, const BoundPlan& pass, int64_t bytesMoved);

  void addErrors(const std::string& norm, const std::string& rows, const RowNormChecks& checks);

  void print() const;

 private:
  Table errors_{"Worst error over tolerance", {"norm", "rows", "inv_std", "y", "dx", "dscale"}};
  Table times_{"Time and traffic", {"pass", "engine", "µs", "GB/s"}};
};

}  // namespace course

#ifndef COURSE_COMPILED
#include "row_norms-inl.h"
#endif
