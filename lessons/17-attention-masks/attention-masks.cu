// Lesson 17: masked attention, as a graph that cuDNN recognises.
//
// Builds on lesson 16. New here: attention spelled out in matmuls, reductions and pointwise
// operations, which one engine matches as a whole; masks made from indices; the statistics.

#include "../../common/cases/attention_limits.h"
#include "../../common/cudnn/attention_masks.h"
#include "../../common/cudnn/graph.h"
#include "../../common/cudnn/reduction.h"
#include "../../common/problems/attention_case_flags.h"
#include "../../common/problems/attention_sweep.h"
#include "../../common/problems/attention_trials.h"
#include "../../common/problems/plain_attention.h"
#include "../../common/run/wiring.h"

using namespace course;

namespace {

// ---- A mask. common/cudnn/attention_masks.h has it as causalMask, with the others ----

// Each score's own coordinate: along axis 2 its query, along axis 3 its key.
Descriptor coordinate(AttentionGraph& graph, const Descriptor& scores, int64_t axis) {
  Descriptor math(CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
  math.set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_POINTWISE_GEN_INDEX);
  math.set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_DATA_FLOAT);
  math.set(CUDNN_ATTR_POINTWISE_AXIS, axis);
  math.finalize();
  return graph.append(math, {scores}, CUDNN_DATA_INT32);
}

// keep ? S : -∞. Not a finite stand-in: -100 would outweigh real scores that are lower still.
Descriptor hideUnless(AttentionGraph& graph, const Descriptor& s, const Descriptor& keep) {
  const Descriptor hidden = graph.constant(-std::numeric_limits<float>::infinity());
  Descriptor masked = graph.edge(CUDNN_DATA_FLOAT, graph.shape.scores());
  Descriptor choice(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  choice.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR,
             pointwiseMath(CUDNN_POINTWISE_BINARY_SELECT));
  choice.set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, s);       // where the condition holds
  choice.set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, hidden);  // where it does not
  choice.set(CUDNN_ATTR_OPERATION_POINTWISE_TDESC, keep);    // a third input: the condition
  choice.set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, masked);
  choice.finalize();
  graph.operations.push_back(choice);
  return masked;
}

// Keeps query ≥ key; aligned bottom right, query + Lkv - Lq ≥ key.
Descriptor hideLaterKeys(AttentionGraph& graph, const Descriptor& s, const Padding& padding) {
  Descriptor diagonal = coordinate(graph, s, 2);
  if (graph.shape.causal == Causal::kBottomRight) {
    const auto [queries, keys] = padding
                                     ? *padding
                                     : SequenceLengths{graph.constant(int32_t(graph.shape.queries)),
                                                       graph.constant(int32_t(graph.shape.keys))};
    diagonal = graph.apply(CUDNN_POINTWISE_ADD, {diagonal, keys}, CUDNN_DATA_INT32);
    diagonal = graph.apply(CUDNN_POINTWISE_SUB, {diagonal, queries}, CUDNN_DATA_INT32);
  }
  const Descriptor key = coordinate(graph, s, 3);
  return hideUnless(graph, s,
                    graph.apply(CUDNN_POINTWISE_CMP_GE, {diagonal, key}, CUDNN_DATA_BOOLEAN));
}

// ---- The matmuls and the softmax; these move to common/cudnn/attention.h ----

// c = a·b. With padding, M ends at each sequence's last query, and the size that `keysAre` names
// (N or K) at its last key, so the kernel skips the tiles beyond.
Descriptor paddedMatmul(const Descriptor& a, const Descriptor& b, const Descriptor& c,
                        const Padding& padding, Descriptor::Name keysAre) {
  Descriptor math(CUDNN_BACKEND_MATMUL_DESCRIPTOR);
  math.set(CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_DATA_FLOAT);
  math.finalize();
  Descriptor operation(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_MATMUL_DESC, math);
  operation.set(CUDNN_ATTR_OPERATION_MATMUL_ADESC, a);
  operation.set(CUDNN_ATTR_OPERATION_MATMUL_BDESC, b);
  operation.set(CUDNN_ATTR_OPERATION_MATMUL_CDESC, c);
  if (padding) {
    operation.set(CUDNN_ATTR_OPERATION_MATMUL_GEMM_M_OVERRIDE_DESC, padding->queries);
    operation.set(keysAre, padding->keys);
  }
  operation.finalize();
  return operation;
}

