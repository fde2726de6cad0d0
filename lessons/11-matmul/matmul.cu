// Lesson 11: matrix multiplication, with a bias and GELU as its epilogue.
//
// Builds on lessons 05 and 06. New here: the matmul operation, batches and transposes by strides,
// and the engine that hands a graph to cuBLASLt.

#include "../../common/cudnn/graph.h"
#include "../../common/cudnn/pointwise.h"
#include "../../common/cudnn/refusal_log.h"
#include "../../common/problems/linear_layer.h"
#include "../../common/problems/matmul_sweep.h"
#include "../../common/run/operands.h"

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

Table::Row multiply(Lesson& lesson, const Target& target, const MatmulForm& form,
                    cudnnDataType_t type) {
  // 1. Tensors, each with its UID.
  const BoundTensor a = {'a', lesson.input("a", type, form.a, uniform(form.a.dims, kInputSeed))};
  const BoundTensor b = {'b', lesson.input("b", type, form.b, uniform(form.b.dims, kWeightSeed))};
  const BoundTensor c = {'c', lesson.output("c", type, form.c())};

  // 2. One operation, the same for every form.
  const Descriptor graph = operationGraph(target, {matmul(describe(a), describe(b), describe(c))});

  // 3. Heuristics: the first-ranked engine that builds.
  const Plan plan = firstPlan(target, graph);

  // 4. The plan gets its workspace.
  const BoundPlan bound(lesson, target, plan, {a, b}, {c});
  const std::optional<double> microseconds = bound.time(form.name);

  for (const bool onSigns : {false, true}) {
    if (onSigns) {
      a.tensor.write(signs(form.a.dims, 1));
      b.tensor.write(signs(form.b.dims, 2));
    }
    // 5. Execute, with the variant pack that binds the three UIDs.
    bound.run();

    // 6. Check: within the bound on random data, and exactly on ±1.
    const Array aValues = a.tensor.read(), bValues = b.tensor.read();
    const DotProducts sums = matmulReference(aValues, bValues);
    const Checked checked =
        onSigns ? lesson.check(form.name + " on ±1", c.tensor, exactly(sums, type, bound.notes()))
                : lesson.check(form.name, c.tensor, withinBound(sums, type, bound.notes()));

    // 7. Dump for PyTorch.
    lesson.dump("matmul", {}, {{"a", aValues}, {"b", bValues}}, {{"c", checked}});
  }
  return {form.name, toString(form.a.strides), toString(form.b.strides), matmulEngineOf(plan),
          cell(microseconds)};
}

void batchesAndTransposes(Lesson& lesson, const Target& target, const Options& options) {
  Table table("Operands by strides", {"form", "strides of a", "strides of b", "engine", "µs"});
  for (const MatmulForm& form : formsOf(options.batch, options.shape)) {
    try {
      table.add(multiply(lesson, target, form, options.type));
    } catch (const NoEngine& refusal) {
      // The one refusal to expect: in cuDNN 9.19, no engine shares an operand on Turing.
      if (!form.sharesB() || lesson.gpu().capability() >= kAmpere) throw;
      reportRefusedForm(form.name, refusal.what());
    }
  }
  table.print();
}

// ---- A linear layer: y = GELU(x·wᵀ + bias) ----

Descriptor describeTransposed(const BoundTensor& bound) {
  return tensor(bound.uid, bound.tensor.type(), transposed(bound.tensor.layout(), 1, 2));
}

// The layer as it is written. PyTorch keeps w as (N, K), so wᵀ is a column-major operand.
Descriptor layerGraph(const Target& target, const LinearLayer& layer, cudnnPointwiseMode_t gelu) {
  const Descriptor sum = virtualTensor('s', CUDNN_DATA_FLOAT, layer.y.tensor.layout());
  const Descriptor biased = virtualTensor('t', CUDNN_DATA_FLOAT, layer.y.tensor.layout());
  const Descriptor weights = describeTransposed(layer.w);
  return operationGraph(target, {matmul(describe(layer.x), weights, sum),
                                 pointwise(CUDNN_POINTWISE_ADD, sum, describe(layer.bias), biased),
                                 pointwise(gelu, biased, describe(layer.y))});
}

