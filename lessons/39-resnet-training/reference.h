// A ResNet's training step in float64. docs/tolerances/fused-norm.md has the budgets.
#pragma once

#include <map>

#include "../../common/reference/expected.h"
#include "parameters.h"

namespace course::training {

// What each ReLU's gradient took for its input in the run, in the order of the forward pass. A
// value within rounding of 0, or of its neighbour under the pooling, may fall on either side, and
// its gradient then differs by all of itself. So the reference opens the gates and takes the
// winners that the run did.
using Decisions = std::vector<Array>;

class Reference {
 public:
  // The forward pass. With no decisions, it makes its own.
  Reference(const Architecture& net, const Parameters& parameters, const Array& pictures,
            const Array& labels, Decisions decisions = {});

  Expected losses() const;

  // (2, channels), after one step from means of 0 and variances of 1.
  Expected runningStatistics() const;

  // Of the mean loss.
  Parameters gradients() const;

  Expected gradientBudget(const Array& gradient) const;

 private:
  struct Kept {
    Array input, normalized;
    Array mean, variance, invStd;
  };

  Array forward(const LayerShape& layer, const Array& input);
  Array relu(Array values);
  Array pool(const Array& values);
  void classify(const Array& values, const Array& labels);

  // Each returns the gradient of its input.
  Array backward(const LayerShape& layer, Array gradient, Parameters& gradients) const;
  Array throughConvolution(const LayerShape& layer, const Array& dy, Parameters& gradients) const;

  int64_t roundings() const;

  Architecture net_;
  Parameters parameters_;
  Decisions decisions_;
  size_t decided_ = 0;
  std::map<std::string, Kept> kept_;
  std::vector<int64_t> winners_;  // for each pooled value, the position that it came from
  Array logits_, losses_, dLogits_;
};

}  // namespace course::training

#ifndef COURSE_COMPILED
#include "reference-inl.h"
#endif
