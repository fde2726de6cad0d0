// Lesson 30: attention in fp8, and what it costs in accuracy.
//
// Builds on lessons 12 and 17. New here: six scales and two amaxes in attention's graph, and what
// happens when a scale is out of date.

#include <bit>

#include "../../common/cases/attention_limits.h"
#include "../../common/cases/random_attention.h"
#include "../../common/cases/relative_error.h"
#include "../../common/cudnn/attention.h"
#include "../../common/cudnn/layers.h"
#include "../../common/reference/activations.h"
#include "../../common/reference/low_precision.h"
#include "../../common/run/steps.h"
#include "../../common/support/table.h"
#include "fp8_attention.h"

using namespace course;

namespace {

// ---- The two matmuls, with their scales; these move to common/cudnn/attention_fp8.h ----

// S = scale·Q·Kᵀ, from Q and K as they are stored. The descales bring it back to real values, which
// the softmax needs. Each is an fp32 tensor (1, 1, 1, 1) in device memory.
Descriptor descaledScores(AttentionGraph& graph, const Descriptor& q, const Descriptor& kT,
                          const Descriptor& descaleQ, const Descriptor& descaleK) {
  const Descriptor stored = scaledScores(graph, q, kT, {});
  const Descriptor halfway = graph.apply(CUDNN_POINTWISE_MUL, {stored, descaleQ});
  return graph.apply(CUDNN_POINTWISE_MUL, {halfway, descaleK});
}

// The second matmul needs P in fp8 too. Unscaled, any probability below 2^-10 would become 0.
Descriptor probabilitiesInFp8(AttentionGraph& graph, const Descriptor& p, const Descriptor& scaleP,
                              const Descriptor& amaxP) {
  graph.operations.push_back(reduction(CUDNN_REDUCE_TENSOR_AMAX, p, amaxP));
  return graph.append(pointwiseMath(CUDNN_POINTWISE_MUL), {p, scaleP}, CUDNN_DATA_FP8_E4M3);
}

// P·V in real values, as an fp32 edge (B, H, Sq, D).
Descriptor descaledValues(AttentionGraph& graph, const Descriptor& p, const Descriptor& v,
                          const Descriptor& descaleP, const Descriptor& descaleV) {
  const auto likeO = [&] { return graph.edge(CUDNN_DATA_FLOAT, graph.shape.q()); };
  const Descriptor stored = likeO(), halfway = likeO();
  Descriptor real = likeO();
  weightedValues(graph, p, v, stored, {});
  graph.operations.push_back(pointwise(CUDNN_POINTWISE_MUL, stored, descaleP, halfway));
  graph.operations.push_back(pointwise(CUDNN_POINTWISE_MUL, halfway, descaleV, real));
  return real;
}

// The graph forks: the amax is that of the real values, before they are scaled and rounded.
void outputInFp8(AttentionGraph& graph, const Descriptor& real, const Descriptor& scaleO,
                 const Descriptor& o, const Descriptor& amaxO) {
  graph.operations.push_back(pointwise(CUDNN_POINTWISE_MUL, real, scaleO, o));
  graph.operations.push_back(reduction(CUDNN_REDUCE_TENSOR_AMAX, real, amaxO));
}

// ---- The tensors, with their scales ----

constexpr double kLargestFp8 = 448;

struct Layer {
  AttentionShape shape;
  DeviceTensor q, k, v, o;
  DeviceTensor descaleQ, descaleK, descaleV, scaleP, descaleP, scaleO, amaxP, amaxO;
};

// The largest power of two that keeps `amax` within e4m3's 448; 1 for an amax of 0.
double scaleFor(double amax) {
  return amax > 0 ? std::exp2(std::floor(std::log2(kLargestFp8 / amax))) : 1;
}

Array oneNumber(double value) { return Array({1, 1, 1, 1}, value); }

// Random inputs whose scaled scores have this standard deviation.
AttentionInputs inputsWithDeviation(const AttentionShape& shape, double deviation) {
  // A scaled score's deviation is the product of the two radii, over 3.
  return {uniform(shape.q(), kInputSeed, 12 * deviation), uniform(shape.kv(), kWeightSeed, 0.25),
          uniform(shape.kv(), 1)};
}

void storeScaled(Array values, const DeviceTensor& stored, const DeviceTensor& descale) {
  const double scale = scaleFor(amaxOf(values));
  for (double& value : values.values) value *= scale;
  stored.write(values);
  descale.write(oneNumber(1 / scale));
}

// Scales each of Q, K and V into e4m3, and writes its descale.
void load(const Layer& layer, const AttentionInputs& real) {
  storeScaled(real.q, layer.q, layer.descaleQ);
  storeScaled(real.k, layer.k, layer.descaleK);
  storeScaled(real.v, layer.v, layer.descaleV);
}

Fp8AttentionInputs storedIn(const Layer& layer) {
  return {.stored = {layer.q.read(), layer.k.read(), layer.v.read()},
          .descaleQ = layer.descaleQ.read()[0],
          .descaleK = layer.descaleK.read()[0],
          .descaleV = layer.descaleV.read()[0],
          .scaleP = layer.scaleP.read()[0]};
}

void clearAmaxes(const Layer& layer) {
  layer.amaxP.write(oneNumber(0));
  layer.amaxO.write(oneNumber(0));
}

DeviceTensor deviceNumber(Lesson& lesson, const std::string& name, double value) {
  DeviceTensor number = lesson.output(name, CUDNN_DATA_FLOAT, packed({1, 1, 1, 1}));
  number.write(oneNumber(value));
  return number;
}

// With inputs of deviation 2, and a scale of O that suits them.
Layer layerOf(Lesson& lesson, const AttentionShape& shape) {
  Layer layer = {
      .shape = shape,
      .q = lesson.output("q", CUDNN_DATA_FP8_E4M3, packed(shape.q())),
      .k = lesson.output("k", CUDNN_DATA_FP8_E4M3, packed(shape.kv())),
      .v = lesson.output("v", CUDNN_DATA_FP8_E4M3, packed(shape.kv())),
      .o = lesson.output("o", CUDNN_DATA_FP8_E4M3, packed(shape.q())),
      .descaleQ = deviceNumber(lesson, "descale of q", 1),
      .descaleK = deviceNumber(lesson, "descale of k", 1),
      .descaleV = deviceNumber(lesson, "descale of v", 1),
      .scaleP = deviceNumber(lesson, "scale of p", scaleFor(1)),  // no probability is larger
      .descaleP = deviceNumber(lesson, "descale of p", 1 / scaleFor(1)),
      .scaleO = deviceNumber(lesson, "scale of o", scaleFor(1)),
      .amaxP = deviceNumber(lesson, "amax of p", 0),
      .amaxO = deviceNumber(lesson, "amax of o", 0)};
  load(layer, inputsWithDeviation(shape, 2));
  for (const DeviceTensor& input : {layer.q, layer.k, layer.v}) lesson.printOnce(inputLine(input));
  return layer;
}

// ---- The check and the dump ----

struct Outcome {
  Checked o;
  std::optional<Checked> amaxO = {};  // it needs every output's reference
};

Expected scaledAndSaturated(const Expected& real, double scale) {
  return propagate(times(real, scale), "", [](Bounded x, const Index&) -> Bounded {
    return {std::clamp(x.value, -kLargestFp8, kLargestFp8), x.error};
  });
}

// `delayed` says that the scale of O came from a kernel's amax.
Outcome checkLayer(Lesson& lesson, const Layer& layer, const std::string& label,
                   bool delayed = false) {
  const Expected real = fp8AttentionReference(layer.shape, storedIn(layer));
  Expected scaled = scaledAndSaturated(real, layer.scaleO.read()[0]);
  scaled.fromResults = delayed;
  Outcome outcome = {lesson.check(label, layer.o, scaled)};
  if (real.sample.whole()) {
    outcome.amaxO = lesson.check(label + ", amax of O", layer.amaxO, amaxOf(real));
  } else {
    lesson.printOnce("skipped: the amax of O, since its check needs every output's reference");
  }
  if (!lesson.hasResults()) return outcome;

  // With three bits, the bound of one output is wide. Taken together, the errors mostly cancel.
  const double budget = 2 * numberType(CUDNN_DATA_FP8_E4M3).roundoff;
  lesson.require(relativeError(outcome.o.result, scaled) <= budget,
                 label + " is within 2·u as a whole");
  // A kernel may take this amax before it divides by the row's sum, and with four bits of headroom.
  const double largestP = layer.amaxP.read()[0];
  lesson.require(0.5 / double(layer.shape.keys) <= largestP && largestP <= 16,
                 label + " has an amax of P that a softmax can have");
  return outcome;
}

void dumpLayer(Lesson& lesson, const Layer& layer, const Outcome& outcome) {
  std::vector<DumpedOutput> outputs = {{"o", outcome.o}};
  if (outcome.amaxO) outputs.push_back({"amax", *outcome.amaxO});
  lesson.dump("fp8_attention",
              {{"scale", layer.shape.scale()}, {"scale_o", layer.scaleO.read()[0]}},
              dumpedInputs(storedIn(layer).real()), outputs);
}

// ---- The walk ----

Step attend(Lesson& lesson, const Layer& layer) {
  const Target& target = lesson.target();

  // 1. Tensors. Q, K, V and O are e4m3, and the scales and amaxes fp32.
  Step step("fp8");
  const Descriptor q = step.reads('q', layer.q), descaleQ = step.reads('Q', layer.descaleQ);
  const Descriptor kT = step.reads('k', layer.k.transposed());
  const Descriptor descaleK = step.reads('K', layer.descaleK);
  const Descriptor v = step.reads('v', layer.v), descaleV = step.reads('V', layer.descaleV);
  const Descriptor o = step.writes('o', layer.o), scaleO = step.reads('O', layer.scaleO);
  const Descriptor scaleP = step.reads('P', layer.scaleP);
  const Descriptor descaleP = step.reads('D', layer.descaleP);
  const Descriptor amaxP = step.reads('a', layer.amaxP);  // read as well as written
  const Descriptor amaxO = step.reads('A', layer.amaxO);

  // 2. Operations. The softmax between the two matmuls stays in fp32.
  AttentionGraph graph{layer.shape};
  const Descriptor s = descaledScores(graph, q, kT, descaleQ, descaleK);
  const Descriptor stats = graph.edge(CUDNN_DATA_FLOAT, layer.shape.stats());
  const Descriptor p = softmaxWithStats(graph, s, stats, CUDNN_DATA_FLOAT);
  const Descriptor narrowP = probabilitiesInFp8(graph, p, scaleP, amaxP);
  outputInFp8(graph, descaledValues(graph, narrowP, v, descaleP, descaleV), scaleO, o, amaxO);
  graph.addTo(step);

  // 3. Heuristics. The scales are data, so the plan serves whatever they become.
  const Plan plan = firstPlan(target, step.graph(target));

  // 4. The workspace and the variant pack.
  step.bind(target, plan);

  // 5. Execute. Blocks merge into an amax by an atomic maximum, so it starts at 0.
  clearAmaxes(layer);
  run(lesson, step);

  // 6. Check O and both amaxes, against a reference that starts from the stored bytes.
  const Outcome outcome = checkLayer(lesson, layer, step.name());

  // 7. Dump for PyTorch.
  dumpLayer(lesson, layer, outcome);
  return step;
}

// ---- Variations: the same plan, on other data ----

// With Q = 0 and V = ±1 nothing rounds until O is stored, so one dropped key shows.
void checkOnSigns(Lesson& lesson, const Layer& layer, const Step& step) {
  const AttentionShape& shape = layer.shape;
  if (!std::has_single_bit(uint64_t(shape.keys)) || shape.keys > 1 << 13) {
    std::puts("skipped: the exact check, which needs a power of two of keys, up to 8192");
    return;
  }
  const AttentionInputs inputs = {Array(shape.q()), signs(shape.kv(), kWeightSeed),
                                  signs(shape.kv(), 1)};
  load(layer, inputs);
  run(lesson, step);
  Expected exact =
      times(attentionReference(shape, inputs, layer.q.type()).o, layer.scaleO.read()[0]);
  exact.exact = true;
  exact.derivation = {"none: every weight is 1, and sums of ±1 are exact in any order"};
  dumpLayer(lesson, layer, {lesson.check("fp8 on ±1", layer.o, exact)});
}

// Steps 5 to 7 again. Returns O in real values.
Array attendAgain(Lesson& lesson, const Layer& layer, const Step& step, const std::string& label,
                  bool delayed = false) {
  clearAmaxes(layer);
  run(lesson, step);
  dumpLayer(lesson, layer, checkLayer(lesson, layer, label, delayed));
  Array real = layer.o.read();
  const double scale = layer.scaleO.read()[0];
  for (double& value : real.values) value /= scale;
  return real;
}

// Both are measured against float64 attention of the inputs before any rounding.
void compareWithBf16(Lesson& lesson, const Layer& layer, const Step& fp8) {
  const AttentionTensors wide = randomLayer(lesson, layer.shape, CUDNN_DATA_BFLOAT16);
  const Step bf16 = planned(
      lesson.target(), attention("bf16", wide.shape, {wide.q, wide.k, wide.v, wide.o, wide.stats}));
  Table table("Relative error, %", {"deviation of the scores", "bf16", "fp8"});
  for (const double deviation : {0.5, 2.0, 8.0}) {
    const AttentionInputs inputs = inputsWithDeviation(layer.shape, deviation);
    const Expected truth = attentionReference(layer.shape, inputs, CUDNN_DATA_BFLOAT16).o;
    const std::string label = formatted("deviation %g", deviation);
    load(layer, inputs);
    layer.scaleO.write(oneNumber(scaleFor(amaxOf(inputs.v))));  // no average of V is larger
    const Array narrow = attendAgain(lesson, layer, fp8, "fp8, " + label);

    wide.q.write(inputs.q);
    wide.k.write(inputs.k);
    wide.v.write(inputs.v);
    run(lesson, bf16);
    AttentionJudge(wide).check(lesson, "bf16, " + label);
    table.add({formatted("%g", deviation), percentOff(lesson, wide.o.read(), truth),
               percentOff(lesson, narrow, truth)});
  }
  table.print();
}

// O's scale must be chosen before O exists, so each step takes it from the last step's amax. When V
// suddenly grows, that scale is stale: O saturates at 448, and only the amax tells.
void goStale(Lesson& lesson, const Layer& layer, const Step& fp8) {
  Table table("A stale scale", {"step", "V within", "scale of O", "amax of O", "error, %"});
  int step = 0;
  for (const double size : {1.0, 16.0, 16.0}) {
    AttentionInputs inputs = inputsWithDeviation(layer.shape, 2);
    inputs.v = uniform(layer.shape.kv(), 1, size);
    load(layer, inputs);
    const Array o = attendAgain(lesson, layer, fp8, formatted("step %d", ++step), true);
    const Expected truth = attentionReference(layer.shape, inputs, CUDNN_DATA_BFLOAT16).o;
    const double scale = layer.scaleO.read()[0], amax = layer.amaxO.read()[0];
    table.add({std::to_string(step), formatted("±%g", size), formatted("%g", scale),
               lesson.hasResults() ? formatted("%.3g", amax) : "-", percentOff(lesson, o, truth)});
    layer.scaleO.write(oneNumber(scaleFor(amax)));
  }
  table.print();
}

struct Options {
  AttentionShape shape;
  bool timedOnly;
};

void walk(Lesson& lesson, const Options& options) {
  lesson.needs(kHopper, "fp8 attention needs Hopper");
  const Layer layer = layerOf(lesson, options.shape);
  const Step step = attend(lesson, layer);
  std::printf("fp8: %s µs\n", cell(timeOf(lesson, step.name(), step)).c_str());
  if (options.timedOnly) return;

  checkOnSigns(lesson, layer, step);
  compareWithBf16(lesson, layer, step);
  goStale(lesson, layer, step);
}

Options readFlags(Flags& flags) {
  const AttentionShape shape = attentionFlags(flags, {2, 2, 128, 256, 64});
  if (shape.keys > 1 << 14) {
    throw Invalid("--keys: past 16384, a typical probability times 256 is subnormal in e4m3");
  }
  requireWithinLimits("--q and --keys", shape,
                      {.operand = 32, .headScore = 24, .replayedScore = 64});
  return {shape, flags.toggle("timed-only", "run the first problem alone, for the benchmark")};
}

}  // namespace

int main(int argc, char** argv) {
  return runLesson("30-fp8-attention", argc, argv, readFlags, walk);
}
