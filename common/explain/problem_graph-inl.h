// The definitions for problem_graph.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "../cudnn/norm.h"
#include "../cudnn/pooling.h"
#include "attention_stages.h"
#include "graph_calls.h"
#include "problem_graph.h"

namespace course {

// The type of what step number `step` reads.
inline cudnnDataType_t edgeType(const Problem& problem, size_t step) {
  if (step == 0) return problem.isDotProduct() ? problem.computeType() : problem.realType();
  const StepForm& writer = formOf(problem.chain[step - 1]);
  return writer.isLogical() || writer.isComparison() ? CUDNN_DATA_BOOLEAN : problem.realType();
}

COURSE_INLINE ProblemGraph::ProblemGraph(const Problem& problem, const ProblemTensors& tensors) {
  if (!problem.calls.empty()) {
    const CalledGraph called = makeCalls(problem.calls);
    operations_ = called.operations;
    scalars_ = called.scalars;
    described_ = called.tensors;
    return;
  }
  for (const TensorSpec& spec : tensors.all())
    described_.emplace(spec.uid, tensor(spec.uid, spec.type, spec.layout));

  // What step number `step` reads. After the last step comes the real output.
  const auto edge = [&](size_t step) {
    if (step == problem.chain.size()) return at('y');
    return virtualTensor(int64_t('A' + step), edgeType(problem, step), tensors.result().layout);
  };
  Descriptor value = problem.kind == Kind::kPointwise ? at('x') : edge(0);
  if (problem.kind != Kind::kPointwise) addOperation(problem, tensors, value);
  for (size_t i = 0; i < problem.chain.size(); ++i) {
    const Descriptor next = edge(i + 1);
    operations_.push_back(step(problem, i, tensors.result().layout, value, next));
    value = next;
  }
}

COURSE_INLINE std::optional<Descriptor> ProblemGraph::ifThere(int64_t uid) const {
  return described_.contains(uid) ? std::optional(at(uid)) : std::nullopt;
}

COURSE_INLINE Descriptor ProblemGraph::scalar(int64_t uid, float value, const Layout& peer) {
  scalars_.emplace_back(uid, value);
  return scalarTensor(uid, peer.dims.size());
}

// Lesson 10's descriptor, for any rank, type and padding.
inline Descriptor poolingMathOf(const Problem& problem) {
  const ConvolutionShape shape = asImage(problem.convolution());
  const cudnnResampleMode_t mode = problem.kind == Kind::kMaxPool
                                       ? CUDNN_RESAMPLE_MAXPOOL
                                       : CUDNN_RESAMPLE_AVGPOOL_INCLUDE_PADDING;
  Descriptor math(CUDNN_BACKEND_RESAMPLE_DESCRIPTOR);
  math.set(CUDNN_ATTR_RESAMPLE_MODE, mode);
  math.set(CUDNN_ATTR_RESAMPLE_PADDING_MODE, neutralPadding(mode));
  math.set(CUDNN_ATTR_RESAMPLE_COMP_TYPE, problem.computeType());
  math.set(CUDNN_ATTR_RESAMPLE_NAN_PROPAGATION, CUDNN_PROPAGATE_NAN);
  math.set(CUDNN_ATTR_RESAMPLE_SPATIAL_DIMS, int64_t(shape.spatialRank()));
  math.set(CUDNN_ATTR_RESAMPLE_WINDOW_DIMS, fractions({shape.w.begin() + 2, shape.w.end()}));
  math.set(CUDNN_ATTR_RESAMPLE_STRIDES, fractions(shape.stride));
  math.set(CUDNN_ATTR_RESAMPLE_PRE_PADDINGS, fractions(shape.prePad));
  math.set(CUDNN_ATTR_RESAMPLE_POST_PADDINGS, fractions(shape.postPad));
  math.finalize();
  return math;
}

COURSE_INLINE void ProblemGraph::addOperation(const Problem& problem, const ProblemTensors& tensors,
                                              const Descriptor& out) {
  const auto math = [&] {
    return convolutionMath(asImage(problem.convolution()), problem.computeType());
  };
  switch (problem.kind) {
    case Kind::kConv:
      return operations_.push_back(convolutionForward(math(), at('x'), at('w'), out));
    case Kind::kDgrad:
      return operations_.push_back(convolutionBackwardData(math(), at('d'), at('w'), out));
    case Kind::kWgrad:
      return operations_.push_back(convolutionBackwardFilter(math(), at('x'), at('d'), out));
    case Kind::kMatmul:
      return operations_.push_back(matmul(at('a'), at('b'), out, problem.computeType()));
    case Kind::kAttention:
      return addAttention(problem, out);
    case Kind::kMaxPool:
    case Kind::kAvgPool:
      return operations_.push_back(poolingForward(poolingMathOf(problem), at('x'), out));
    default:
      return operations_.push_back(norm(problem, tensors.result().layout, out));
  }
}

COURSE_INLINE void ProblemGraph::addAttention(const Problem& problem, const Descriptor& out) {
  AttentionStages stages(problem, described_);
  if (problem.backward) {
    stages.backward(out);
  } else {
    stages.forward(out);
  }
  operations_ = stages.graph.operations;
  scalars_ = stages.graph.constants;
}

COURSE_INLINE Descriptor ProblemGraph::norm(const Problem& problem, const Layout& layout,
                                            const Descriptor& out) {
  const std::map<Kind, cudnnBackendNormMode_t> modes = {{Kind::kLayerNorm, CUDNN_LAYER_NORM},
                                                        {Kind::kRmsNorm, CUDNN_RMS_NORM},
                                                        {Kind::kBatchNorm, CUDNN_BATCH_NORM},
                                                        {Kind::kInstanceNorm, CUDNN_INSTANCE_NORM},
                                                        {Kind::kGroupNorm, CUDNN_GROUP_NORM}};
  NormForwardTensors tensors = {at('x'), at('s'),      out,         ifThere('b'),
                                {},      ifThere('m'), ifThere('i')};
  if (!problem.inference || problem.kind != Kind::kBatchNorm)
    tensors.epsilon = scalar('e', kNormEpsilon, layout);
  const auto phase = problem.inference ? CUDNN_NORM_FWD_INFERENCE : CUDNN_NORM_FWD_TRAINING;
  return normForward(modes.at(problem.kind), phase, tensors);
}

inline Descriptor stepMath(const Problem& problem, size_t number) {
  const StepForm& form = formOf(problem.chain[number]);
  Descriptor math(CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
  math.set(CUDNN_ATTR_POINTWISE_MODE, form.mode);
  math.set(CUDNN_ATTR_POINTWISE_MATH_PREC,
           form.isLogical() ? CUDNN_DATA_BOOLEAN : problem.realType());
  if (form.parameter) {
    const auto& [attribute, usual] = *form.parameter;
    const double value =
        problem.stepValues.contains(number) ? problem.stepValues.at(number) : usual;
    if (attribute == CUDNN_ATTR_POINTWISE_AXIS) {
      math.set(attribute, int64_t(std::llround(value)));
    } else {
      math.set(attribute, value);
    }
  }
  math.finalize();
  return math;
}

COURSE_INLINE Descriptor ProblemGraph::step(const Problem& problem, size_t number,
                                            const Layout& layout, const Descriptor& in,
                                            const Descriptor& out) {
  const Reads reads = formOf(problem.chain[number]).reads;
  Descriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, stepMath(problem, number));
  if (reads == Reads::kForwardInput) {
    operation.set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, at(addendUid(number)));
    operation.set(CUDNN_ATTR_OPERATION_POINTWISE_DYDESC, in);
    operation.set(CUDNN_ATTR_OPERATION_POINTWISE_DXDESC, out);
  } else {
    std::optional<Descriptor> second = ifThere(addendUid(number));
    if (reads == Reads::kScalar) second = scalar(addendUid(number), kChainFactor, layout);
    if (reads == Reads::kMask) second = at(maskUid(number));
    operation.set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, in);
    if (second) operation.set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, *second);
    if (reads == Reads::kTensorAndMask)
      operation.set(CUDNN_ATTR_OPERATION_POINTWISE_TDESC, at(maskUid(number)));
    operation.set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, out);
  }
  operation.finalize();
  return operation;
}

}  // namespace course