// P = exp(S - max) / Σ and stats = max + log Σ, along each row. The engine wants the statistics'
// branch even when `stats` is virtual, and P in the 16-bit `type` that the next matmul reads.
Descriptor softmaxWithStats(AttentionGraph& graph, const Descriptor& s, const Descriptor& stats,
                            cudnnDataType_t type) {
  const auto perRow = [&] { return graph.edge(CUDNN_DATA_FLOAT, graph.shape.stats()); };
  const Descriptor top = perRow(), sum = perRow(), logSum = perRow();  // (B, H, Sq, 1)
  graph.operations.push_back(reduction(CUDNN_REDUCE_TENSOR_MAX, s, top));
  const Descriptor weights =
      graph.apply(CUDNN_POINTWISE_EXP, {graph.apply(CUDNN_POINTWISE_SUB, {s, top})});
  graph.operations.push_back(reduction(CUDNN_REDUCE_TENSOR_ADD, weights, sum));
  graph.operations.push_back(pointwise(CUDNN_POINTWISE_LOG, sum, logSum));
  graph.operations.push_back(pointwise(CUDNN_POINTWISE_ADD, top, logSum, stats));
  return graph.append(pointwiseMath(CUDNN_POINTWISE_DIV), {weights, sum}, type);
}

// ---- The walk ----

struct Attended {
  AttentionGraph graph;  // owns the constants, which the plan reads at each execution
  BoundPlan bound;
  AttentionJudge judge;
  double worstRatio;  // error over tolerance
};

Attended attend(Lesson& lesson, const Target& target, const AttentionCase& problem) {
  const AttentionShape& shape = problem.shape;

  // 1. Tensors. Hkv < H is all that grouped-query attention takes.
  const AttentionTensors layer = problem.tensors(lesson);
  AttentionGraph graph{shape};
  Wiring wiring;
  const Descriptor q = wiring.reads('q', layer.q);             // (B, H, Sq, D)
  const Descriptor kT = wiring.readsTransposed('k', layer.k);  // (B, Hkv, D, Skv)
  const Descriptor v = wiring.reads('v', layer.v);             // (B, Hkv, Skv, D)
  const Descriptor o = wiring.writes('o', layer.o);            // (B, H, Sq, D)
  const Descriptor stats =
      layer.stats ? wiring.writes('l', *layer.stats) : graph.edge(CUDNN_DATA_FLOAT, shape.stats());
  Padding padding;  // the real lengths: int32, (B, 1, 1, 1)
  if (shape.padded()) {
    padding = SequenceLengths{
        wiring.reads('m', problem.lengths(lesson, "query lengths", shape.queryLengths)),
        wiring.reads('n', problem.lengths(lesson, "key lengths", shape.keyLengths))};
  }

  // 2. Operations, in the order that the engine looks for. S and P are (B, H, Sq, Skv).
  Descriptor s = graph.edge(CUDNN_DATA_FLOAT, shape.scores());
  graph.operations.push_back(
      paddedMatmul(q, kT, s, padding, CUDNN_ATTR_OPERATION_MATMUL_GEMM_N_OVERRIDE_DESC));
  s = graph.apply(CUDNN_POINTWISE_MUL, {s, graph.constant(shape.scale())});
  if (layer.bias) s = graph.apply(CUDNN_POINTWISE_ADD, {s, wiring.reads('b', *layer.bias)});
  if (padding) s = paddingMask(graph, s, *padding);
  if (shape.causal != Causal::kNone) s = hideLaterKeys(graph, s, padding);
  if (shape.window > 0) s = windowMask(graph, s, padding);
  const Descriptor p = softmaxWithStats(graph, s, stats, problem.type);
  graph.operations.push_back(
      paddedMatmul(p, v, o, padding, CUDNN_ATTR_OPERATION_MATMUL_GEMM_K_OVERRIDE_DESC));

  // 3. Heuristics: an engine must recognise the whole pattern.
  // 4. The plan: one kernel, compiled now.
  const Plan plan = firstPlan(target, operationGraph(target, graph.operations));

  // 5. Variant pack, and execute.
  const BoundPlan bound(lesson, target, plan, wiring.inputs, wiring.outputs, graph.constants);
  bound.run();

  // 6. Check. A query that sees no key has no softmax, so its row is set to 0 first.
  AttentionJudge judge(layer);
  clearEmptyRows(lesson, problem.name, judge);
  const Checked checked = lesson.check(problem.name, layer.o, judge.expected.o);
  std::optional<Checked> checkedStats;
  if (layer.stats) {
    checkedStats = lesson.check(problem.name + ", statistics", *layer.stats, judge.expected.stats);
  }

  // 7. Dump for PyTorch.
  std::vector<DumpedOutput> outputs = {{"o", checked}};
  if (checkedStats) outputs.push_back({"stats", *checkedStats});
  judge.dump(lesson, outputs);
  const double statsRatio = checkedStats ? checkedStats->comparison.worstRatio : 0;
  return {std::move(graph), bound, std::move(judge),
          std::max(checked.comparison.worstRatio, statsRatio)};
}

