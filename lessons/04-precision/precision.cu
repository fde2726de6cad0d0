// Lesson 04: one convolution in four precisions, and where a tolerance comes from.
//
// Builds on lesson 03. New here: 16-bit storage with fp32 accumulation, TF32, and the error bound
// that the other lessons take from withinBound(), derived term by term.

#include "../../common/cases/shape_flags.h"
#include "../../common/cudnn/convolution.h"
#include "../../common/reference/convolution.h"
#include "../../common/run/dump_attributes.h"
#include "../../common/run/steps.h"
#include "../../common/support/table.h"
#include "direct_convolution.h"

using namespace course;

namespace {

// TF32 is no storage type. It is what a tensor-core engine makes of fp32 inputs.
struct Precision {
  std::string name;
  cudnnDataType_t storage;
  bool tf32;
  int capability;  // of the oldest card that has it
};

struct Options {
  ConvolutionShape shape;
  Flags::LayoutMaker layout;
};

// ---- The bound ----

// What can move one output, a sum of K products x·w whose magnitudes add up to S.
struct ErrorTerms {
  double wander, drift, inputs;
  double total() const { return wander + drift + inputs; }
};

ErrorTerms errorTerms(double k, double s, double reference, bool tf32) {
  // Each of the K additions is off by up to ε times the partial sum, which is at most S. The worst
  // case, K·ε·S, needs every error to point the same way. They wander instead, and grow as √K.
  const double wander = 2 * std::sqrt(k) * kEpsilon * s;

  // Tensor cores truncate, and those errors do point one way: toward zero. On its way to `ref` the
  // partial sum averages ref/2, and it loses up to ε of that at each of the K steps.
  const double drift = k * kEpsilon * std::abs(reference) / 2;

  // TF32 keeps 10 bits of each factor, so a product is off by up to 2·2^-10 of itself. A product of
  // two 16-bit numbers is exact in fp32, and the reference starts from the same stored numbers.
  const double inputs = tf32 ? 0x1p-9 * s : 0;

  // One term is left: rounding the sum to the output's type. Lesson::check adds it, with storedAs.
  return {wander, drift, inputs};
}

Expected derivedBound(const DotProducts& sums, bool tf32) {
  Expected expected{
      .sample = sums.sample,
      .derivation = {tf32 ? "a = wander + drift + TF32 inputs" : "a = wander + drift"}};
  for (size_t i = 0; i < sums.values.size(); ++i) {
    const ErrorTerms terms = errorTerms(sums.length, sums.magnitudes[i], sums.values[i], tf32);
    expected.elements.push_back({sums.values[i], terms.total()});
  }
  return expected;
}

// The terms of the largest output, as numbers.
Table::Row termsRow(const Precision& precision, const DotProducts& sums) {
  const auto size = [](double value) { return std::abs(value); };
  const size_t i = std::ranges::max_element(sums.values, {}, size) - sums.values.begin();
  const ErrorTerms terms =
      errorTerms(sums.length, sums.magnitudes[i], sums.values[i], precision.tf32);
  const double output = numberType(precision.storage).roundoff * std::abs(sums.values[i]);
  return {precision.name,
          cell(sums.values[i], "%.2f"),
          cell(sums.magnitudes[i]),
          cell(terms.wander, "%.1e"),
          cell(terms.drift, "%.1e"),
          cell(terms.inputs, "%.1e"),
          cell(output, "%.1e")};
}

// ---- The walk, once for each precision ----

// The graph is the same for fp32 and TF32: only the choice of engine tells them apart. On fp32, an
// engine with the note TENSOR_CORE rounds to TF32, and the library takes one only if it is asked
// to.
ConfigFilter enginesFor(const Precision& precision) {
  return [precision](const EngineConfig& config) {
    // This lesson's bound is for engines that add the products themselves, in fp32.
    if (!sumsProducts(config) || config.has(CUDNN_NUMERICAL_NOTE_REDUCED_PRECISION_REDUCTION)) {
      return false;
    }
    return !precision.tf32 || config.has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE);
  };
}

void showTf32AgainstFp32Bound(Lesson& lesson, const DeviceTensor& y, const DotProducts& sums) {
  if (!lesson.gpu().present()) return;  // the replay computes in float64, whatever the engine
  const Comparison strict = lesson.measureError("TF32", y, derivedBound(sums, false)).comparison;
  std::printf("TF32 against the fp32 bound: %ld of %ld outputs outside, the worst by %.0f times\n",
              strict.outside, sums.sample.size(), strict.worstRatio);
}

