// Lesson 18: the backward pass of attention.
//
// Builds on lesson 17. New here: five matmuls in one graph, RESHAPE as a transpose, scratch tensors
// that the caller owns, the two ways to sum dQ, and inputs that have broken real systems.

#include "../../common/cases/attention_backward_inputs.h"
#include "../../common/cases/attention_limits.h"
#include "../../common/cudnn/attention_masks.h"
#include "../../common/cudnn/attention_score_gradients.h"
#include "../../common/cudnn/plan_policy.h"
#include "../../common/run/steps.h"
#include "backward_problem.h"
#include "hard_inputs.h"
#include "sweep.h"

using namespace course;

namespace {

// ---- The stages; these move to common/cudnn/attention_backward_stages.h ----

// y = x under other dimensions and strides. No data moves.
Descriptor reshape(const Descriptor& x, const Descriptor& y) {
  Descriptor operation(CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_RESHAPE_XDESC, x);
  operation.set(CUDNN_ATTR_OPERATION_RESHAPE_YDESC, y);
  operation.finalize();
  return operation;
}

// P = exp(scale·Q·Kᵀ - stats), (B, H, Sq, Skv). The forward pass never stored P, but its stats
// rebuild it with neither a maximum nor a sum.
Descriptor rebuiltProbabilities(AttentionGraph& graph, const Descriptor& q, const Descriptor& kT,
                                const Descriptor& scale, const std::optional<Descriptor>& bias,
                                const Descriptor& stats) {
  const Descriptor products = graph.edge(CUDNN_DATA_FLOAT, graph.shape.scores());
  graph.operations.push_back(matmul(q, kT, products));
  Descriptor s = graph.apply(CUDNN_POINTWISE_MUL, {products, scale});
  if (bias) s = graph.apply(CUDNN_POINTWISE_ADD, {s, *bias});
  s = graph.apply(CUDNN_POINTWISE_SUB, {s, stats});
  return graph.apply(CUDNN_POINTWISE_EXP, {maskedScores(graph, s, std::nullopt, std::nullopt)});
}

// gradient = wᵀ·x: (B, H, Skv, Sq) by (B, H, Sq, D). Grouped heads then add up to (B, Hkv, Skv, D).
void sumOverQueries(AttentionGraph& graph, cudnnDataType_t type, const Descriptor& w,
                    const Descriptor& x, const Descriptor& gradient) {
  const AttentionShape& shape = graph.shape;
  const bool grouped = shape.kvHeads < shape.heads;
  const Descriptor wT =  // 16 bits, for the tensor cores
      virtualTensor(graph.nextUid++, type, transposed(packed(shape.scores()), 2, 3));
  const Descriptor shares =
      grouped ? graph.edge(type, {shape.batch, shape.heads, shape.keys, shape.dim}) : gradient;
  graph.operations.push_back(reshape(w, wT));
  graph.operations.push_back(matmul(wT, x, shares));
  if (grouped) graph.operations.push_back(reduction(CUDNN_REDUCE_TENSOR_ADD, shares, gradient));
}

// dQ = dS·K: (B, H, Sq, Skv) by (B, Hkv, Skv, D). A thread block owns a tile of keys, so this sum
// crosses blocks. Either they add into an fp32 accumulator, in any order, or the engine keeps dS in
// its workspace and multiplies afterwards. No attribute chooses: the shape of the graph does.
void sumOverKeys(AttentionGraph& graph, const Descriptor& dS, const Descriptor& kT,
                 const Layout& kLayout, const std::optional<Descriptor>& accumulator,
                 const Descriptor& dQ) {
  const Descriptor k = virtualTensor(graph.nextUid++, CUDNN_DATA_FLOAT, kLayout);
  graph.operations.push_back(reshape(kT, k));
  graph.operations.push_back(matmul(dS, k, accumulator.value_or(dQ)));
  if (!accumulator) return;
  graph.operations.push_back(pointwise(CUDNN_POINTWISE_IDENTITY, *accumulator, dQ));
}

// ---- The walk ----

// "right", "planned" or "WRONG", and then the time or, for an untimed problem, the worst error.
std::string outcomeOf(Lesson& lesson, const BackwardProblem& problem, const Step& step,
                      const Checked& dq, const Checked& dk, const Checked& dv) {
  const std::string workspace = formatted("%ld bytes of workspace", step.plan().workspaceBytes);
  if (!dq.judged()) return "planned; " + workspace;
  const double ratio =
      std::max({dq.comparison.worstRatio, dk.comparison.worstRatio, dv.comparison.worstRatio});
  const std::string worst = formatted("worst error/tolerance %.3f", ratio);
  if (!dq.comparison.held() || !dk.comparison.held() || !dv.comparison.held())
    return "WRONG; " + worst;
  if (!problem.timed) return "right; " + worst;
  const auto microseconds = timeOf(lesson, problem.name, step);
  return "right; " + workspace + (microseconds ? formatted("; %.1f µs", *microseconds) : "");
}

// Runs and checks one problem, and returns how that went. Throws NoEngine if it is refused.
std::string solve(Lesson& lesson, const BackwardProblem& problem) {
  const Target& target = lesson.target();
  const AttentionBackward& spec = problem.spec;
  const AttentionShape& shape = spec.shape;

  // 1. Tensors. They get their values once there is a plan.
  const AttentionBackwardTensors layer = backwardTensors(lesson, problem.name, spec);
  Step step(problem.name);
  const Descriptor q = step.reads('q', layer.q);                // (B, H, Sq, D), like O, dO and dQ
  const Descriptor kT = step.reads('k', layer.k.transposed());  // (B, Hkv, D, Skv)
  const Descriptor vT = step.reads('v', layer.v.transposed());  // V is transposed too
  const Descriptor o = step.reads('o', layer.o);
  const Descriptor dO = step.reads('g', layer.dO);
  const Descriptor stats = step.reads('l', layer.stats);  // (B, H, Sq, 1)
  const Descriptor dQ = step.writes('Q', layer.dq);
  const Descriptor dK = step.writes('K', layer.dk);  // (B, Hkv, Skv, D), like dV
  const Descriptor dV = step.writes('V', layer.dv);
  std::optional<Descriptor> bias;
  if (layer.bias) bias = step.reads('b', *layer.bias);

  // Scratch is bound like any output. It starts as NaN here: the engine clears what it must.
  const Descriptor r =
      step.writes('r', lesson.output("row sums", CUDNN_DATA_FLOAT, packed(shape.stats())));
  std::optional<Descriptor> accumulator;
  if (spec.dqSum == DqSum::kAccumulating) {
    accumulator =
        step.writes('a', lesson.output("accumulator", CUDNN_DATA_FLOAT, packed(shape.q())));
  }

  // 2. Operations: a stage for each formula.
  AttentionGraph graph{shape};
  rowSums(graph, dO, o, r);  // r = Σ dO·O
  const Descriptor scale = graph.constant(shape.scale());
  const Descriptor p = rebuiltProbabilities(graph, q, kT, scale, bias, stats);
  sumOverQueries(graph, spec.type, p, dO, dV);                       // dV = Pᵀ·dO
  const Descriptor dS = scoreGradients(graph, p, r, dO, vT, scale);  // dS = scale·P·(dO·Vᵀ - r)
  sumOverQueries(graph, spec.type, dS, q, dK);                       // dK = dSᵀ·Q
  sumOverKeys(graph, dS, kT, spec.kv, accumulator, dQ);              // dQ = dS·K
  graph.addTo(step);

  // 3. Heuristics: firstPlan, without the configurations whose workspace is past the cap.
  const Plan plan = cappedPlan(target, step.graph(target), spec.workspaceCap());

  // 4. The workspace and the variant pack.
  step.bind(target, plan);

  // 5. Execute. O and stats come from the reference, so an error is the backward pass's own.
  const BackwardTruth truth = fillFromReference(lesson, shape, layer, problem.values(shape));
  run(lesson, step);

  // 6. Check each gradient.
  const Checked dq = lesson.check(problem.name + " dQ", layer.dq, truth.expected.dq);
  const Checked dk = lesson.check(problem.name + " dK", layer.dk, truth.expected.dk);
  const Checked dv = lesson.check(problem.name + " dV", layer.dv, truth.expected.dv);

  // 7. Dump for PyTorch's autograd.
  lesson.dump("attention_backward", {{"scale", shape.scale()}, {"causal", truth.causal}},
              {{"q", truth.q}, {"k", truth.k}, {"v", truth.v}, {"d_o", truth.dO}},
              {{"dq", dq}, {"dk", dk}, {"dv", dv}});
  return outcomeOf(lesson, problem, step, dq, dk, dv);
}

// ---- Variations ----

// Each problem must run or be refused as it has foreseen: the judge counts anything else as a
// failed check.
void reportOutcomes(Lesson& lesson, RefusalJudge& judge, const std::string& title,
                    const std::vector<BackwardProblem>& problems) {
  Table table(title, {"problem", "outcome"});
  for (const BackwardProblem& problem : problems) {
    std::string outcome;
    const auto refusal =
        judge.refusalOf(problem.name, problem.foreseen, [&] { outcome = solve(lesson, problem); });
    table.add({problem.name, refusal ? "refused: " + *refusal : outcome});
  }
  table.print();
}

struct Options {
  AttentionBackward spec;
  bool ownShape, firstOnly, hard;
  int64_t sweep;
};

void walk(Lesson& lesson, const Options& options) {
  lesson.needs(kAmpere, "fused attention needs Ampere");
  if (options.sweep > 0) return sweepBackward(lesson, options.sweep, solve);
  RefusalJudge judge(lesson);
  if (options.hard) {
    reportOutcomes(lesson, judge, "Hard inputs",
                   hardProblems(options.spec.type, lesson.gpu().capability()));
    return judge.skipIfNoneRan();
  }

  std::printf("workspace cap: %ld bytes\n", options.spec.workspaceCap());
  std::printf("accumulating: %s\n", solve(lesson, {"accumulating", options.spec}).c_str());
  if (options.firstOnly) return;

  AttentionBackward direct = options.spec;
  direct.dqSum = DqSum::kDirect;
  const AttentionBackward tooLong = {{1, 1, 2048, 2048, 16}, direct.type, DqSum::kDirect};
  const Foreseen unlessTooLarge = Foreseen::runsOrRefused("past the cap");
  reportOutcomes(lesson, judge, "Writing dQ directly",
                 {{"direct", direct, options.ownShape ? unlessTooLarge : Foreseen::runs()},
                  {"direct, length 2048", tooLong, unlessTooLarge}});
}

AttentionShape backwardShapeFlags(Flags& flags) {
  const Dims q = shapeFlag(flags, "q", {2, 4, 256, 64}, "queries B,H,S,D");
  AttentionShape shape = {q[0], q[1], q[2], q[2], q[3]};
  shape.keys = flags.integer("keys", q[2], 1, kMaxElements, "length of K and V");
  shape.kvHeads = flags.integer("kv-heads", q[1] / (2 - q[1] % 2), 1, q[1], "heads of K and V");
  if (!flags.toggle("no-mask", "let every query see every key")) shape.causal = Causal::kTopLeft;
  if (shape.heads % shape.kvHeads != 0) throw Invalid("--kv-heads must divide the heads in --q");
  requireFits("--q and --keys: K", shape.kv());
  requireFits("--q and --keys: the scores", shape.scores());
  requireAffordable("--q and --keys", 2.5 * shape.flops());
  // Each operand has a gradient, and the reference keeps P and dS, with bounds, for each key head.
  const double group = double(shape.heads) / double(shape.kvHeads);
  requireWithinLimits("--q and --keys", shape,
                      {.operand = 72, .score = 32 / group, .replayedScore = 64});
  return shape;
}

Options readFlags(Flags& flags) {
  return {{backwardShapeFlags(flags), flags.dataType({CUDNN_DATA_HALF, CUDNN_DATA_BFLOAT16})},
          flags.has("q") || flags.has("keys") || flags.has("kv-heads"),
          flags.toggle("accumulating-only", "leave out the direct form"),
          flags.toggle("hard", "instead, run inputs that have broken real systems"),
          soleSweepFlag(flags)};
}

}  // namespace

int main(int argc, char** argv) {
  return runLesson("18-attention-backward", argc, argv, readFlags, walk);
}
