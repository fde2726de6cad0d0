// The softmax as one legacy call, to time beside the three graphs. Lesson 15 explains the call.
#pragma once

#include "../../common/reference/softmax.h"
#include "../../common/run/lesson.h"

namespace course {

// Checked before it is timed. Nothing without a GPU.
inline std::optional<double> timeLegacySoftmax(Lesson& lesson, const DeviceTensor& x,
                                               const DeviceTensor& y) {
  if (!lesson.gpu().present()) return std::nullopt;
  cudnnTensorDescriptor_t matrix = nullptr;
  CHECK(cudnnCreateTensorDescriptor(&matrix));
  const std::unique_ptr<cudnnTensorStruct, Release<cudnnDestroyTensorDescriptor>> owner(matrix);
  CHECK(cudnnSetTensor4dDescriptor(matrix, CUDNN_TENSOR_NCHW, x.type(), int(x.dims()[0]),
                                   int(x.dims()[1]), 1, 1));
  const cudnnHandle_t handle = lesson.target().handle();
  const float alpha = 1, beta = 0;
  const Launch call = [&] {
    CHECK(cudnnSoftmaxForward(handle, CUDNN_SOFTMAX_ACCURATE, CUDNN_SOFTMAX_MODE_INSTANCE, &alpha,
                              matrix, x.data(), &beta, matrix, y.data()));
  };
  y.fillWithNan();
  call();
  lesson.checkQuietly("legacy softmax", y, softmaxReference(x.read(), 1));
  return lesson.time("legacy softmax", call);
}

}  // namespace course
