// CUDA graphs, captured from a stream or filled in by cuDNN. Lesson 23 makes the same calls.
#pragma once

#include "core/capture.h"
#include "shared_workspace.h"

namespace course {

// It holds bare addresses: the tensors and each ReadyPlan must outlive it.
class CudaGraph {
 public:
  static CudaGraph capture(cudaStream_t stream, const Launch& enqueue) {
    return CudaGraph(captureGraph(stream, enqueue));
  }

  // For engines with the note SUPPORTS_CUDA_GRAPH_NATIVE_API. cuDNN wants an empty graph.
  static CudaGraph populate(cudnnHandle_t handle, const ReadyPlan& ready) {
    cudaGraph_t empty = nullptr;
    COURSE_CHECK(cudaGraphCreate(&empty, 0));
    OwnedGraph graph(empty);
    COURSE_CHECK(cudnnBackendPopulateCudaGraph(handle, ready.plan.descriptor.raw(),
                                               ready.pack.raw(), graph.get()));
    return CudaGraph(std::move(graph));
  }

  // New addresses for a graph that was populated from the same plan. cuDNN edits the graph, but
  // what is launched is an instance, which keeps the old addresses until it too is updated.
  void update(cudnnHandle_t handle, const ReadyPlan& ready) {
    COURSE_CHECK(cudnnBackendUpdateCudaGraph(handle, ready.plan.descriptor.raw(), ready.pack.raw(),
                                             graph_.get()));
    cudaGraphExecUpdateResultInfo result{};
    COURSE_CHECK(cudaGraphExecUpdate(instance_.get(), graph_.get(), &result));
  }

  void launch(cudaStream_t stream) const { COURSE_CHECK(cudaGraphLaunch(instance_.get(), stream)); }

  size_t nodeCount() const {
    size_t count = 0;
    COURSE_CHECK(cudaGraphGetNodes(graph_.get(), nullptr, &count));
    return count;
  }

 private:
  explicit CudaGraph(OwnedGraph graph) : graph_(std::move(graph)), instance_(instantiate(graph_)) {}

  OwnedGraph graph_;
  GraphInstance instance_;
};

}  // namespace course
