// The definitions for problem_reference.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "given_memory.h"
#include "problem_reference.h"

namespace course {

COURSE_INLINE std::string whyUncheckable(const Problem& problem, const ProblemTensors& tensors) {
  if (!hasBound(problem)) return "no bound is derived for this graph";
  for (const TensorSpec& spec : tensors.all()) {
    if (spec.layout.span() > kMaxElements) return spec.name + " is past 2^27 elements";
    if (overlaps(spec.layout)) return "elements of " + spec.name + " overlap";
  }
  double flops = 0;
  if (problem.isConvolution()) flops = problem.convolution().flops();
  if (problem.kind == Kind::kAttention) flops = problem.attention().flops();
  if (problem.kind == Kind::kMatmul)
    flops = 2.0 * double(elementCount(problem.y())) * double(problem.sizes.at("a").back());
  return flops > kMaxFlops ? "the work is past 2^39 FLOP" : "";
}

COURSE_INLINE bool boundCovers(const Problem& problem, const EngineConfig& config) {
  if (problem.kind != Kind::kDgrad && problem.kind != Kind::kWgrad) return true;
  const bool roundsOften =
      config.varies || config.has(CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION);
  return sumsProducts(config) && (problem.type == CUDNN_DATA_FLOAT || !roundsOften);
}

COURSE_INLINE ProblemData::ProblemData(Lesson& lesson, const Problem& problem,
                                       const ProblemTensors& tensors, bool onSigns)
    : problem_(problem), onSigns_(onSigns) {
  uint32_t seed = kInputSeed;
  for (const TensorSpec& spec : tensors.inputs) {
    const auto& [name, uid, type, layout] = spec;
    seed = seed * 31 + kWeightSeed;
    if (problem.memory.empty()) {
      const Array values = onSigns ? signs(layout.dims, seed) : uniform(layout.dims, seed);
      inputs.push_back({uid, lesson.input(name + suffix(), type, layout, values)});
    } else {
      inputs.push_back({uid, loadedTensor(lesson, problem.memory, spec)});
    }
    // A transposed convolution's x is the gradient's dy.
    if (hasBound(problem)) stored_[uid == 'd' ? "dy" : name] = inputs.back().tensor.read();
  }
  for (const auto& [name, uid, type, layout] : tensors.outputs)
    outputs.push_back({uid, lesson.output(name, type, layout)});
  if (!hasBound(problem)) return;
  if (problem.isDotProduct()) {
    sums_ = dotProductReference();
  } else {
    bounded_ = otherReference(tensors);
  }
}

COURSE_INLINE Expected ProblemData::expected(const NumericalNotes& notes) const {
  Expected value =
      sums_ ? (onSigns_ ? exactly : withinBound)(*sums_, problem_.type, notes) : bounded_;
  // An engine may run any step as a kernel of its own, through memory.
  for (size_t i = 0; i < problem_.chain.size(); ++i)
    value = afterStep(i, storedAs(problem_.type, std::move(value)));
  return value;
}

COURSE_INLINE bool ProblemData::missIsProof(const EngineConfig& config) const {
  if (boundCovers(problem_, config)) return true;
  return onSigns_ && sums_ && sumsProducts(config) &&
         double(sums_->length) * numberType(problem_.type).roundoff <= 1;
}

COURSE_INLINE void ProblemData::dump(Lesson& lesson, const Checked& checked) const {
  Attributes attributes;
  if (problem_.isConvolution()) attributes = attributesOf(asImage(problem_.convolution()));
  if (problem_.kind == Kind::kAttention)
    attributes = {{"factor", problem_.attention().scale()}, {"causal", problem_.causal}};
  if (problem_.kind > Kind::kAttention) attributes = {{"epsilon", kNormEpsilon}};
  std::string chain;
  for (const ChainStep step : problem_.chain) chain += spelled(kSteps, step) + " ";
  attributes.insert(attributes.end(), {{"kind", spelled(kKinds, problem_.kind)},
                                       {"dims", result().dims()},
                                       {"chain", chain},
                                       {"chain_factor", kChainFactor}});
  std::vector<DumpedInput> dumped;
  for (const auto& [name, values] : stored_) dumped.push_back({name, values});
  lesson.dump("chained", attributes, dumped, {{"y", checked}});
}

COURSE_INLINE DotProducts ProblemData::dotProductReference() const {
  if (problem_.kind == Kind::kMatmul) return matmulReference(at("a"), at("b"));
  const ConvolutionShape shape = asImage(problem_.convolution());
  if (problem_.kind == Kind::kDgrad) return dataGradientReference(shape, at("dy"), at("w"));
  if (problem_.kind == Kind::kWgrad) return weightGradientReference(shape, at("x"), at("dy"));
  return convolutionReference(shape, at("x"), at("w"));
}

COURSE_INLINE Expected ProblemData::otherReference(const ProblemTensors& tensors) const {
  if (problem_.kind == Kind::kAttention)
    return attentionReference(problem_.attention(), {at("q"), at("k"), at("v")}, problem_.type).o;
  const Norm norm = {.statistics = tensors.outputs.back().layout.dims,
                     .epsilon = kNormEpsilon,
                     .centred = problem_.kind != Kind::kRmsNorm,
                     .onePass = problem_.kind == Kind::kBatchNorm};
  return NormReference(norm, at("x")).y(at("scale"), norm.centred ? at("bias") : Array());
}

COURSE_INLINE Expected ProblemData::afterStep(size_t number, Expected value) const {
  switch (problem_.chain[number]) {
    case ChainStep::kScale:
      return times(std::move(value), kChainFactor);
    case ChainStep::kRelu:
      return relu(std::move(value));
    case ChainStep::kSigmoid:
      return sigmoid(std::move(value));
    case ChainStep::kTanh:
      return tanh(std::move(value));
    case ChainStep::kGelu:  // cuBLASLt has one formula, whatever the graph says
      return eitherGelu(std::move(value), Gelu::kErf);
    default:
      return plus(std::move(value), at(addendName(number)));
  }
}

}  // namespace course
