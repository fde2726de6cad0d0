// What pretended_gpu.cpp takes a cudnnHandle_t for. It is its own stream.
#pragma once

#include <cudnn.h>

#include <functional>

struct PretendedHandle {
  std::function<void()> kernel;
  bool isCapturing = false;
  cudnnStatus_t status = CUDNN_STATUS_SUCCESS;  // of an execution
  int error = 0;                                // of the stream
};