// The same memory as yᵀ = GELU(w·xᵀ + biasᵀ). In cuDNN 9.19, the cuBLASLt engine knows only a bias
// with one value for each row, and only GELU_FWD.
Descriptor transposedLayerGraph(const Target& target, const LinearLayer& layer) {
  const Layout result = transposed(layer.y.tensor.layout(), 1, 2);
  const Descriptor sum = virtualTensor('s', CUDNN_DATA_FLOAT, result);
  const Descriptor biased = virtualTensor('t', CUDNN_DATA_FLOAT, result);
  const Descriptor bias = describeTransposed(layer.bias);  // (1, N, 1)
  return operationGraph(target,
                        {matmul(describe(layer.w), describeTransposed(layer.x), sum),
                         pointwise(CUDNN_POINTWISE_ADD, sum, bias, biased),
                         pointwise(CUDNN_POINTWISE_GELU_FWD, biased, describeTransposed(layer.y))});
}

// A matmul's engine 0 calls cuBLASLt, and its one knob picks the kernel. Asking by hand finds its
// plans wherever the heuristics rank them. In cuDNN 9.19 it needs a GPU even to plan.
std::vector<Plan> cublasLtPlans(const Target& target, const Descriptor& graph,
                                const std::string& name, int64_t kernels) {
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
  if (plans.empty()) reportRefusedForm("cuBLASLt engine, " + name, reason);
  return plans;
}

Plan preferringCublasLt(const Target& target, const Descriptor& graph, const std::string& name) {
  const std::vector<Plan> plans = cublasLtPlans(target, graph, name, 1);
  return plans.empty() ? firstPlan(target, graph) : plans.front();
}

void linearLayer(Lesson& lesson, const Target& target, const Options& options) {
  const LinearLayer layer = randomLinearLayer(lesson, options.shape, options.type);
  const Descriptor byErf = layerGraph(target, layer, CUDNN_POINTWISE_GELU_FWD);
  const Descriptor flipped = transposedLayerGraph(target, layer);
  const Descriptor byTanh = layerGraph(target, layer, CUDNN_POINTWISE_GELU_APPROX_TANH_FWD);

  LayerForms forms(lesson, target, layer);  // runs, checks, dumps and times each plan that it gets
  forms.add("erf", preferringCublasLt(target, byErf, "erf"), Gelu::kErf);
  forms.add("erf, transposed", preferringCublasLt(target, flipped, "erf, transposed"), Gelu::kErf);
  forms.add("tanh", firstPlan(target, byTanh), Gelu::kTanh);
  if (options.tune) {
    constexpr int64_t kCublasLtKernels = 10;  // the range of its knob
    forms.addOtherStorage([&](const LinearLayer& other) {
      return layerGraph(target, other, CUDNN_POINTWISE_GELU_APPROX_TANH_FWD);
    });
    forms.addFastest(byTanh, cublasLtPlans(target, flipped, "transposed", kCublasLtKernels));
  }
  forms.print();
}

void walk(Lesson& lesson, const Options& options) {
  if (options.type == CUDNN_DATA_BFLOAT16) lesson.needs(kAmpere, "bf16 needs Ampere");
  const Target target(lesson.gpu().stream(), lesson.gpu().profileJson());
  if (options.sweep > 0) return sweepMatmuls(lesson, target, options.sweep, {formsOf, matmul});
  if (!options.tune) batchesAndTransposes(lesson, target, options);
  linearLayer(lesson, target, options);
}

Options readFlags(Flags& flags) {
  const bool tune = flags.toggle("tune", "run only the layer, in more forms, and autotune it");
  const int64_t batch = flags.integer("batch", 4, 1, 1 << 15, "matrices in a batch");
  return {batch, boundedMatmulFlags(flags, {.m = 192, .n = 256, .k = 128}, tune ? 1 : batch),
          flags.dataType({CUDNN_DATA_HALF, CUDNN_DATA_BFLOAT16}), tune, soleSweepFlag(flags)};
}

}  // namespace

int main(int argc, char** argv) { return runLesson("11-matmul", argc, argv, readFlags, walk); }
