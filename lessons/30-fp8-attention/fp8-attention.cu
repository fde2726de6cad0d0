// Lesson 30: attention in fp8, and what it costs in accuracy.
//
// Builds on lessons 12 and 17. New here: six scales and two amaxes in attention's graph, and what
// happens when a scale is out of date.

#include "../../common/cudnn/attention.h"
#include "../../common/cudnn/graph.h"
#include "../../common/problems/fp8_attention_layer.h"
#include "../../common/run/wiring.h"
#include "../../common/support/table.h"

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

// ---- The walk ----

struct Attended {
  AttentionGraph graph;  // owns the constants, which the plan reads at each execution
  BoundPlan bound;
};

Attended attend(Lesson& lesson, const Target& target, const Fp8AttentionLayer& layer) {
  // 1. Tensors. Q, K, V and O are e4m3, and the scales and amaxes fp32.
  AttentionGraph graph{layer.shape};
  Wiring wiring;
  const Descriptor q = wiring.reads('q', layer.q), descaleQ = wiring.reads('Q', layer.descaleQ);
  const Descriptor kT = wiring.readsTransposed('k', layer.k);
  const Descriptor descaleK = wiring.reads('K', layer.descaleK);
  const Descriptor v = wiring.reads('v', layer.v), descaleV = wiring.reads('V', layer.descaleV);
  const Descriptor o = wiring.writes('o', layer.o), scaleO = wiring.reads('O', layer.scaleO);
  const Descriptor scaleP = wiring.reads('P', layer.scaleP);
  const Descriptor descaleP = wiring.reads('D', layer.descaleP);
  const Descriptor amaxP = wiring.reads('a', layer.amaxP);  // read as well as written
  const Descriptor amaxO = wiring.reads('A', layer.amaxO);

  // 2. Operations. The softmax between the two matmuls stays in fp32.
  const Descriptor s = descaledScores(graph, q, kT, descaleQ, descaleK);
  const Descriptor stats = graph.edge(CUDNN_DATA_FLOAT, layer.shape.stats());
  const Descriptor p = softmaxWithStats(graph, s, stats, CUDNN_DATA_FLOAT);
  const Descriptor narrowP = probabilitiesInFp8(graph, p, scaleP, amaxP);
  outputInFp8(graph, descaledValues(graph, narrowP, v, descaleP, descaleV), scaleO, o, amaxO);

  // 3. Heuristics.
  // 4. The plan. The scales are data, so it serves whatever they become.
  const Plan plan = firstPlan(target, operationGraph(target, graph.operations));

  // 5. Execute. Blocks merge into an amax by an atomic maximum, so it starts at 0.
  const BoundPlan bound(lesson, target, plan, wiring.inputs, wiring.outputs, graph.constants);
  layer.clearAmaxes();
  bound.run();

  // 6. Check O and both amaxes, against a reference that starts from the stored bytes.
  const Fp8Outcome outcome = layer.check(lesson, "fp8");

  // 7. Dump for PyTorch.
  layer.dump(lesson, outcome);
  return {std::move(graph), bound};
}

// ---- Variations: the same plan, on other data ----

// Both are measured against float64 attention of the inputs before any rounding.
void compareWithBf16(Lesson& lesson, const Target& target, const Fp8AttentionLayer& layer,
                     const BoundPlan& bound) {
  const Bf16Attention wide(lesson, target, layer.shape);
  Table table("Relative error, %", {"deviation of the scores", "bf16", "fp8"});
  for (const double deviation : {0.5, 2.0, 8.0}) {
    const AttentionInputs inputs = inputsWithDeviation(layer.shape, deviation);
    const Expected truth = attentionReference(layer.shape, inputs, CUDNN_DATA_BFLOAT16).o;
    const std::string label = formatted("deviation %g", deviation);
    layer.load(inputs);
    layer.scaleO.write(oneNumber(scaleFor(amaxOf(inputs.v))));  // no average of V is larger
    const Array narrow = layer.step(lesson, "fp8, " + label, bound);
    table.add({formatted("%g", deviation),
               percentOff(lesson, wide.step(lesson, "bf16, " + label, inputs), truth),
               percentOff(lesson, narrow, truth)});
  }
  table.print();
}

// O's scale must be chosen before O exists, so each step takes it from the last step's amax. When V
// suddenly grows, that scale is stale: O saturates at 448, and only the amax tells.
void goStale(Lesson& lesson, const Fp8AttentionLayer& layer, const BoundPlan& bound) {
  Table table("A stale scale", {"step", "V within", "scale of O", "amax of O", "error, %"});
  int step = 0;
  for (const double size : {1.0, 16.0, 16.0}) {
    AttentionInputs inputs = inputsWithDeviation(layer.shape, 2);
    inputs.v = uniform(layer.shape.kv(), 1, size);
    layer.load(inputs);
    const Array o = layer.step(lesson, formatted("step %d", ++step), bound, true);
    const Expected truth = attentionReference(layer.shape, inputs, CUDNN_DATA_BFLOAT16).o;
    const double scale = layer.scaleO.read()[0], amax = layer.amaxO.read()[0];
    table.add({std::to_string(step), formatted("±%g", size), formatted("%g", scale),
               lesson.hasResults() ? formatted("%.3g", amax) : "-", percentOff(lesson, o, truth)});
    layer.scaleO.write(oneNumber(scaleFor(amax)));
  }
  table.print();
}

void walk(Lesson& lesson, const Fp8AttentionOptions& options) {
  lesson.needs(kHopper, "fp8 attention needs Hopper");
  const Target target(lesson.gpu().stream(), lesson.gpu().profileJson());
  const Fp8AttentionLayer layer(lesson, options.shape);
  const Attended attended = attend(lesson, target, layer);
  std::printf("fp8: %s µs\n", cell(attended.bound.time("fp8")).c_str());
  if (options.timedOnly) return;

  layer.checkOnSigns(lesson, attended.bound);
  compareWithBf16(lesson, target, layer, attended.bound);
  goStale(lesson, layer, attended.bound);
}

}  // namespace

int main(int argc, char** argv) {
  return runLesson("30-fp8-attention", argc, argv, fp8AttentionFlags, walk);
}
