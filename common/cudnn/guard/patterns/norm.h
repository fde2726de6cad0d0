// The patterns of normalizations, forward and backward.
#pragma once

#include "forms.h"

namespace course::patterns {

inline const OperationForm* normIn(const GraphForm& graph) {
  const OperationForm* forward = first(graph, CUDNN_BACKEND_OPERATION_NORM_FORWARD_DESCRIPTOR);
  return forward ? forward : first(graph, CUDNN_BACKEND_OPERATION_NORM_BACKWARD_DESCRIPTOR);
}

inline bool hasMode(const OperationForm* norm, cudnnBackendNormMode_t mode) {
  return norm && norm->number("mode", -1) == double(mode);
}

inline bool underAlignedNorm(const GraphReading& reading) {
  return normIn(reading.graph) && any_of(inMemory(reading.graph), isUnderAligned);
}

inline bool layerOrRmsNorm(const GraphReading& reading) {
  const OperationForm* norm = normIn(reading.graph);
  return hasMode(norm, CUDNN_LAYER_NORM) || hasMode(norm, CUDNN_RMS_NORM);
}

inline bool channelNormWithoutBias(const GraphReading& reading) {
  const OperationForm* norm = normIn(reading.graph);
  const bool overPixels = hasMode(norm, CUDNN_BATCH_NORM) || hasMode(norm, CUDNN_INSTANCE_NORM);
  return overPixels && norm->has("Y") && !norm->has("Bias");
}

inline bool instanceNormInTwoLayouts(const GraphReading& reading) {
  const OperationForm* norm = normIn(reading.graph);
  if (!hasMode(norm, CUDNN_INSTANCE_NORM) || !norm->has("DX")) return false;
  const auto looksPacked = [&](const char* role) {
    return (*norm)[role].layout.strides.back() == 1;
  };
  return !looksPacked("X") && (looksPacked("Scale") || looksPacked("Mean"));
}

inline bool statisticsNotInNhwc(const GraphReading& reading) {
  const auto differs = [](const TensorForm& each) { return each.layout != nhwc(each.dims()); };
  return first(reading.graph, CUDNN_BACKEND_OPERATION_BN_FINALIZE_STATISTICS_DESCRIPTOR) &&
         any_of(inMemory(reading.graph), differs);
}

inline bool normSumsWithGaps(const GraphReading& reading) {
  return first(reading.graph, CUDNN_BACKEND_OPERATION_BN_BWD_WEIGHTS_DESCRIPTOR) &&
         any_of(inMemory(reading.graph), hasGaps);
}

inline bool fusedLayerNorm(const GraphReading& reading) {
  return layerOrRmsNorm(reading) && any_of(reading.graph.operations, &OperationForm::isPointwise);
}

}  // namespace course::patterns
