// A list of steps, planned together and launched as one CUDA graph. Lesson 23 builds the first.
#pragma once

#include "cuda_graph.h"
#include "plan_cache.h"
#include "tuner.h"

namespace course {

struct NetworkOptions {
  Planning planning = {};

  // Equal graphs share a plan. A cache shares it with other networks too and, if it has a folder,
  // with later runs.
  PlanCache* cache = nullptr;

  // Runs each step as soon as it has a plan, unless it advances, so that the next one is tuned on
  // real values. Otherwise, building a network writes to none of its tensors.
  bool rehearse = false;

  // A search of one's own in place of choosePlan, and the name under which the cache keeps its
  // plans.
  std::function<Plan(const Step&)> search = {};
  std::string searchName = {};
};

class Network {
 public:
  Network(const Target& target, Steps steps, const NetworkOptions& options = {});

  // The first launch runs the steps one by one, and then captures them. Every later one is a launch
  // of that CUDA graph, which is captured anew when a scalar has changed; a kernel of one's own
  // keeps the arguments that it had. There is no graph for a profile, on the null stream, or inside
  // a capture of the caller's.
  void launch();

  // The steps one by one, on their streams: what the CUDA graph is captured from.
  void enqueue() const;

  // Each can also be launched alone.
  const Steps& steps() const { return steps_; }

  int64_t workspaceBytes() const { return workspaceBytes_; }
  size_t nodeCount() const { return graph_ ? graph_->nodeCount() : 0; }

 private:
  // Inside a capture, its fork and its join become edges of the CUDA graph.
  class SideStream {
   public:
    explicit SideStream(const Target& main);
    const Target& fork() const;
    void join() const;

   private:
    void order(cudaStream_t earlier, cudaStream_t later) const;

    cudaStream_t main_;
    std::unique_ptr<CUstream_st, Release<cudaStreamDestroy>> stream_;
    std::unique_ptr<CUevent_st, Release<cudaEventDestroy>> event_;
    std::optional<Target> target_;
  };

  void bindAll(const std::vector<std::optional<Plan>>& plans);
  std::vector<uint64_t> scalarValues() const;

  Target target_;
  Steps steps_;
  std::optional<SideStream> side_;
  int64_t workspaceBytes_ = 0;
  std::optional<CudaGraph> graph_;
  std::vector<uint64_t> capturedScalars_;
};

}  // namespace course

#ifndef COURSE_COMPILED
#include "network-inl.h"
#endif
