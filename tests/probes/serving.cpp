// Drives the steps of lessons 22 and 23, and prints what they did. What needs a GPU is scripted:
// the kernel cache's answers, and CUDA's graph calls.

#include "../../common/cudnn/matmul.h"
#include "../../common/cudnn/plans_by_size.h"
#include "../../common/cudnn/pointwise.h"
#include "../../common/cudnn/shared_workspace.h"
#include "../../common/run/gpu.h"
#include "probe.h"

namespace {

std::string failingCall;
cudnnBackendDescriptor_t cachedConfig = nullptr;

cudaError_t called(const char* name) {
  std::puts(name);
  return name == failingCall ? cudaErrorInvalidValue : cudaSuccess;
}

template <class Object>
cudaError_t created(const char* name, Object** object) {
  static int anything = 0;
  const cudaError_t status = called(name);
  *object = status == cudaSuccess ? reinterpret_cast<Object*>(&anything) : nullptr;
  return status;
}

cudaError_t destroyGraph(cudaGraph_t /*graph*/) { return called("destroy-graph"); }
cudaError_t destroyInstance(cudaGraphExec_t /*instance*/) { return called("destroy-instance"); }

}  // namespace

// These reach only the headers below.
#define cudaStreamBeginCapture(stream, mode) (static_cast<void>(stream), called("begin"))
#define cudaStreamEndCapture(stream, graph) created("end", graph)
#define cudaGraphInstantiate(instance, graph, flags) \
  (static_cast<void>(graph), created("instantiate", instance))
#define cudaGraphLaunch(instance, stream) (static_cast<void>(stream), called("launch"))
#define cudaGraphDestroy destroyGraph
#define cudaGraphExecDestroy destroyInstance
#define cudnnBackendGetAttribute(cache, name, type, room, answer, question) \
  (*(answer) = *(question) == cachedConfig, CUDNN_STATUS_SUCCESS)
#include "../../common/cudnn/cuda_graph.h"
#include "../../common/cudnn/kernel_cache.h"

using namespace course;

namespace {

// A plan of which only the workspace's size is ever read.
Plan planNeeding(int64_t bytes) {
  return {Descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR),
          {Descriptor(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR)},
          bytes};
}

Dims numbers(Flags& flags, const std::string& name) {
  return flags.integers(name, {}, -1, 1 << 20, "");
}

void serveSizes(Flags& flags) {
  const Dims buckets = numbers(flags, "buckets");
  const auto build = [](int64_t size) {
    std::printf("build %ld\n", size);
    return planNeeding(size);
  };
  PlansBySize plans(build, {buckets.begin(), buckets.end()});
  for (const int64_t size : numbers(flags, "sizes")) {
    try {
      std::printf("serve %ld\n", plans.planFor(size).workspaceBytes);
    } catch (const std::out_of_range&) {
      std::printf("refuse %ld\n", size);
    }
  }
}

void shareWorkspace(Flags& flags) {
  SharedWorkspace workspace([](int64_t bytes) {
    if (bytes > 1'000'000) throw std::bad_alloc();
    std::printf("allocate %ld\n", bytes);
    return std::shared_ptr<void>(new int64_t(bytes), [](const int64_t* block) {
      std::printf("free %ld\n", *block);
      delete block;
    });
  });
  for (const int64_t bytes : numbers(flags, "reserve")) workspace.reserve(planNeeding(bytes));
  std::vector<ReadyPlan> bound;
  for (const int64_t bytes : numbers(flags, "bind")) {
    try {
      bound.push_back(workspace.bind(planNeeding(bytes), {{'x', &bound}}));
    } catch (const std::bad_alloc&) {
      continue;
    }
    std::printf("bound %ld\n", *static_cast<int64_t*>(bound.back().workspace.get()));
  }
  std::puts("drop plans");
  bound.clear();
  std::puts("drop workspace");
}

void capture(Flags& flags) {
  failingCall = flags.text("capture", "", "");
  try {
    CudaGraph::capture(nullptr, [] { CHECK(called("enqueue")); }).launch(nullptr);
  } catch (const CudaError&) {
    std::puts("threw");
  }
}

void planWithCache(Flags& flags) {
  const auto cachedRank = size_t(flags.integer("cached-rank", 0, 0, 1000, ""));
  const Target target(nullptr, Gpu(kDefaultProfile).profileJson());
  const Layout square = packed({1, 256, 256});
  const auto fp16 = [&](int64_t uid) { return tensor(uid, CUDNN_DATA_HALF, square); };
  const Descriptor sum = virtualTensor('s', CUDNN_DATA_FLOAT, square);
  const Descriptor graph = dynamicGraph(
      target,
      {matmul(fp16('x'), fp16('w'), sum), pointwise(CUDNN_POINTWISE_RELU_FWD, sum, fp16('y'))});
  std::vector<cudnnBackendDescriptor_t> ranked;
  KernelCache cache(graph);
  const Plan plan = cache.plan(target, graph, [&](const EngineConfig& config) {
    if (ranked.size() == cachedRank) cachedConfig = config.descriptor.raw();
    ranked.push_back(config.descriptor.raw());
    return true;
  });
  const auto rank = std::ranges::find(ranked, plan.config.descriptor.raw()) - ranked.begin();
  std::printf("rank %ld\nmisses %zu\n", rank, cache.misses());
}

}  // namespace

int main(int argc, char** argv) {
  return runProbe(argc, argv, [](Flags& flags, Dump&) {
    if (flags.has("sizes")) serveSizes(flags);
    if (flags.has("bind")) shareWorkspace(flags);
    if (flags.has("capture")) capture(flags);
    if (flags.has("cached-rank")) planWithCache(flags);
  });
}
