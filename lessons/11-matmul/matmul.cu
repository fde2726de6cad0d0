// Lesson 11: matrix multiplication, with a bias and GELU as its epilogue.
//
// Builds on lessons 05 and 06. New here: the matmul operation, batches and transposes by strides,
// and the engine that hands a graph to cuBLASLt.

#include "../../common/cases/matmul_problem.h"
#include "../../common/cudnn/pointwise.h"
#include "../../common/cudnn/refusal_log.h"
#include "../../common/reference/activations.h"
#include "../../common/reference/matmul.h"
#include "../../common/run/steps.h"
#include "../../common/support/table.h"
#include "fastest_plan.h"
#include "sweep.h"

using namespace course;

namespace {

// ---- New descriptors; they move to common/cudnn/matmul.h ----

// c = a·b: (batch, M, K) by (batch, K, N). There are no transpose flags and no leading dimensions;
// the tensors' strides say both.
Descriptor matmul(const Descriptor& a, const Descriptor& b, const Descriptor& c,
                  cudnnDataType_t accumulator = CUDNN_DATA_FLOAT) {
  Descriptor math(CUDNN_BACKEND_MATMUL_DESCRIPTOR);
  math.set(CUDNN_ATTR_MATMUL_COMP_TYPE, accumulator);
  math.finalize();

  Descriptor operation(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_MATMUL_DESC, math);
  operation.set(CUDNN_ATTR_OPERATION_MATMUL_ADESC, a);
  operation.set(CUDNN_ATTR_OPERATION_MATMUL_BDESC, b);
  operation.set(CUDNN_ATTR_OPERATION_MATMUL_CDESC, c);
  operation.finalize();
  return operation;
}

// ---- Batches and transposes ----

struct Options {
  int64_t batch;
  MatmulShape shape;
  cudnnDataType_t type;
  bool tune;
  int64_t sweep;
};

// How the operands of c = a·b lie in memory.
struct MatmulForm {
  std::string name;
  Layout a, b;