// ---- Variations ----

struct Options {
  AttentionShape shape;
  cudnnDataType_t type;
  int64_t window;
  std::optional<AttentionCase> ownCase;  // in place of the tour
  bool edges, timedOnly, noPlain;
  int64_t sweep;
};

// The causal mask alone, as in inference: the statistics stay virtual.
void timeCausal(Lesson& lesson, const Target& target, const Options& options) {
  const Attended causal = attend(lesson, target,
                                 {.name = "causal",
                                  .shape = withCausal(options.shape, Causal::kTopLeft),
                                  .type = options.type,
                                  .statsType = std::nullopt});
  if (!options.noPlain) {
    std::printf("plain kernel: %s µs\n", cell(runPlainAttention(lesson, causal.judge)).c_str());
  }
  std::printf("causal: %s µs\n", cell(causal.bound.time("causal")).c_str());
}

void walk(Lesson& lesson, const Options& options) {
  lesson.needs(kAmpere, "fused attention needs Ampere");
  const Target target(lesson.gpu().stream(), lesson.gpu().profileJson());
  if (options.timedOnly) return timeCausal(lesson, target, options);
  if (options.sweep > 0) {
    return sweepForward(lesson, options.sweep, [&](const AttentionCase& problem) {
      return attend(lesson, target, problem).worstRatio;
    });
  }

  const auto timeCase = [&](const AttentionCase& problem) {
    return attend(lesson, target, problem).bound.time(problem.name);
  };
  if (options.edges) return tryHardInputs(lesson, options.type, timeCase);
  if (options.ownCase) return tryMasks({*options.ownCase}, timeCase);
  tryMasks(maskCases(options.shape, options.type, options.window), timeCase);
}

Options readFlags(Flags& flags) {
  const AttentionShape shape = attentionFlags(flags, {2, 4, 128, 192, 64});
  requireFits("--q and --keys: the scores", shape.scores());  // the bias and the replay store them
  const double biasBytes = flags.has("timed-only") ? 0 : 56 / double(shape.batch);
  requireWithinLimits("--q and --keys", shape,
                      {.operand = 32, .headScore = 48, .score = biasBytes, .replayedScore = 64});
  const cudnnDataType_t type = flags.dataType({CUDNN_DATA_HALF, CUDNN_DATA_BFLOAT16});
  const int64_t window = flags.integer("window", 48, 1, 1 << 20, "keys in the sliding window");
  return {shape,
          type,
          window,
          ownCaseFlags(flags, shape, type, window),
          flags.toggle("edges", "try the inputs that break attention instead"),
          flags.toggle("timed-only", "run the causal mask alone, for the benchmark"),
          flags.toggle("no-plain", "with --timed-only, leave out the plain kernel"),
          soleSweepFlag(flags)};
}

}  // namespace

int main(int argc, char** argv) {
  return runLesson("17-attention-masks", argc, argv, readFlags, walk);
}
