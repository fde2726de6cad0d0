// Problems that are typed in one way and meant in another.
#pragma once

#include "problem_rules.h"
#include "problem_text.h"

namespace course {

// The same sizes with the last one moved to second place: N,H,W,C becomes N,C,H,W.
inline Dims channelsSecond(Dims dims) {
  std::rotate(dims.begin() + 1, dims.end() - 1, dims.end());
  return dims;
}

// For a convolution that is no valid one as typed. Empty if no other order makes it one.
inline std::string reorderingHint(const Problem& typed) {
  if (!typed.isConvolution() || typed.isTransposed || !typed.strides.empty()) return "";
  const Dims& w = typed.sizes.at("w");
  Dims fromTensorFlow = {w.back(), *(w.end() - 2)};  // R,S,C,K
  fromTensorFlow.insert(fromTensorFlow.end(), w.begin(), w.end() - 2);
  for (const Dims& filters : {w, channelsSecond(w), fromTensorFlow}) {
    Problem meant = typed;
    meant.sizes = {{"x", channelsSecond(typed.sizes.at("x"))}, {"w", filters}};
    if (filters[1] != meant.sizes["x"][1] || !isValid(meant)) continue;
    return ". Sizes are N,C,H,W and K,C,R,S whatever the layout; you may mean: " +
           commandFor(meant);
  }
  return "";
}

// The flags of dgrad describe the forward pass, but a transposed convolution's own shapes often
// fit them too, as a grouped problem.
inline void noteTransposedReading(Problem& typed) {
  const ConvolutionShape shape = typed.convolution();
  if (shape.groups() == 1 || shape.x[1] != shape.w[0] || shape.w[1] == 1) return;
  Problem meant = typed;
  meant.isTransposed = true;
  meant.strides.clear();
  Dims& output = meant.sizes["x"];
  output[1] = shape.w[1];
  for (size_t axis = 0; axis < shape.spatialRank(); ++axis) {
    output[axis + 2] = (shape.x[axis + 2] - 1) * shape.stride[axis] + shape.filterReach(axis) -
                       shape.prePad[axis] - shape.postPad[axis];
    if (output[axis + 2] < 1) return;
  }
  if (!isValid(meant)) return;
  typed.notes.push_back(
      formatted("this is the gradient of a convolution with %ld groups. A transposed convolution "
                "of --x has the output %s, and is: %s",
                shape.groups(), commaList(output).c_str(), commandFor(meant).c_str()));
}

// After attention, nobody means a bias on the output.
inline void moveBiasToScores(Problem& typed) {
  if (typed.chain.empty() || typed.chain.front() != ChainStep::kBias || !typed.scoreBias.empty())
    return;
  typed.chain.erase(typed.chain.begin());
  for (const auto& [step, value] : std::exchange(typed.stepValues, {}))
    typed.stepValues[step - 1] = value;
  typed.scoreBias = {1, 1, typed.attention().queries, typed.attention().keys};
  typed.notes.emplace_back("--then bias was read as --bias, which is added to the scores");
}

}  // namespace course
