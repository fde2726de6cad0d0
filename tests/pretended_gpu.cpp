// Preloaded behind the recorder, so that the tests of `make check` reach its work on a GPU without
// one. "Device" memory is the host's, and the handle says what an execution does.

#include "pretended_gpu.h"

#include <cstring>

extern "C" {

cudnnStatus_t cudnnGetStream(cudnnHandle_t handle, cudaStream_t* stream) {
  *stream = reinterpret_cast<cudaStream_t>(handle);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t /*plan*/,
                                  cudnnBackendDescriptor_t /*pack*/) {
  const auto* pretended = reinterpret_cast<const PretendedHandle*>(handle);
  if (!pretended->isCapturing) pretended->kernel();
  return pretended->status;
}

int cuStreamIsCapturing(const PretendedHandle* stream, int* status) {
  *status = stream->isCapturing ? 1 : 0;
  return 0;
}

int cuStreamSynchronize(const PretendedHandle* stream) { return stream->error; }

int cuMemcpyDtoHAsync_v2(void* to, const void* from, size_t bytes, void* /*stream*/) {
  std::memcpy(to, from, bytes);
  return 0;
}

int cuCtxGetCurrent(void** context) {
  *context = context;
  return 0;
}

int cuThreadExchangeStreamCaptureMode(int* /*mode*/) { return 0; }

}  // extern "C"
