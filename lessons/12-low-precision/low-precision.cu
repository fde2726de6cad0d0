// Lesson 12: eight bits a number: int8 convolution, and fp8 matmul with scales and amax.
//
// Builds on lessons 04, 08 and 11. New here: 8-bit tensors, the int32 and fast fp8 accumulators,
// and scaling as ordinary operations of the graph.

#include "../../common/cases/matmul_problem.h"
#include "../../common/cases/relative_error.h"
#include "../../common/cudnn/convolution.h"
#include "../../common/cudnn/matmul.h"
#include "../../common/cudnn/pointwise.h"
#include "../../common/cudnn/reduction.h"
#include "../../common/reference/activations.h"
#include "../../common/reference/convolution.h"
#include "../../common/reference/low_precision.h"
#include "../../common/run/dump_attributes.h"
#include "../../common/run/steps.h"
#include "../../common/support/table.h"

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
void requantize(Lesson& lesson, const ConvolutionShape& shape, const DeviceTensor& x,
                const DeviceTensor& w, const Expected& sums) {
  const DeviceTensor scales =
      lesson.input("scales", CUDNN_DATA_FLOAT, nhwc(shape.bias()), outputScales(shape));
  const DeviceTensor y = lesson.output("y", CUDNN_DATA_INT8, nhwc(shape.y()));
  Step step("int8 requantized");
  const Descriptor sum = step.edge('s', y.layout(), CUDNN_DATA_INT32);
  const Descriptor math = convolutionMath(shape, CUDNN_DATA_INT32);
  step.add(convolutionForward(math, step.reads('x', x), step.reads('w', w), sum));
  step.add(pointwise(CUDNN_POINTWISE_MUL, sum, step.reads('m', scales), step.writes('y', y)));
  run(lesson, planned(lesson.target(), step));

  const Array factors = scales.read();
  lesson.dump("requantized_convolution", attributesOf(shape),
              {{"x", x.read()}, {"w", w.read()}, {"scales", factors}},
              {{"y", lesson.check(step.name(), y, requantized(sums, factors))}});
}

void int8Convolution(Lesson& lesson, const ConvolutionShape& shape) {
  const Target& target = lesson.target();

  // 1. Tensors. y takes the sums themselves: fp32 holds every integer up to 2^24.
  const DeviceTensor x =
      lesson.input("x", CUDNN_DATA_INT8, nhwc(shape.x), uniform(shape.x, kInputSeed, 127));
  const DeviceTensor w =
      lesson.input("w", CUDNN_DATA_INT8, nhwc(shape.w), uniform(shape.w, kWeightSeed, 127));
  const DeviceTensor y = lesson.output("y", CUDNN_DATA_FLOAT, nhwc(shape.y()));

  // 2. The operation: int8 products are added up in int32.
  Step step("int8 sums");
  const Descriptor math = convolutionMath(shape, CUDNN_DATA_INT32);
  step.add(convolutionForward(math, step.reads('x', x), step.reads('w', w), step.writes('y', y)));

  // 3. Heuristics: the first-ranked engine that builds.
  const Plan plan = firstPlan(target, step.graph(target));

  // 4. The plan gets its workspace and variant pack.
  step.bind(target, plan);

  // 5. Execute.
  run(lesson, step);

  // 6. Check, with no tolerance.
  const Array xValues = x.read(), wValues = w.read();
  const Expected sums = integerSums(convolutionReference(shape, xValues, wValues));
  const Checked checked = lesson.check(step.name(), y, sums);

  // 7. Dump for PyTorch.
  lesson.dump("convolution", attributesOf(shape), {{"x", xValues}, {"w", wValues}},
              {{"y", checked}});

  requantize(lesson, shape, x, w, sums);
}

// ---- fp8: a tensor is its bytes and a scale ----

constexpr double kLargestE4m3 = 448;

// The real values are about `stored` times `descale`.
struct Fp8Tensor {
  DeviceTensor stored, descale;
};

// Scales live in device memory, so that a kernel can update them without the host.
DeviceTensor deviceScalar(Lesson& lesson, const std::string& name, double value) {
  return lesson.input(name, CUDNN_DATA_FLOAT, packed({1, 1, 1}), Array({1, 1, 1}, value));
}

// Stretches the values until the largest is 448, then rounds them to e4m3.
Fp8Tensor quantize(Lesson& lesson, const std::string& name, const Layout& layout, Array values) {
  const double amax = amaxOf(values);
  for (double& value : values.values) value *= kLargestE4m3 / amax;
  return {lesson.input(name, CUDNN_DATA_FP8_E4M3, layout, values),
          deviceScalar(lesson, "descale of " + name, amax / kLargestE4m3)};
}

