// Lesson 22: sizes that change with every request.
//
// Builds on lesson 11. New here: padding to buckets, dynamic-shape graphs, the kernel
// cache, and warming up so that no request waits for the compiler.

#include "../../common/cases/shape_flags.h"
#include "../../common/cudnn/graph.h"
#include "../../common/cudnn/matmul.h"
#include "../../common/cudnn/pointwise.h"
#include "../../common/problems/request_server.h"
#include "../../common/reference/matmul.h"
#include "../../common/run/describe.h"

using namespace course;

namespace {

// ---- The new attributes; common/cudnn/kernel_cache.h has them as a class ----

// The tensors still have exact sizes, and so will the plan. Only its kernel is made general.
Descriptor dynamicGraph(const Target& target, const std::vector<Descriptor>& operations) {
  Descriptor graph(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_IS_DYNAMIC_SHAPE_ENABLED, true);
  if (target.handle()) graph.set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, target.handle());
  graph.finalize();
  return graph;
}

// Serves dynamic graphs that differ from `example` in their sizes alone.
Descriptor kernelCache(const Descriptor& example) {
  Descriptor cache(CUDNN_BACKEND_KERNEL_CACHE_DESCRIPTOR);
  cache.set(CUDNN_ATTR_KERNEL_CACHE_OPERATION_GRAPH, example);
  cache.finalize();
  return cache;
}

// A get that runs backwards: the array carries the question, and the count the answer.
bool holdsKernel(const Descriptor& cache, const EngineConfig& config) {
  cudnnBackendDescriptor_t question = config.descriptor.raw();
  int64_t answer = 0;
  CHECK(cudnnBackendGetAttribute(cache.raw(), CUDNN_ATTR_KERNEL_CACHE_IS_ENGINECFG_KERNEL_CACHED,
                                 CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &answer, &question));
  return answer > 0;
}

// A precompiled engine may take this small graph, and would leave nothing to save. Most fusions
// have no such engine, so the layer does without it too.
bool compiles(const EngineConfig& config) {
  return config.has(CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION);
}

// The ranking changes with the sizes, and each new favourite would cost a compilation. So a
// configuration whose kernel is in the cache goes first.
std::vector<EngineConfig> cachedFirst(const Target& target, const Descriptor& graph,
                                      const Descriptor& cache) {
  std::vector<EngineConfig> configs = rankedConfigs(target, graph, CUDNN_HEUR_MODE_A);
  if (configs.empty()) throw NoEngine(lastCudnnError());
  std::erase_if(configs, std::not_fn(compiles));
  std::stable_partition(configs.begin(), configs.end(), std::bind_front(holdsKernel, cache));
  return configs;
}

