// The definitions for problem_graph.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "../cudnn/norm.h"
#include "../cudnn/pooling.h"
#include "attention_stages.h"
#include "problem_graph.h"

namespace course {

inline std::optional<Descriptor> ifThere(const TensorsByUid& tensors, int64_t uid) {
  return tensors.contains(uid) ? std::optional(tensors.at(uid)) : std::nullopt;
}

inline size_t rankOfTensor(const Descriptor& tensor) {
  return tensor.settings().at(CUDNN_ATTR_TENSOR_DIMENSIONS).as<int64_t>().size();
}

COURSE_INLINE cudnnDataType_t edgeType(const Problem& problem, size_t number) {
  if (number == 0) return problem.isDotProduct() ? problem.computeType() : problem.realType();
  const StepForm& writer = formOf(problem.chain[number - 1]);
  return writer.isLogical() || writer.isComparison() ? CUDNN_DATA_BOOLEAN : problem.realType();
}

COURSE_INLINE Descriptor poolingMathOf(const Problem& problem) {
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

COURSE_INLINE void addAttention(Step& step, const Problem& problem, const TensorsByUid& tensors,
                                const Descriptor& out) {
  AttentionStages stages(problem, tensors);
  if (problem.isRagged() && problem.backward) {
    stages.raggedBackward();
  } else if (problem.isRagged()) {
    stages.raggedForward();
  } else if (problem.backward) {
    stages.backward(out);
  } else {
    stages.forward(out);
  }
  stages.graph.addTo(step);
}

COURSE_INLINE void addNorm(Step& step, const Problem& problem, const TensorsByUid& tensors,
                           const Descriptor& out) {
  const std::map<Kind, cudnnBackendNormMode_t> modes = {{Kind::kLayerNorm, CUDNN_LAYER_NORM},
                                                        {Kind::kRmsNorm, CUDNN_RMS_NORM},
                                                        {Kind::kBatchNorm, CUDNN_BATCH_NORM},
                                                        {Kind::kInstanceNorm, CUDNN_INSTANCE_NORM},
                                                        {Kind::kGroupNorm, CUDNN_GROUP_NORM}};
  NormForwardTensors norm = {
      tensors.at('x'),       tensors.at('s'),      out, ifThere(tensors, 'b'), {},
      ifThere(tensors, 'm'), ifThere(tensors, 'i')};
  if (!problem.inference || problem.kind != Kind::kBatchNorm)
    norm.epsilon = step.scalar('e', kNormEpsilon, rankOfTensor(out));
  const auto phase = problem.inference ? CUDNN_NORM_FWD_INFERENCE : CUDNN_NORM_FWD_TRAINING;
  step.add(normForward(modes.at(problem.kind), phase, norm));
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

COURSE_INLINE void addChainStep(Step& step, const Problem& problem, const TensorsByUid& tensors,
                                size_t number, const Descriptor& in, const Descriptor& out) {
  const Reads reads = formOf(problem.chain[number]).reads;
  Descriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, stepMath(problem, number));
  if (reads == Reads::kForwardInput) {
    operation.set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, tensors.at(addendUid(number)));
    operation.set(CUDNN_ATTR_OPERATION_POINTWISE_DYDESC, in);
    operation.set(CUDNN_ATTR_OPERATION_POINTWISE_DXDESC, out);
  } else {
    std::optional<Descriptor> second = ifThere(tensors, addendUid(number));
    if (reads == Reads::kScalar)
      second = step.scalar(addendUid(number), kChainFactor, rankOfTensor(out));
    if (reads == Reads::kMask) second = tensors.at(maskUid(number));
    operation.set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, in);
    if (second) operation.set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, *second);
    if (reads == Reads::kTensorAndMask)
      operation.set(CUDNN_ATTR_OPERATION_POINTWISE_TDESC, tensors.at(maskUid(number)));
    operation.set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, out);
  }
  operation.finalize();
  step.add(operation);
}

}  // namespace course
