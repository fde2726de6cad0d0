// Lesson 22: sizes that change with every request.
//
// Builds on lesson 11. New here: padding to buckets, dynamic-shape graphs, the kernel
// cache, and warming up so that no request waits for the compiler.

#include "../../common/cases/shape_flags.h"
#include "../../common/cudnn/matmul.h"
#include "../../common/cudnn/plans_by_size.h"
#include "../../common/cudnn/pointwise.h"
#include "../../common/reference/matmul.h"
#include "../../common/run/steps.h"
#include "../../common/support/table.h"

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

// In fp16. Allocated once, for the most rows M that a request may have.
struct Layer {
  DeviceTensor x, w, b, y;  // (1, M, K), (1, K, N), (1, 1, N), (1, M, N)
};

Layer allocateLayer(Lesson& lesson, int64_t rows, int64_t n, int64_t k) {
  const auto type = CUDNN_DATA_HALF;
  const Layout weights = transposed(packed({1, n, k}), 1, 2);  // as nn.Linear stores them
  return {.x = lesson.input("x", type, packed({1, rows, k}), uniform({1, rows, k}, 4)),
          .w = lesson.input("w", type, weights, uniform(weights.dims, kWeightSeed)),
          .b = lesson.input("b", type, packed({1, 1, n}), uniform({1, 1, n}, 5)),
          .y = lesson.output("y", type, packed({1, rows, n}))};
}

// The same memory, of which a request takes the first rows of x and y.
Layer firstRows(const Layer& layer, int64_t rows) {
  return {layer.x.view("x", packed({1, rows, layer.x.dims()[2]})), layer.w, layer.b,
          layer.y.view("y", packed({1, rows, layer.y.dims()[2]}))};
}

// The rows are in every descriptor but those of w and b. The addresses are the same for any size.
Step stepOf(const Layer& layer, int64_t rows) {
  const cudnnDataType_t type = layer.x.type();
  const Layout in = packed({1, rows, layer.x.dims()[2]});
  const Layout out = packed({1, rows, layer.y.dims()[2]});
  Step step("layer");
  const Descriptor x = step.reads(tensor('x', type, in), layer.x);
  const Descriptor w = step.reads('w', layer.w), b = step.reads('b', layer.b);
  const Descriptor y = step.writes(tensor('y', type, out), layer.y);
  const Descriptor sum = Step::edge('s', out), biased = Step::edge('t', out);
  step.add({matmul(x, w, sum), pointwise(CUDNN_POINTWISE_ADD, sum, b, biased),
            pointwise(CUDNN_POINTWISE_RELU_FWD, biased, y)});
  return step;
}

// With lesson 11's bound.
Expected expectedOf(const Layer& request, const NumericalNotes& notes, bool onSigns = false) {
  const DotProducts products = matmulReference(request.x.read(), request.w.read());
  const Expected sums = (onSigns ? exactly : withinBound)(products, request.x.type(), notes);
  return relu(plus(sums, request.b.read()));
}

void dumpRequest(Lesson& lesson, const Layer& request, const Checked& checked) {
  const Array x = request.x.read(), w = request.w.read(), b = request.b.read();
  lesson.dump("dense_relu", {}, {{"x", x}, {"w", w}, {"bias", b}}, {{"y", checked}});
}

void serveOne(Lesson& lesson, const Layer& layer, const Descriptor& cache, int64_t rows) {
  const Target& target = lesson.target();

  // 1. Tensors: the first rows of buffers that were allocated for the largest request.
  const Layer request = firstRows(layer, rows);
  request.x.write(uniform(request.x.dims(), kInputSeed));

  // 2. Operations and the graph: new ones for each size, dynamic or not.
  Step step = stepOf(request, rows);
  const Descriptor graph = dynamicGraph(target, step.operations());

  // 3. Heuristics.
  const std::vector<EngineConfig> configs = cachedFirst(target, graph, cache);

  // 4. Plan: a new one too, but its kernel may be an earlier size's.
  size_t misses = 0;
  const Plan plan = planThrough(cache, target, configs, misses);
  std::printf("%ld rows: the kernel %s\n", rows, misses > 0 ? "was compiled" : "was in the cache");

  // 5. Variant pack and execute.
  step.bind(target, plan);
  run(lesson, step);

  // 6. Check.
  const Checked checked =
      lesson.check(formatted("%ld rows", rows), request.y, expectedOf(request, step.notes()));

  // 7. Dump for PyTorch.
  dumpRequest(lesson, request, checked);
}

// ---- Three ways to serve a stream of requests ----

// Checks each answer, and times each wait for a plan.
class RequestServer {
 public:
  // `requests` holds the rows of each, in order of arrival.
  RequestServer(Lesson& lesson, const Layer& layer, Dims requests)
      : lesson_(&lesson),
        layer_(layer),
        step_(stepOf(layer, layer.x.dims()[1])),
        requests_(std::move(requests)) {}