struct Product {
  Fp8Tensor a, b;  // (1, M, K) and (1, K, N)

  Layout layout() const { return packed({1, a.stored.dims()[1], b.stored.dims()[2]}); }
};

// real = (a·b)·descaleA·descaleB. In cuDNN 9.19 a matmul has no attribute for scales: they are two
// more operations, which the engine folds into its epilogue.
void addScaledMatmul(Step& step, const Product& product, cudnnDataType_t accumulator,
                     const Descriptor& real) {
  const auto& [a, b] = product;
  const Descriptor sum = step.edge('s', product.layout());
  const Descriptor halfway = step.edge('t', product.layout());
  step.add(matmul(step.reads('a', a.stored), step.reads('b', b.stored), sum, accumulator));
  step.add(pointwise(CUDNN_POINTWISE_MUL, sum, step.reads('A', a.descale), halfway));
  step.add(pointwise(CUDNN_POINTWISE_MUL, halfway, step.reads('B', b.descale), real));
}

// From the operands as stored.
Expected referenceOf(const Product& product) {
  const auto& [a, b] = product;
  const Expected sums = fp8Matmul(a.stored.read(), b.stored.read());
  return times(times(sums, a.descale.read()[0]), b.descale.read()[0]);
}

void dumpProduct(Lesson& lesson, const Product& product, double scaleY,
                 const std::vector<DumpedOutput>& outputs) {
  const auto& [a, b] = product;
  lesson.dump(
      "scaled_matmul",
      {{"descale_a", a.descale.read()[0]}, {"descale_b", b.descale.read()[0]}, {"scale_y", scaleY}},
      {{"a", a.stored.read()}, {"b", b.stored.read()}}, outputs);
}

// The reference starts from the stored operands, so this is what the accumulator and the output's
// type lose.
std::string relativeErrorCell(const Checked& checked) {
  if (!checked.judged()) return "-";
  return formatted("%.2e", relativeError(checked.result, checked.expected));
}

// ---- To bf16, as the input of an operation that needs more than 8 bits ----

Step productStep(const std::string& name, const Product& product, const DeviceTensor& y,
                 cudnnDataType_t accumulator = CUDNN_DATA_FLOAT) {
  Step step(name);
  addScaledMatmul(step, product, accumulator, step.writes('y', y));
  return step;
}

// Runs, checks, dumps and times one form of the product.
Table::Row runForm(Lesson& lesson, const Step& form, const Product& product, const DeviceTensor& y,
                   const Expected& real) {
  run(lesson, form);
  const Checked checked = lesson.check(form.name(), y, real);
  dumpProduct(lesson, product, 1, {{"y", checked}});
  return {form.name(), engineText(form), relativeErrorCell(checked),
          cell(timeOf(lesson, form.name(), form))};
}

// The same for a form that is not planned yet. Whether an engine takes it is part of the question.
Table::Row tryForm(Lesson& lesson, const Step& form, const Product& product, const DeviceTensor& y,
                   const Expected& real) {
  try {
    return runForm(lesson, planned(lesson.target(), form), product, y, real);
  } catch (const NoEngine& refusal) {
    reportRefusedForm(form.name(), refusal.what());
    return {form.name(), "refused", "-", "-"};
  }
}

Fp8Tensor signsLike(Lesson& lesson, const DeviceTensor& model, uint32_t seed) {
  const Array values = signs(model.dims(), seed);
  return {lesson.input(model.name() + " of ±1", model.type(), model.layout(), values),
          deviceScalar(lesson, "one", 1)};
}

// The bound is loose for a 14-bit accumulator, so a dropped product is for this check to find.
void checkOnSigns(Lesson& lesson, const Plan& plan, const Product& model, const DeviceTensor& y) {
  const Product product = {signsLike(lesson, model.a.stored, 1),
                           signsLike(lesson, model.b.stored, 2)};
  Step step = productStep("fp8 on ±1", product, y);
  step.bind(lesson.target(), plan);
  run(lesson, step);
  const Expected exact = fp8MatmulOfSigns(product.a.stored.read(), product.b.stored.read());
  dumpProduct(lesson, product, 1, {{"y", lesson.check(step.name(), y, exact)}});
}

