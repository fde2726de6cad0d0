// Activations that take a number, of an input x that has no error, in float64.
// docs/tolerances/pointwise.md derives the bounds.
#pragma once

#include "../../common/reference/activations.h"

namespace course {

inline Expected leakyReluBackwardReference(const Array& x, const Array& dy, double slope) {
  return propagate(given(x), "leaky ReLU: a = ε·|ref|",
                   [&](Bounded input, const Index& index) -> Bounded {
                     const double product = dy.at(index) * (input.value > 0 ? 1 : slope);
                     return {product, kEpsilon * std::abs(product)};
                   });
}

inline Expected leakyReluReference(const Array& x, double slope) {
  return leakyReluBackwardReference(x, x, slope);  // y = x·f'(x)
}

// x, held between -limit and limit.
inline Expected clipReference(const Array& x, double limit) {
  return propagate(given(x), "", [=](Bounded input, const Index&) -> Bounded {
    return {std::clamp(input.value, -limit, limit), 0};
  });
}

inline Expected eluReference(const Array& x, double alpha) {
  return propagate(given(x), "ELU, below 0: a = alpha·ε·((2 + 1.2·|x|)·exp(x) + 2)",
                   [=](Bounded input, const Index&) -> Bounded {
                     if (input.value > 0) return input;
                     const double ofExp = fastExpError(input.value) * std::exp(input.value);
                     return {alpha * std::expm1(input.value), alpha * (ofExp + 2 * kEpsilon)};
                   });
}

inline Expected softplusReference(const Array& x, double beta) {
  return propagate(given(x), "softplus: a = ε·(7 + 2.2·|beta·x|)/beta + 5·ε·ref",
                   [=](Bounded input, const Index&) -> Bounded {
                     const double z = beta * input.value, y = std::log1p(std::exp(z)) / beta;
                     const double ofLog = fastExpError(z) + kEpsilon * (std::abs(z) + 5);
                     return {y, ofLog / beta + 5 * kEpsilon * y};
                   });
}

inline Expected swishReference(const Array& x, double beta) {
  return propagate(given(x), "swish: a = |x|·(the error of sigmoid(beta·x)) + ε·|ref|",
                   [=](Bounded input, const Index&) -> Bounded {
                     const double z = beta * input.value;
                     const Bounded gate = sigmoidOf({z, kEpsilon * std::abs(z)});
                     const double y = input.value * gate.value;
                     return {y, std::abs(input.value) * gate.error + kEpsilon * std::abs(y)};
                   });
}

}  // namespace course