  // Without `compilations`, which is read at the end, every plan counts as one.
  void serve(const std::string& way, PlansBySize& plans, const std::set<int64_t>& warmUpSizes,
             const size_t* compilations = nullptr) {
    const double warmUpTime = warmUp(plans, warmUpSizes);
    double waited = 0, worstWait = 0, steady = 0;
    for (size_t i = 0; i < requests_.size(); ++i) {
      const int64_t rows = requests_[i];
      const Stopwatch watch;
      const Plan& plan = plans.planFor(rows);
      const double wait = watch.milliseconds();

      const std::string label = formatted("%s, request %zu", way.c_str(), i + 1);
      const Dims dims = firstRows(layer_, rows).x.dims();
      answer(label, plans, uniform(dims, kInputSeed + uint32_t(i)), false);
      const std::optional<double> microseconds = timeOf(*lesson_, label, boundTo(plan));
      each_.add({way, std::to_string(rows), std::to_string(plans.paddedSize(rows)),
                 cell(measured(wait), "%.2f"), cell(microseconds)});
      waited += wait;
      worstWait = std::max(worstWait, wait);
      steady += microseconds.value_or(0) / double(requests_.size());
    }
    totals_.add({way, std::to_string(plans.planCount()),
                 std::to_string(compilations ? *compilations : plans.planCount()),
                 cell(measured(warmUpTime)), cell(measured(waited)), cell(measured(worstWait)),
                 cell(measured(steady))});
    answerOnSigns(way + " on ±1", plans);
  }

  void printTables() const {
    each_.print();
    totals_.print();
  }

 private:
  // A clock's reading means nothing without a GPU, where no kernel is loaded or cached.
  std::optional<double> measured(double figure) const {
    return lesson_->gpu().present() ? std::optional(figure) : std::nullopt;
  }

  // The step has the whole buffers, and the plan decides how many rows of them are used.
  Step boundTo(const Plan& plan) const {
    Step step = step_;
    step.bind(lesson_->target(), plan);
    return step;
  }

  // Executes as well as builds: a plan's first execution may have more to set up.
  double warmUp(PlansBySize& plans, const std::set<int64_t>& sizes) const {
    const Stopwatch watch;
    for (const int64_t rows : sizes) run(*lesson_, boundTo(plans.planFor(rows)));
    return watch.milliseconds();
  }

  // The padding holds whatever earlier requests left there. That is safe only because no operation
  // here mixes rows.
  void answer(const std::string& label, PlansBySize& plans, const Array& values,
              bool onSigns) const {
    const int64_t rows = values.dims[1];
    const Layer request = firstRows(layer_, rows);
    request.x.write(values);
    const Step step = boundTo(plans.planFor(rows));
    run(*lesson_, step);
    const Expected expected = expectedOf(request, step.notes(), onSigns);
    dumpRequest(*lesson_, request, lesson_->check(label, request.y, expected));

    // y has room to spare, so the guard bytes around it would miss a kernel that wrote too far.
    const Array y = layer_.y.read();
    const auto spare = y.values.begin() + std::min(y.size(), plans.paddedSize(rows) * y.dims[2]);
    if (!std::all_of(spare, y.values.end(), [](double value) { return std::isnan(value); })) {
      lesson_->require(false, label + " wrote no rows but its own");
    }
  }

  void answerOnSigns(const std::string& label, PlansBySize& plans) const {
    const Array w = layer_.w.read(), b = layer_.b.read();
    layer_.w.write(signs(w.dims, 1));
    layer_.b.write(signs(b.dims, 2));
    answer(label, plans, signs(firstRows(layer_, requests_.back()).x.dims(), 3), true);
    layer_.w.write(w);
    layer_.b.write(b);
  }

  Lesson* lesson_;
  Layer layer_;
  Step step_;
  Dims requests_;
  Table each_{"Each request", {"way", "rows", "padded to", "wait ms", "steady µs"}};
  Table totals_{
      "Three ways",
      {"way", "plans", "compiled", "warm-up ms", "wait ms", "worst wait ms", "steady µs"}};
};

struct Options {
  Dims requests;  // the rows of each, in order of arrival
  std::set<int64_t> buckets;
  int64_t n, k;
  bool ownSizes;
};

void walk(Lesson& lesson, const Options& options) {
  const Target& target = lesson.target();
  const int64_t most = *options.buckets.rbegin();
  const Layer layer = allocateLayer(lesson, most, options.n, options.k);
  RequestServer server(lesson, layer, options.requests);

  const auto staticPlan = [&](int64_t rows) {
    return firstPlan(target, stepOf(layer, rows).graph(target), compiles);
  };
  staticPlan(2 * most);  // loads the compiler, which the first way should not be charged for

  // No warm-up can cover sizes that are not known yet. Buckets are known.
  PlansBySize exact(staticPlan);
  server.serve("plan per shape", exact, {});
  PlansBySize padded(staticPlan, options.buckets);
  server.serve("buckets", padded, options.buckets);

  // Still a plan for each size, but a few sizes compile the kernels that the others will find.
  try {
    const Descriptor cache = kernelCache(dynamicGraph(target, stepOf(layer, most).operations()));
    size_t misses = 0;
    PlansBySize shared([&](int64_t rows) {
      const Descriptor graph = dynamicGraph(target, stepOf(layer, rows).operations());
      return planThrough(cache, target, cachedFirst(target, graph, cache), misses);
    });
    server.serve("kernel cache", shared, options.buckets, &misses);
    serveOne(lesson, layer, cache, (options.requests.front() + 1) / 2);  // one more size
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