void wideOutput(Lesson& lesson, const Product& product, const Expected& real, bool tune) {
  const DeviceTensor y = lesson.output("y", CUDNN_DATA_BFLOAT16, product.layout());
  Table table("fp8 to bf16", {"form", "engine", "relative error", "µs"});
  const Step plain = planned(lesson.target(), productStep("fp8", product, y), {.tune = tune});
  table.add(runForm(lesson, plain, product, y, real));

  // Allows the kernel to leave its sums in the tensor core's narrow accumulator to the end.
  const Step fast =
      productStep("fp8, fast accumulation", product, y, CUDNN_DATA_FAST_FLOAT_FOR_FP8);
  table.add(tryForm(lesson, fast, product, y, real));

  // fp8 tensor cores read both operands along K, so the kernel must transpose this one.
  const DeviceTensor& b = product.b.stored;
  Product byRows = product;
  byRows.b.stored = lesson.input("b", b.type(), packed(b.dims()), b.read());
  table.add(tryForm(lesson, productStep("fp8, b row-major", byRows, y), byRows, y, real));

  table.print();
  checkOnSigns(lesson, plain.plan(), product, y);
}

// ---- To e4m3, as the input of the next fp8 matmul ----

// The right scale for y depends on max |y|, which is known only when y has been written. So each
// training step reports its amax, and the next one uses it.
void delayedScaling(Lesson& lesson, const Product& product, const Expected& expected) {
  const DeviceTensor y = lesson.output("y", CUDNN_DATA_FP8_E4M3, product.layout());
  const DeviceTensor scale = deviceScalar(lesson, "scale of y", 1);
  const DeviceTensor amax = lesson.output("amax", CUDNN_DATA_FLOAT, scale.layout());

  // The graph forks: the amax is that of the real values, before they are scaled and rounded.
  Step step("delayed scaling");
  const Descriptor real = step.edge('r', product.layout());
  addScaledMatmul(step, product, CUDNN_DATA_FLOAT, real);
  step.add(pointwise(CUDNN_POINTWISE_MUL, real, step.reads('Y', scale), step.writes('y', y)));
  step.add(reduction(CUDNN_REDUCE_TENSOR_AMAX, real, step.writes('m', amax)));
  step = planned(lesson.target(), step);

  Table table("Delayed scaling", {"step", "scale of y", "amax", "relative error"});
  for (const int turn : {1, 2}) {
    // Not run(), which would start amax from NaN: blocks merge into it by an atomic max.
    amax.write(Array(amax.dims(), 0));
    y.fillWithNan();
    step.launch();
    lesson.checkGuards();
    const double used = scale.read()[0], found = amax.read()[0];

    Expected scaled = times(expected, used);
    scaled.fromResults = turn > 1;
    const Checked output = lesson.check(formatted("e4m3, step %d", turn), y, scaled);
    const Checked largest = lesson.check(formatted("amax, step %d", turn), amax, amaxOf(expected));
    dumpProduct(lesson, product, used, {{"y", output}, {"amax", largest}});
    table.add({std::to_string(turn), formatted("%g", used),
               largest.judged() ? formatted("%.4g", found) : "-", relativeErrorCell(output)});

    // The next step's scale. Nothing follows from an amax of zero.
    if (found > 0) scale.write(Array(scale.dims(), powerOfTwoBelow(kLargestE4m3 / found)));
  }
  table.print();
}

void fp8Matmuls(Lesson& lesson, const Options& options) {
  const auto [m, n, k] = options.matmul;
  // Small values, as gradients are: unscaled, most of y would be subnormal in e4m3.
  const Fp8Tensor a =
      quantize(lesson, "a", packed({1, m, k}), uniform({1, m, k}, kInputSeed, 0.02));
  const Fp8Tensor b = quantize(lesson, "b", transposed(packed({1, n, k}), 1, 2),
                               uniform({1, k, n}, kWeightSeed, 0.05));
  const Product product = {a, b};
  const Expected real = referenceOf(product);

  wideOutput(lesson, product, real, options.tune);
  if (options.tune) return;
  if (real.sample.whole()) return delayedScaling(lesson, product, real);
  std::puts("skipped: delayed scaling, since checking an amax needs every output's reference");
}

void walk(Lesson& lesson, const Options& options) {
  if (options.tune) lesson.needs(kAda, "fp8 needs Ada");
  if (!options.tune) int8Convolution(lesson, options.convolution);
  if (lesson.gpu().capability() >= kAda) return fp8Matmuls(lesson, options);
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
