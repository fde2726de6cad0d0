// Stream capture: what is sent to a stream becomes a CUDA graph. Written out in lesson 23.
#pragma once

#include <exception>
#include <functional>
#include <memory>

#include "status.h"

namespace course {

using Launch = std::function<void()>;

// What is launched is an instance of a graph. Both hold bare addresses, and own none of the memory.
using OwnedGraph = std::unique_ptr<CUgraph_st, Release<cudaGraphDestroy>>;
using GraphInstance = std::unique_ptr<CUgraphExec_st, Release<cudaGraphExecDestroy>>;

// Not the null stream, nor one that is being captured already.
inline bool canCapture(cudaStream_t stream) {
  if (stream == nullptr || stream == cudaStreamLegacy) return false;
  cudaStreamCaptureStatus status{};
  COURSE_CHECK(cudaStreamIsCapturing(stream, &status));
  return status == cudaStreamCaptureStatusNone;
}

// Records what `enqueue` sends to the stream, and runs none of it. Call `enqueue` once before: a
// first execution may load code or allocate, which a capture may refuse.
inline OwnedGraph captureGraph(cudaStream_t stream, const Launch& enqueue) {
  // In the global mode, a cudaMalloc on any other thread would spoil the capture.
  COURSE_CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal));
  std::exception_ptr failure;
  try {
    enqueue();
  } catch (...) {
    failure = std::current_exception();  // a stream left capturing would never run anything
  }
  cudaGraph_t captured = nullptr;
  const cudaError_t ended = cudaStreamEndCapture(stream, &captured);
  OwnedGraph graph(captured);
  if (failure) {
    static_cast<void>(cudaGetLastError());  // the failure is the cause; drop its consequence
    std::rethrow_exception(failure);
  }
  checkStatus(ended, "cudaStreamEndCapture");
  return graph;
}

inline GraphInstance instantiate(const OwnedGraph& graph) {
  cudaGraphExec_t instance = nullptr;
  COURSE_CHECK(cudaGraphInstantiate(&instance, graph.get(), 0));
  return GraphInstance(instance);
}

}  // namespace course
