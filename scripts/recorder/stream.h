// The stream of a handle, through the driver: the program may have any CUDA runtime, or none.
#pragma once

#include <cuda.h>

#include "forward.h"

namespace recorder {

// The names are the driver's own, since cuda.h hides the versions behind macros.
template <class... Arguments>
CUresult driver(const char* name, Arguments... arguments) {
  return reinterpret_cast<CUresult (*)(Arguments...)>(functionIn("libcuda.so.1", name))(
      arguments...);
}

// A failure here leaves the program's own last error as it was: the driver keeps none.
class Stream {
 public:
  explicit Stream(cudnnHandle_t handle) {
    const Unrecorded ours;
    static const auto streamOf =
        reinterpret_cast<decltype(&cudnnGetStream)>(functionInCudnn("cudnnGetStream"));
    isKnown_ = streamOf(handle, &stream_) == CUDNN_STATUS_SUCCESS && hasContext();
  }

  // Also if there is no telling, since a copy or a wait would spoil a capture.
  bool mayBeCapturing() const {
    CUstreamCaptureStatus status{};
    return !isKnown_ || driver("cuStreamIsCapturing", stream_, &status) != CUDA_SUCCESS ||
           status != CU_STREAM_CAPTURE_STATUS_NONE;
  }

  CUresult wait() const { return despiteCaptures("cuStreamSynchronize", stream_); }

  CUresult read(void* to, const void* from, size_t bytes) const {
    const CUresult queued = despiteCaptures("cuMemcpyDtoHAsync_v2", to, from, bytes, stream_);
    return queued == CUDA_SUCCESS ? wait() : queued;
  }

 private:
  // A thread that has made no CUDA call has none yet. cuDNN's runtime would give it this one.
  static bool hasContext() {
    CUcontext context = nullptr;
    if (driver("cuCtxGetCurrent", &context) != CUDA_SUCCESS) return false;
    return context || (driver("cuDevicePrimaryCtxRetain", &context, CUdevice{0}) == CUDA_SUCCESS &&
                       driver("cuCtxSetCurrent", context) == CUDA_SUCCESS);
  }

  // In the usual mode, a capture on another stream would be spoiled by such a call.
  template <class... Arguments>
  static CUresult despiteCaptures(const char* name, Arguments... arguments) {
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    const CUresult relaxed = driver("cuThreadExchangeStreamCaptureMode", &mode);
    if (relaxed != CUDA_SUCCESS) return relaxed;
    const CUresult result = driver(name, arguments...);
    const CUresult restored = driver("cuThreadExchangeStreamCaptureMode", &mode);
    return result == CUDA_SUCCESS ? restored : result;
  }

  cudaStream_t stream_ = nullptr;
  bool isKnown_ = false;
};

}  // namespace recorder