  Layout c() const { return packed({a.dims[0], a.dims[1], b.dims[2]}); }
  bool sharesB() const { return a.dims[0] != b.dims[0]; }
};

// The same dimensions as packed(dims), with each matrix stored column by column.
Layout columnMajor(const Dims& dims) {
  return transposed(packed({dims[0], dims[2], dims[1]}), 1, 2);
}

std::vector<MatmulForm> formsOf(int64_t batch, const MatmulShape& shape) {
  const Dims a = {batch, shape.m, shape.k}, b = {batch, shape.k, shape.n};
  return {{"row-major", packed(a), packed(b)},
          {"a transposed", columnMajor(a), packed(b)},
          {"b transposed", packed(a), columnMajor(b)},
          {"b shared", packed(a), packed({1, shape.k, shape.n})}};  // one b serves all of a's batch
}

Table::Row multiply(Lesson& lesson, const MatmulForm& form, cudnnDataType_t type) {
  const Target& target = lesson.target();

  // 1. Tensors.
  const DeviceTensor a = lesson.input("a", type, form.a, uniform(form.a.dims, kInputSeed));
  const DeviceTensor b = lesson.input("b", type, form.b, uniform(form.b.dims, kWeightSeed));
  const DeviceTensor c = lesson.output("c", type, form.c());

  // 2. One operation, the same for every form.
  Step step(form.name);
  step.add(matmul(step.reads('a', a), step.reads('b', b), step.writes('c', c)));

  // 3. Heuristics: the first-ranked engine that builds.
  const Plan plan = firstPlan(target, step.graph(target));

  // 4. The plan gets its workspace and variant pack.
  step.bind(target, plan);
  const std::optional<double> microseconds = timeOf(lesson, form.name, step);

  for (const bool onSigns : {false, true}) {
    if (onSigns) {
      a.write(signs(a.dims(), 1));
      b.write(signs(b.dims(), 2));
    }
    // 5. Execute.
    run(lesson, step);

    // 6. Check: within the bound on random data, and exactly on ±1.
    const Array aValues = a.read(), bValues = b.read();
    const DotProducts sums = matmulReference(aValues, bValues);
    const Checked checked =
        onSigns ? lesson.check(form.name + " on ±1", c, exactly(sums, type, step.notes()))
                : lesson.check(form.name, c, withinBound(sums, type, step.notes()));

    // 7. Dump for PyTorch.
    lesson.dump("matmul", {}, {{"a", aValues}, {"b", bValues}}, {{"c", checked}});
  }
  return {form.name, toString(form.a.strides), toString(form.b.strides), engineAndKind(plan),
          cell(microseconds)};
}

void batchesAndTransposes(Lesson& lesson, const Options& options) {
  Table table("Operands by strides", {"form", "strides of a", "strides of b", "engine", "µs"});
  for (const MatmulForm& form : formsOf(options.batch, options.shape)) {
    try {
      table.add(multiply(lesson, form, options.type));
    } catch (const NoEngine& refusal) {
      // The one refusal to expect: in cuDNN 9.19, no engine shares an operand on Turing.
      if (!form.sharesB() || lesson.gpu().capability() >= kAmpere) throw;
      reportRefusedForm(form.name, refusal.what());
    }
  }
  table.print();
}

// ---- A linear layer: y = GELU(x·wᵀ + bias) ----

struct LinearLayer {
  DeviceTensor x, w, bias, y;  // (1, M, K), (1, N, K), (1, 1, N) and (1, M, N)
};

LinearLayer randomLayer(Lesson& lesson, const MatmulShape& shape, cudnnDataType_t type) {
  const auto [m, n, k] = shape;
  // Sums with a deviation of 1 fall where GELU bends.
  const Array weights = uniform({1, n, k}, kWeightSeed, 3 / std::sqrt(double(k)));
  return {.x = lesson.input("x", type, packed({1, m, k}), uniform({1, m, k}, kInputSeed)),
          .w = lesson.input("w", type, packed(weights.dims), weights),
          .bias = lesson.input("bias", type, packed({1, 1, n}), uniform({1, 1, n}, 1)),
          .y = lesson.output("y", type, packed({1, m, n}))};
}

// The layer as it is written. PyTorch keeps w as (N, K), so wᵀ is a column-major operand.
Step layerStep(const std::string& name, const LinearLayer& layer, Gelu formula) {
  Step step(name);
  const Descriptor weights = step.reads('w', layer.w.transposed());
  const Descriptor sum = step.edge('s', layer.y.layout());
  const Descriptor biased = step.edge('t', layer.y.layout());
  const cudnnPointwiseMode_t mode =
      formula == Gelu::kErf ? CUDNN_POINTWISE_GELU_FWD : CUDNN_POINTWISE_GELU_APPROX_TANH_FWD;
  step.add(matmul(step.reads('x', layer.x), weights, sum));
  step.add(pointwise(CUDNN_POINTWISE_ADD, sum, step.reads('b', layer.bias), biased));
  step.add(pointwise(mode, biased, step.writes('y', layer.y)));
  return step;
}

// The same memory as yᵀ = GELU(w·xᵀ + biasᵀ). In cuDNN 9.19, the cuBLASLt engine knows only a bias
// with one value for each row, and only GELU_FWD.
Step transposedLayerStep(const std::string& name, const LinearLayer& layer) {
  Step step(name);
  const DeviceTensor y = layer.y.transposed();
  const Descriptor bias = step.reads('b', layer.bias.transposed());  // (1, N, 1)
  const Descriptor sum = step.edge('s', y.layout());
  const Descriptor biased = step.edge('t', y.layout());
  step.add(matmul(step.reads('w', layer.w), step.reads('x', layer.x.transposed()), sum));
  step.add(pointwise(CUDNN_POINTWISE_ADD, sum, bias, biased));
  step.add(pointwise(CUDNN_POINTWISE_GELU_FWD, biased, step.writes('y', y)));
  return step;
}

// A matmul's engine 0 calls cuBLASLt, and its one knob picks the kernel. Asking by hand finds its
// plans wherever the heuristics rank them. In cuDNN 9.19 it needs a GPU even to plan.
std::vector<Plan> cublasLtPlans(const Target& target, const Step& step, int64_t kernels) {
  const Descriptor graph = step.graph(target);
  RefusalLog log;
  std::vector<Plan> plans;
  std::string reason;
  for (int64_t kernel = 0; kernel < kernels; ++kernel) {
    log.take();  // forget earlier refusals
    try {
      const Knobs knobs = {{CUDNN_KNOB_TYPE_KERNEL_CFG, kernel}};
      const Plan plan = buildPlan(target, makeConfig(makeEngine(target, graph, 0), knobs));
      if (isCublasLt(plan.config)) plans.push_back(plan);
    } catch (const CudnnError& error) {
      const std::vector<std::string> logged = log.take();
      reason = logged.empty() ? error.what() : logged.front();
    } catch (const NoEngine& fault) {
      reason = fault.what();
    }
  }
  if (plans.empty()) reportRefusedForm("cuBLASLt engine, " + step.name(), reason);
  return plans;
}

Step preferringCublasLt(const Target& target, Step step) {
  const std::vector<Plan> plans = cublasLtPlans(target, step, 1);
  if (plans.empty()) return planned(target, step);
  step.bind(target, plans.front());
  return step;
}

// Runs, checks, dumps and times one form of the layer. `sums` is x·wᵀ, which all forms share.
Table::Row runForm(Lesson& lesson, const LinearLayer& layer, const DotProducts& sums,
                   const Step& form, Gelu formula) {
  run(lesson, form);
  const Array x = layer.x.read(), w = layer.w.read(), bias = layer.bias.read();
  const cudnnDataType_t type = layer.y.type();
  const Expected sum = withinBound(sums, type, form.notes());
  const Expected biased = plus(sum, bias);
  // cuBLASLt has one GELU, whatever the graph says, and may run its epilogue as a second kernel.
  const Checked checked = lesson.check(form.name(), layer.y,
                                       isCublasLt(form.plan().config)
                                           ? eitherGelu(plus(storedAs(type, sum), bias), formula)
                                           : gelu(biased, formula));
  lesson.dump("linear_gelu", {{"approximate", approximationOf(formula)}},
              {{"x", x}, {"w", w}, {"bias", bias}}, {{"y", checked}});

  std::string fit = "-";
  if (checked.judged()) fit = nearerFormula(biased, checked.result) == Gelu::kErf ? "erf" : "tanh";
  return {form.name(), engineAndKind(form.plan()), std::to_string(form.plan().workspaceBytes), fit,
          cell(timeOf(lesson, form.name(), form))};
}

// For --tune: the same values, with the bias or the weights stored in another way.
Steps otherStorage(Lesson& lesson, const LinearLayer& layer) {
  const auto& [x, w, bias, y] = layer;
  const DeviceTensor wideBias = lesson.input("bias", CUDNN_DATA_FLOAT, bias.layout(), bias.read());
  const DeviceTensor byColumns = lesson.input("w", w.type(), columnMajor(w.dims()), w.read());
  return {layerStep("tanh, fp32 bias", {x, w, wideBias, y}, Gelu::kTanh),
          layerStep("tanh, w as (K, N)", {x, byColumns, bias, y}, Gelu::kTanh)};
}

void addTunedForms(Lesson& lesson, const LinearLayer& layer, const DotProducts& sums,
                   Table& table) {
  const Target& target = lesson.target();
  for (const Step& form : otherStorage(lesson, layer)) {
    try {  // whether an engine takes such a form is the question, so a refusal is an answer
      table.add(runForm(lesson, layer, sums, planned(target, form), Gelu::kTanh));
    } catch (const NeedsOtherCudnn&) {
      throw;
    } catch (const NoEngine& refusal) {
      reportRefusedForm(form.name(), refusal.what());
    } catch (const CudnnError& error) {
      if (!error.notSupported()) throw;
      reportRefusedForm(form.name(), error.what());
    }
  }
  constexpr int64_t kCublasLtKernels = 10;  // the range of its knob
  const std::vector<Plan> rivals =
      cublasLtPlans(target, transposedLayerStep("transposed", layer), kCublasLtKernels);
  const Step fastest = withFastestPlan(target, layerStep("tuned", layer, Gelu::kTanh), rivals);
  table.add(runForm(lesson, layer, sums, fastest, Gelu::kTanh));
}

void linearLayer(Lesson& lesson, const Options& options) {
  const Target& target = lesson.target();
  const LinearLayer layer = randomLayer(lesson, options.shape, options.type);
  const DotProducts sums = matmulReference(layer.x.read(), transposed(layer.w.read()));
  const Step byErf = layerStep("erf", layer, Gelu::kErf);
  const Step flipped = transposedLayerStep("erf, transposed", layer);
  const Step byTanh = layerStep("tanh", layer, Gelu::kTanh);

  Table table("Bias and GELU", {"form", "engine", "workspace", "result fits", "µs"});
  table.add(runForm(lesson, layer, sums, preferringCublasLt(target, byErf), Gelu::kErf));
  table.add(runForm(lesson, layer, sums, preferringCublasLt(target, flipped), Gelu::kErf));
  table.add(runForm(lesson, layer, sums, planned(target, byTanh), Gelu::kTanh));
  if (options.tune) addTunedForms(lesson, layer, sums, table);
  table.print();
}

void walk(Lesson& lesson, const Options& options) {
  if (options.type == CUDNN_DATA_BFLOAT16) lesson.needs(kAmpere, "bf16 needs Ampere");
  if (options.sweep > 0) return sweepMatmuls(lesson, options.sweep, formsOf, matmul);
  if (!options.tune) batchesAndTransposes(lesson, options);
  linearLayer(lesson, options);
}

Options readFlags(Flags& flags) {
  const bool tune = flags.toggle("tune", "run only the layer, in more forms, and autotune it");
  const int64_t batch = flags.integer("batch", 4, 1, 1 << 15, "matrices in a batch");
  return {batch, boundedMatmulFlags(flags, {.m = 192, .n = 256, .k = 128}, tune ? 1 : batch),
          flags.dataType({CUDNN_DATA_HALF, CUDNN_DATA_BFLOAT16}), tune, soleSweepFlag(flags)};
}

}  // namespace

int main(int argc, char** argv) { return runLesson("11-matmul", argc, argv, readFlags, walk); }
