// Lesson 12: eight bits a number: int8 convolution, and fp8 matmul with scales and amax.
//
// Builds on lessons 04, 08 and 11. New here: 8-bit tensors, the int32 and fast fp8 accumulators,
// and scaling as ordinary operations of the graph.

#include "../../common/cases/matmul_problem.h"
#include "../../common/cudnn/convolution.h"
#include "../../common/cudnn/graph.h"
#include "../../common/cudnn/matmul.h"
#include "../../common/cudnn/pointwise.h"
#include "../../common/cudnn/reduction.h"
#include "../../common/problems/fp8_product.h"
#include "../../common/reference/convolution.h"
#include "../../common/run/dump_attributes.h"
#include "../../common/run/operands.h"

using namespace course;

namespace {

struct Options {
  ConvolutionShape convolution;
  MatmulShape matmul;
  bool tune;
};

// Multiplying by a power of two rounds nothing, which makes it a good scale.
double powerOfTwoBelow(double limit) { return std::exp2(std::floor(std::log2(limit))); }

// ---- int8: nothing rounds, so the check is equality ----

// One scale for each filter, which brings the deviation of its sums to between 32 and 128.
Array outputScales(const ConvolutionShape& shape) {
  const double deviation = 127.0 * 127 / 3 * std::sqrt(double(shape.productsPerOutput()));
  Array scales(shape.bias(), powerOfTwoBelow(64 / deviation));
  for (int64_t filter = 1; filter < scales.size(); filter += 2) scales[filter] *= 2;
  return scales;
}

// The next layer wants int8 again. Storing to it rounds to even and saturates.
void requantize(Lesson& lesson, const Target& target, const ConvolutionShape& shape,
                const BoundTensor& x, const BoundTensor& w, const Expected& sums) {
  const BoundTensor scales = {
      'm', lesson.input("scales", CUDNN_DATA_FLOAT, nhwc(shape.bias()), outputScales(shape))};
  const BoundTensor y = {'y', lesson.output("y", CUDNN_DATA_INT8, nhwc(shape.y()))};
  const Descriptor sum = virtualTensor('s', CUDNN_DATA_INT32, y.tensor.layout());
  const Descriptor math = convolutionMath(shape, CUDNN_DATA_INT32);
  const Descriptor graph =
      operationGraph(target, {convolutionForward(math, describe(x), describe(w), sum),
                              pointwise(CUDNN_POINTWISE_MUL, sum, describe(scales), describe(y))});
  BoundPlan(lesson, target, firstPlan(target, graph), {x, w, scales}, {y}).run();

  const Array factors = scales.tensor.read();
  lesson.dump("requantized_convolution", attributesOf(shape),
              {{"x", x.tensor.read()}, {"w", w.tensor.read()}, {"scales", factors}},
              {{"y", lesson.check("int8 requantized", y.tensor, requantized(sums, factors))}});
}

void int8Convolution(Lesson& lesson, const Target& target, const ConvolutionShape& shape) {
  // 1. Tensors. y takes the sums themselves: fp32 holds every integer up to 2^24.
  const BoundTensor x = {
      'x', lesson.input("x", CUDNN_DATA_INT8, nhwc(shape.x), uniform(shape.x, kInputSeed, 127))};
  const BoundTensor w = {
      'w', lesson.input("w", CUDNN_DATA_INT8, nhwc(shape.w), uniform(shape.w, kWeightSeed, 127))};
  const BoundTensor y = {'y', lesson.output("y", CUDNN_DATA_FLOAT, nhwc(shape.y()))};

  // 2. The operation: int8 products are added up in int32.
  const Descriptor math = convolutionMath(shape, CUDNN_DATA_INT32);
  const Descriptor graph =
      operationGraph(target, {convolutionForward(math, describe(x), describe(w), describe(y))});

  // 3. Heuristics: the first-ranked engine that builds.
  const Plan plan = firstPlan(target, graph);

  // 4. The plan gets its workspace.
  const BoundPlan bound(lesson, target, plan, {x, w}, {y});

  // 5. Execute, with the variant pack that binds the three UIDs.
  bound.run();

  // 6. Check, with no tolerance.
  const Array xValues = x.tensor.read(), wValues = w.tensor.read();
  const Expected sums = integerSums(convolutionReference(shape, xValues, wValues));
  const Checked checked = lesson.check("int8 sums", y.tensor, sums);

  // 7. Dump for PyTorch.
  lesson.dump("convolution", attributesOf(shape), {{"x", xValues}, {"w", wValues}},
              {{"y", checked}});

  requantize(lesson, target, shape, x, w, sums);
}

// ---- fp8: a tensor is its bytes and a scale ----

constexpr double kLargestE4m3 = 448;

// The real values are about `stored` times `descale`.
struct Fp8Tensor {
  DeviceTensor stored, descale;
};

// Stretches the values until the largest is 448, then rounds them to e4m3.
Fp8Tensor quantize(Lesson& lesson, const std::string& name, const Layout& layout, Array values) {
  double amax = 0;
  for (const double value : values.values) amax = std::max(amax, std::abs(value));
  for (double& value : values.values) value *= kLargestE4m3 / amax;
  return {lesson.input(name, CUDNN_DATA_FP8_E4M3, layout, values),
          deviceScalar(lesson, "descale of " + name, amax / kLargestE4m3)};
}

// real = (a·b)·descaleA·descaleB. In cuDNN 9.19 a matmul has no attribute for scales: they are two
// more operations, which the engine folds into its epilogue.
std::vector<Descriptor> scaledMatmul(const ScaledProduct& product, cudnnDataType_t accumulator,
                                     const Descriptor& real) {
  const Descriptor sum = virtualTensor('s', CUDNN_DATA_FLOAT, product.layout());
  const Descriptor halfway = virtualTensor('t', CUDNN_DATA_FLOAT, product.layout());
  return {matmul(describe(product.a), describe(product.b), sum, accumulator),
          pointwise(CUDNN_POINTWISE_MUL, sum, describe(product.descaleA), halfway),
          pointwise(CUDNN_POINTWISE_MUL, halfway, describe(product.descaleB), real)};
}

// To bf16, as the input of an operation that needs more than 8 bits.
void wideOutput(Lesson& lesson, const Target& target, const ScaledProduct& product,
                const Expected& real, bool tune) {
  const BoundTensor y = {'y', lesson.output("y", CUDNN_DATA_BFLOAT16, product.layout())};
  const auto graphOf = [&](const ScaledProduct& operands, cudnnDataType_t accumulator) {
    return operationGraph(target, scaledMatmul(operands, accumulator, describe(y)));
  };
  Fp8Forms forms(lesson, target, y, real);  // runs, checks, dumps and times each form that it gets

  const Descriptor graph = graphOf(product, CUDNN_DATA_FLOAT);
  const BoundPlan bound = tune ? tunedPlan(lesson, target, graph, product.inputs(), {y})
                               : forms.bind(product, firstPlan(target, graph));
  forms.add("fp8", product, bound);

  // Allows the kernel to leave its sums in the tensor core's narrow accumulator to the end.
  const Descriptor fast = graphOf(product, CUDNN_DATA_FAST_FLOAT_FOR_FP8);
  forms.addUnlessRefused("fp8, fast accumulation", product, fast);

  // fp8 tensor cores read both operands along K, so the kernel must transpose this one.
  const DeviceTensor& b = product.b.tensor;
  ScaledProduct byRows = product;
  byRows.b.tensor = lesson.input("b", b.type(), packed(b.dims()), b.read());
  forms.addUnlessRefused("fp8, b row-major", byRows, graphOf(byRows, CUDNN_DATA_FLOAT));

  forms.print();
  forms.checkOnSigns(product, bound.plan());
}

// To e4m3, as the input of the next fp8 matmul. The right scale for y depends on max |y|, which is
// known only when y has been written. So each step reports its amax, and the next one uses it.
void delayedScaling(Lesson& lesson, const Target& target, const ScaledProduct& product,
                    const Expected& expected) {
  const DeviceTensor y = lesson.output("y", CUDNN_DATA_FP8_E4M3, product.layout());
  const DeviceTensor scale = deviceScalar(lesson, "scale of y", 1);
  const DeviceTensor amax = lesson.output("amax", CUDNN_DATA_FLOAT, scale.layout());
  const BoundTensor boundY = {'y', y}, boundScale = {'Y', scale}, boundAmax = {'m', amax};

  // The graph forks: the amax is that of the real values, before they are scaled and rounded.
  const Descriptor real = virtualTensor('r', CUDNN_DATA_FLOAT, product.layout());
  std::vector<Descriptor> operations = scaledMatmul(product, CUDNN_DATA_FLOAT, real);
  operations.push_back(
      pointwise(CUDNN_POINTWISE_MUL, real, describe(boundScale), describe(boundY)));
  operations.push_back(reduction(CUDNN_REDUCE_TENSOR_AMAX, real, describe(boundAmax)));

  std::vector<BoundTensor> inputs = product.inputs();
  inputs.insert(inputs.end(), {boundScale, boundAmax});  // amax is read as well as written
  const Plan plan = firstPlan(target, operationGraph(target, operations));
  const BoundPlan bound(lesson, target, plan, inputs, {boundY});

  Table table("Delayed scaling", {"step", "scale of y", "amax", "relative error"});
  for (const int step : {1, 2}) {
    amax.write(Array(amax.dims(), 0));  // blocks merge into it by an atomic max
    bound.run();
    const double used = scale.read()[0], found = amax.read()[0];

    Expected scaled = times(expected, used);
    scaled.fromResults = step > 1;
    const Checked output = lesson.check(formatted("e4m3, step %d", step), y, scaled);
    const Checked largest = lesson.check(formatted("amax, step %d", step), amax, amaxOf(expected));
    dumpScaledProduct(lesson, product, used, {{"y", output}, {"amax", largest}});
    table.add({std::to_string(step), formatted("%g", used),
               largest.judged() ? formatted("%.4g", found) : "-", relativeErrorCell(output)});

    // The next step's scale. Nothing follows from an amax of zero.
    if (found > 0) scale.write(Array(scale.dims(), powerOfTwoBelow(kLargestE4m3 / found)));
  }
  table.print();
}

void fp8Matmuls(Lesson& lesson, const Target& target, const Options& options) {
  const auto [m, n, k] = options.matmul;
  // Small values, as gradients are: unscaled, most of y would be subnormal in e4m3.
  const Fp8Tensor a =
      quantize(lesson, "a", packed({1, m, k}), uniform({1, m, k}, kInputSeed, 0.02));
  const Fp8Tensor b = quantize(lesson, "b", transposed(packed({1, n, k}), 1, 2),
                               uniform({1, k, n}, kWeightSeed, 0.05));
  const ScaledProduct product = {
      {'a', a.stored}, {'b', b.stored}, {'A', a.descale}, {'B', b.descale}};
  const Expected real = product.reference();

  wideOutput(lesson, target, product, real, options.tune);
  if (options.tune) return;
  if (real.sample.whole()) return delayedScaling(lesson, target, product, real);
  std::puts("skipped: delayed scaling, since checking an amax needs every output's reference");
}

void walk(Lesson& lesson, const Options& options) {
  if (options.tune) lesson.needs(kAda, "fp8 needs Ada");
  const Target target(lesson.gpu().stream(), lesson.gpu().profileJson());
  if (!options.tune) int8Convolution(lesson, target, options.convolution);
  if (lesson.gpu().capability() >= kAda) return fp8Matmuls(lesson, target, options);
  std::puts("skipped: fp8 needs Ada (compute capability 8.9) or newer");
}

Options readFlags(Flags& flags) {
  const ConvolutionShape convolution =
      convolutionFlags(flags, {.x = {4, 64, 28, 28}, .w = {32, 64, 3, 3}, .prePad = {1, 1}});
  if (convolution.productsPerOutput() > 1 << 16) {
    throw Invalid("--w: past 2^16 products an output, the sums may not be exact in fp32");
  }
  return {convolution, boundedMatmulFlags(flags, {.m = 256, .n = 384, .k = 256}),
          flags.toggle("tune", "run only the fp8 matmul to bf16, and autotune it")};
}

}  // namespace

int main(int argc, char** argv) {
  return runLesson("12-low-precision", argc, argv, readFlags, walk);
}