// A yardstick for cuDNN's times: a plain CUDA kernel, on the same inputs in fp32.
void timeDirectConvolution(Lesson& lesson, const ConvolutionShape& shape,
                           const Expected& expected) {
  if (!lesson.gpu().present() || shape.groups() > 1) return;
  const cudnnDataType_t type = CUDNN_DATA_FLOAT;
  const DeviceTensor x =
      lesson.input("x direct", type, packed(shape.x), uniform(shape.x, kInputSeed));
  const DeviceTensor w =
      lesson.input("w direct", type, packed(shape.w), uniform(shape.w, kWeightSeed));
  const DeviceTensor y = lesson.output("y", type, packed(shape.y()));
  const auto launch = [&] { launchDirectConvolution(lesson.gpu().stream(), shape, x, w, y); };
  launch();
  lesson.check("direct kernel", y, expected);
  std::printf("direct kernel: %s µs\n", cell(lesson.time("direct kernel", launch)).c_str());
}

void walk(Lesson& lesson, const Options& options) {
  const auto& [shape, layout] = options;
  const Target& target = lesson.target();
  const Array xValues = uniform(shape.x, kInputSeed);
  const Array wValues = uniform(shape.w, kWeightSeed);
  const DotProducts unrounded = convolutionReference(shape, xValues, wValues);

  Table terms("Terms of the bound at the largest output",
              {"precision", "ref", "S", "wander", "drift", "TF32 inputs", "output rounding"});
  Table results("Predicted and measured", {"precision", "engine", "largest bound", "worst error",
                                           "error/tolerance", "with input rounding", "µs"});
  for (const Precision& precision : {Precision{"fp32", CUDNN_DATA_FLOAT, false, kTuring},
                                     Precision{"TF32", CUDNN_DATA_FLOAT, true, kAmpere},
                                     Precision{"fp16", CUDNN_DATA_HALF, false, kTuring},
                                     Precision{"bf16", CUDNN_DATA_BFLOAT16, false, kAmpere}}) {
    if (lesson.gpu().capability() < precision.capability) {
      std::printf("%s: skipped, since it needs Ampere or newer\n", precision.name.c_str());
      continue;
    }
    // 1. The tensors take the storage type, and writing the inputs rounds them to it.
    const cudnnDataType_t type = precision.storage;
    const DeviceTensor x = lesson.input("x " + precision.name, type, layout(shape.x), xValues);
    const DeviceTensor w = lesson.input("w " + precision.name, type, layout(shape.w), wValues);
    const DeviceTensor y = lesson.output("y", type, layout(shape.y()));
    Step step(precision.name);
    const Descriptor xTensor = step.reads('x', x);
    const Descriptor wTensor = step.reads('w', w);
    const Descriptor yTensor = step.writes('y', y);

    // 2. The accumulator stays fp32 for all four.
    const Descriptor math = convolutionMath(shape, CUDNN_DATA_FLOAT);
    step.add(convolutionForward(math, xTensor, wTensor, yTensor));

    // 3. The heuristics rank by speed alone, so their list needs a filter.
    const ConfigFilter wanted = enginesFor(precision);

    // 4. The best-ranked configuration that passes it gives the plan.
    const Plan plan = firstPlan(target, step.graph(target), {.allowTf32 = precision.tf32}, wanted);
    step.bind(target, plan);

    // 5. From here on, run() fills a step's outputs with NaN, launches it, and waits for the end.
    run(lesson, step);

    // 6. The kernel never saw the unrounded inputs, so it cannot be blamed for their loss.
    const DotProducts sums = convolutionReference(shape, x.read(), w.read());
    const Checked checked = lesson.check(precision.name, y, derivedBound(sums, precision.tf32));

    // 7. Dump.
    lesson.dump("convolution", attributesOf(shape), {{"x", x.read()}, {"w", w.read()}},
                {{"y", checked}});
    if (precision.tf32) showTf32AgainstFp32Bound(lesson, y, sums);

    // To a model, though, rounding the inputs is part of the price of a narrow type.
    const Comparison total = lesson.measureError("", y, derivedBound(unrounded, false)).comparison;
    const Comparison& found = checked.comparison;
    terms.add(termsRow(precision, sums));
    results.add({precision.name, std::to_string(step.engine()),
                 cell(found.largestTolerance, "%.1e"), cell(found.worstError, "%.1e"),
                 cell(found.worstRatio, "%.3f"), cell(total.worstError, "%.1e"),
                 cell(timeOf(lesson, precision.name, step))});
  }
  terms.print();
  if (lesson.gpu().present()) results.print();
  timeDirectConvolution(lesson, shape, derivedBound(unrounded, false));
}

Options readFlags(Flags& flags) {
  const ConvolutionShape fallback = {.x = {4, 64, 56, 56}, .w = {64, 64, 3, 3}, .prePad = {1, 1}};
  return {withinMemory(convolutionFlags(flags, fallback), 128), flags.layout(nhwc)};
}

}  // namespace

int main(int argc, char** argv) { return runLesson("04-precision", argc, argv, readFlags, walk); }
