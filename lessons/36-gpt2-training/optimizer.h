// AdamW with gradient clipping, over fp32 master weights.
#pragma once

#include "../../common/gpt2/checkpoint.h"
#include "../../common/gpt2/weights.h"
#include "adamw.h"

namespace course::gpt2 {

// For what training keeps in fp32: the optimizer's state, statistics and sums.
DeviceTensor floatTensor(Lesson& lesson, const std::string& name, const Dims& dims);

struct Totals {
  float loss, norm;  // the norm of the whole gradient, before clipping

  bool finite() const { return std::isfinite(loss) && std::isfinite(norm); }
};

// A step smaller than 2^-9 of a weight would vanish in bf16. So the optimizer keeps the weights in
// fp32, and writes the bf16 copy that the layers read.
class Optimizer {
 public:
  Optimizer(Lesson& lesson, const Shape& shape);

  // A checkpoint with no moving averages starts them from 0.
  void load(const Checkpoint& checkpoint) const;
  Checkpoint save() const;

  void set(const Schedule& schedule) const;

  // Waits for the step.
  Totals totals() const;

  Step addUp(const DeviceTensor& losses, const Weights& gradients) const;
  Step update(const Weights& gradients, const Weights& weights) const;

  DeviceTensor master;

 private:
  Shape shape_;
  DeviceTensor means_, squares_, schedule_, partial_, totals_;
};

}  // namespace course::gpt2

#ifndef COURSE_COMPILED
#include "optimizer-inl.h"
#endif
