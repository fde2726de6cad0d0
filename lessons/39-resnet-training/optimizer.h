// SGD with momentum, over fp32 master weights and under a loss scale.
#pragma once

#include "../../common/cudnn/fused_norm.h"
#include "../../common/run/lesson.h"
#include "parameters.h"

namespace course::training {

inline constexpr cudnnDataType_t kType = CUDNN_DATA_HALF;

// The loss is multiplied by `scale`, so that small gradients stay in fp16's range. It is in the
// GPU's memory, where the step changes it by itself.
struct LossScale {
  float scale;
  float overflowed = 0;  // in this step
  float cleanSteps = 0;  // since the scale last changed
  float skippedSteps = 0;
};

inline constexpr int kCleanStepsToGrow = 200;

// Each kind of parameter is one flat tensor, of which the layers have views.
class Optimizer {
 public:
  Optimizer(Lesson& lesson, const Architecture& net);

  Filters filtersOf(const LayerShape& layer) const;
  NormParameters normOf(const LayerShape& layer) const;

  // The speeds start from 0, and the running statistics from a mean of 0 and a variance of 1.
  void load(const Parameters& start) const;

  void setRate(double rate) const { rate_.write(Array({1}, rate)); }
  void setLossScale(double scale) const;
  LossScale lossScale() const;

  // If any gradient has overflowed, they change nothing but the loss scale.
  Steps steps() const;

  DeviceTensor filters, dFilters;     // fp16
  DeviceTensor masterFilters;         // fp32, as are the rest
  DeviceTensor vectors, dVectors;     // (2, channels): the scales, then the biases
  DeviceTensor running, nextRunning;  // (2, channels): the means, then the variances
  DeviceTensor filterSpeeds, vectorSpeeds;
  DeviceTensor scaling;  // a LossScale

 private:
  DeviceTensor rate_;
};

}  // namespace course::training

#ifndef COURSE_COMPILED
#include "optimizer-inl.h"
#endif