// The first configuration that builds. A miss compiles, and leaves its kernel in the cache; for a
// profile, no kernel is loaded and so none is cached.
Plan planThrough(const Descriptor& cache, const Target& target,
                 const std::vector<EngineConfig>& configs, size_t& misses) {
  std::string refusal;
  for (const EngineConfig& config : configs) {
    try {
      const bool hit = holdsKernel(cache, config);
      Descriptor unfinished(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
      unfinished.set(CUDNN_ATTR_EXECUTION_PLAN_KERNEL_CACHE, cache);
      Plan plan = finishPlan(target, config, unfinished);
      if (!hit) ++misses;
      return plan;
    } catch (const CudnnError& error) {
      if (refusal.empty()) refusal = error.what();
    }
  }
  throw NoEngine(refusal.empty() ? "no runtime-compiled engine takes dynamic shapes" : refusal);
}

// ---- The layer: y = relu(x·w + b), for as many rows as a request has ----

using Layer = RowsLayer;

struct Options {
  Dims requests;  // the rows of each, in order of arrival
  std::set<int64_t> buckets;
  int64_t n, k;
  bool ownSizes;
};

// The rows are in every descriptor but those of w and b.
std::vector<Descriptor> operations(const Layer& layer, int64_t rows) {
  const cudnnDataType_t type = layer.x.type();
  const Layout in = packed({1, rows, layer.x.dims()[2]});
  const Layout out = packed({1, rows, layer.y.dims()[2]});
  const Descriptor x = tensor(Layer::kX, type, in), w = describe(Layer::kW, layer.w);
  const Descriptor b = describe(Layer::kB, layer.b), y = tensor(Layer::kY, type, out);
  const Descriptor sum = virtualTensor('s', CUDNN_DATA_FLOAT, out);
  const Descriptor biased = virtualTensor('t', CUDNN_DATA_FLOAT, out);
  return {matmul(x, w, sum), pointwise(CUDNN_POINTWISE_ADD, sum, b, biased),
          pointwise(CUDNN_POINTWISE_RELU_FWD, biased, y)};
}

void serveOne(Lesson& lesson, const Target& target, const Layer& layer, const Descriptor& cache,
              int64_t rows) {
  // 1. Tensors: the first rows of buffers that were allocated for the largest request.
  const Layer request = layer.firstRows(rows);
  request.x.write(uniform(request.x.dims(), kInputSeed));

  // 2. Operations and the graph: new ones for each size, dynamic or not.
  const Descriptor graph = dynamicGraph(target, operations(layer, rows));

  // 3. Heuristics.
  const std::vector<EngineConfig> configs = cachedFirst(target, graph, cache);

  // 4. Plan: a new one too, but its kernel may be an earlier size's.
  size_t misses = 0;
  const Plan plan = planThrough(cache, target, configs, misses);
  std::printf("%ld rows: the kernel %s\n", rows, misses > 0 ? "was compiled" : "was in the cache");

  // 5. Variant pack and execute.
  const BoundPlan bound = request.bind(lesson, target, plan);
  bound.run();

  // 6. Check, with lesson 11's bound.
  const Array x = request.x.read(), w = request.w.read(), b = request.b.read();
  const Expected sums = withinBound(matmulReference(x, w), request.x.type(), bound.notes());
  const Checked checked = lesson.check(formatted("%ld rows", rows), request.y, relu(plus(sums, b)));

  // 7. Dump for PyTorch.
  lesson.dump("dense_relu", {}, {{"x", x}, {"w", w}, {"bias", b}}, {{"y", checked}});
}

// ---- Three ways to serve a stream of requests ----

void walk(Lesson& lesson, const Options& options) {
  const Target target(lesson.gpu().stream(), lesson.gpu().profileJson());
  const int64_t most = *options.buckets.rbegin();
  const Layer layer = Layer::allocate(lesson, most, options.n, options.k);
  RequestServer server(lesson, target, layer, options.requests);

  const auto staticPlan = [&](int64_t rows) {
    return firstPlan(target, operationGraph(target, operations(layer, rows)), compiles);
  };
  staticPlan(2 * most);  // loads the compiler, which the first way should not be charged for

  // No warm-up can cover sizes that are not known yet. Buckets are known.
  PlansBySize exact(staticPlan);
  server.serve("plan per shape", exact, {});
  PlansBySize padded(staticPlan, options.buckets);
  server.serve("buckets", padded, options.buckets);

  // Still a plan for each size, but a few sizes compile the kernels that the others will find.
  try {
    const Descriptor cache = kernelCache(dynamicGraph(target, operations(layer, most)));
    size_t misses = 0;
    PlansBySize shared([&](int64_t rows) {
      const Descriptor graph = dynamicGraph(target, operations(layer, rows));
      return planThrough(cache, target, cachedFirst(target, graph, cache), misses);
    });
    server.serve("kernel cache", shared, options.buckets, &misses);
    serveOne(lesson, target, layer, cache, (options.requests.front() + 1) / 2);  // one more size
  } catch (const NoEngine& refusal) {
    // cuDNN 9.19 has no such engine for Turing. Later cards must take the default sizes.
    if (lesson.gpu().capability() >= kAmpere && !options.ownSizes) throw;
    std::printf("kernel cache: skipped, since no engine takes the dynamic graph here: %s\n",
                shortened(oneLine(refusal.what()), 200).c_str());
  }
  server.printTables();
}

Options readFlags(Flags& flags) {
  const auto sizes = [&](const std::string& name, const Dims& fallback, const std::string& help) {
    Dims rows = flags.integers(name, fallback, 1, kMaxElements, help);
    if (rows.size() > 32) throw Invalid("--" + name + " takes at most 32 sizes: each may compile");
    return rows;
  };
  const Dims requests = sizes("rows", {200, 97, 500, 200, 333, 97}, "the rows of each request");
  const Dims buckets = sizes("buckets", {256, 512}, "the sizes to pad to, and to warm up with");
  const Dims nk = shapeFlag(flags, "nk", {512, 512}, "columns N, and products K in each sum");
  const int64_t most = std::ranges::max(buckets);
  if (std::ranges::max(requests) > most) {
    throw Invalid(formatted("--rows must not exceed the largest of --buckets, %ld", most));
  }
  requireFits("--buckets and --nk: the input or output", {most, std::ranges::max(nk)});
  requireAffordable("--rows, --buckets and --nk",
                    2 * double(requests.size()) * double(most) * double(elementCount(nk)));
  // Room for 16 float64 arrays of y's size, and 8 each of x's and w's.
  requireMemory("--buckets and --nk", double(most * (2 * nk[0] + nk[1]) + elementCount(nk)), 64);
  const bool ownSizes = flags.has("rows") || flags.has("buckets") || flags.has("nk");
  return {requests, {buckets.begin(), buckets.end()}, nk[0], nk[1], ownSizes};
}

}  // namespace

int main(int argc, char** argv) {
  // The compiler also keeps its results on disk, which would make a second run look cheaper than
  // a new machine's first. A value that is already set stays.
  setenv("CUDA_CACHE_DISABLE", "1", /*overwrite=*/0);
  return runLesson("22-dynamic-shapes", argc, argv, readFlags, walk);
}
