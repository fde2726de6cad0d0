// The patterns of pooling, forward and backward.
#pragma once

#include "forms.h"

namespace course::patterns {

inline const OperationForm* backwardPoolingIn(const GraphForm& graph) {
  return first(graph, CUDNN_BACKEND_OPERATION_RESAMPLE_BWD_DESCRIPTOR);
}

inline const OperationForm* poolingIn(const GraphForm& graph) {
  const OperationForm* forward = first(graph, CUDNN_BACKEND_OPERATION_RESAMPLE_FWD_DESCRIPTOR);
  return forward ? forward : backwardPoolingIn(graph);
}

inline bool hasMode(const OperationForm* pooling, cudnnResampleMode_t mode) {
  return pooling && pooling->number("mode", -1) == double(mode);
}

inline bool poolingInBf16(const GraphReading& reading) {
  const OperationForm* pooling = poolingIn(reading.graph);
  return pooling && !pooling->has("dY") && (*pooling)["Y"].type == CUDNN_DATA_BFLOAT16;
}

inline bool poolingWithIndex(const GraphReading& reading) {
  const OperationForm* pooling = poolingIn(reading.graph);
  return pooling && pooling->has("Idx");
}

inline bool averageWithMorePostPadding(const GraphReading& reading) {
  const OperationForm* pooling = poolingIn(reading.graph);
  return hasMode(pooling, CUDNN_RESAMPLE_AVGPOOL_INCLUDE_PADDING) &&
         !std::ranges::equal(pooling->sizes("prePad"), pooling->sizes("postPad"),
                             std::greater_equal());
}

inline bool poolingWithGaps(const GraphReading& reading) {
  return poolingIn(reading.graph) && any_of(inMemory(reading.graph), hasGaps);
}

inline bool backwardPoolingWithGaps(const GraphReading& reading) {
  return backwardPoolingIn(reading.graph) && any_of(inMemory(reading.graph), hasGaps);
}

inline bool backwardPoolingWithoutInput(const GraphReading& reading) {
  const OperationForm* pooling = backwardPoolingIn(reading.graph);
  return pooling && !(pooling->has("X") && pooling->has("Y"));
}

inline bool backwardMaximaWithoutIndex(const GraphReading& reading) {
  const OperationForm* pooling = backwardPoolingIn(reading.graph);
  return hasMode(pooling, CUDNN_RESAMPLE_MAXPOOL) && !pooling->has("Idx") &&
         (*pooling)["dX"].layout.strides[1] == 1;
}

inline bool underAlignedPooling(const GraphReading& reading) {
  return poolingIn(reading.graph) && any_of(inMemory(reading.graph), isUnderAligned);
}

}  // namespace course::patterns
