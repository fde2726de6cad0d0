// Lesson 20: the same bits on every run, and what they cost.
//
// Builds on lessons 08 and 18. New here: the NONDETERMINISTIC note, comparing runs bit for bit,
// and one policy that holds everything which decides a graph's plan.

#include "../../common/cases/shape_flags.h"
#include "../../common/cudnn/attention_backward.h"
#include "../../common/cudnn/convolution.h"
#include "../../common/cudnn/convolution_backward.h"
#include "../../common/cudnn/graph.h"
#include "../../common/cudnn/plan_policy.h"
#include "../../common/problems/attention_backward_inputs.h"
#include "../../common/problems/repeated_runs.h"
#include "../../common/reference/attention_gradients.h"
#include "../../common/reference/convolution_gradients.h"
#include "../../common/run/describe.h"
#include "../../common/run/dump_attributes.h"
#include "../../common/run/tuned_plan.h"

using namespace course;

namespace {

struct Options {
  ConvolutionShape convolution;
  AttentionShape attention;
  int64_t runs;
};

struct Job {
  std::string name;
  PlanPolicy asked;
};

// The first prefers the note, to put such an engine on show.
std::vector<Job> weightGradientJobs() {
  const Note noted = CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC;
  return {{"fp32 noted first", {.preferredNotes = {noted}, .candidates = 1}},
          {"fp32 any", {.candidates = 8}},
          {"fp32 deterministic", {.deterministic = true, .candidates = 8}},
          {"TF32 any", {.allowTf32 = true, .candidates = 8}},
          {"TF32 deterministic", {.deterministic = true, .allowTf32 = true, .candidates = 8}}};
}

// dw sums over the whole batch, which is split between thread blocks. It is fp32 here, where the
// bound holds for any order of addition: a nondeterministic result is still a right one.
void weightGradient(Lesson& lesson, const Target& target, const Options& options) {
  // 1. Tensors.
  const ConvolutionShape& shape = options.convolution;
  const auto type = CUDNN_DATA_FLOAT;
  enum Uid : int64_t { kX = 'x', kDy = 'y', kDw = 'w' };
  const DeviceTensor x = lesson.input("x", type, nhwc(shape.x), uniform(shape.x, kInputSeed));
  const DeviceTensor dy = lesson.input("dy", type, nhwc(shape.y()), uniform(shape.y(), 1));
  const DeviceTensor dw = lesson.output("dw", type, nhwc(shape.w));
  const std::vector<BoundTensor> inputs = {{kX, x}, {kDy, dy}}, outputs = {{kDw, dw}};

  // 2. Lesson 08's graph, the same for every job.
  const Descriptor gradient = convolutionBackwardFilter(convolutionMath(shape), describe(kX, x),
                                                        describe(kDy, dy), describe(kDw, dw));
  const Descriptor graph = operationGraph(target, {gradient});

  const Trials trials(lesson, target, inputs, outputs);
  const auto agree = std::bind_front(&Trials::agree, &trials);
  RepeatedRuns repeats(lesson, options.runs, "Repeating a weight gradient");
  std::vector<std::pair<std::string, BoundPlan>> plans;
  for (const auto& [name, policy] : weightGradientJobs()) {
    // 3. Heuristics. cuDNN 9.19 has no switch for determinism: the policy strikes engines off.
    lesson.printOnce("policy " + name + ": " + keyOf(policy));
    if (policy.deterministic) {
      lesson.require(
          std::ranges::none_of(configsUnder(target, graph, policy), &EngineConfig::varies),
          name + " admits no NONDETERMINISTIC engine");
    }

    // 4. Plan: the fastest of those that are left. Winograd and FFT have no bound here.
    const Plan plan = planUnder(target, graph, policy, trials, agree, sumsProducts);

    // 5. Execute many times on the same inputs, and compare the bits.
    plans.emplace_back(name, BoundPlan(lesson, target, plan, inputs, outputs));
    repeats.add(name, plans.back().second, policy.deterministic, {dw});
  }
  repeats.printPrice("fp32");
  repeats.printPrice("TF32");

  for (const bool exact : {false, true}) {
    if (exact) x.write(signs(shape.x, 1));
    if (exact) dy.write(signs(shape.y(), 2));
    const Array xValues = x.read(), dyValues = dy.read(), unusedW(shape.w);
    const DotProducts sums = weightGradientReference(shape, xValues, dyValues);
    for (const auto& [name, plan] : plans) {
      // 6. Check: repeatable is not the same as right. On ±1 no order rounds, so all five agree.
      plan.run();
      const Expected expected = (exact ? exactly : withinBound)(sums, type, plan.notes());
      const Checked checked = lesson.check(name + (exact ? " on ±1" : ""), dw, expected);

      // 7. Dump for PyTorch.
      lesson.dump("convolution_gradients", attributesOf(shape),
                  {{"x", xValues}, {"w", unusedW}, {"dy", dyValues}}, {{"dw", checked}});
    }
  }
  repeats.print();
}

void attentionGradients(Lesson& lesson, const Target& target, const Options& options) {
  const AttentionShape& shape = options.attention;
  const auto type = CUDNN_DATA_HALF;
  const Layout heads = packed(shape.q()), rows = packed(shape.stats());
  const BackwardInputs in = backwardInputs(lesson, "attention", type, heads, heads, heads);
  const Array q = in.q.read(), k = in.k.read(), v = in.v.read(), dO = in.dO.read();
  const auto truth = AttentionGradientsReference(q, k, v, dO, shape.scale(), true, type).compute();
  const DeviceTensor o = lesson.output("o", type, heads);
  const DeviceTensor stats = lesson.output("stats", CUDNN_DATA_FLOAT, rows);
  o.write(truth.o);
  stats.write(truth.stats);
  const DeviceTensor dq = lesson.output("dq", type, heads), dk = lesson.output("dk", type, heads),
                     dv = lesson.output("dv", type, heads);

  RepeatedRuns repeats(lesson, options.runs, "Repeating attention's backward pass");
  for (const bool deterministic : {false, true}) {
    const PlanPolicy policy = {.deterministic = deterministic};
    const std::string name = deterministic ? "attention deterministic" : "attention any";

    // No engine makes the accumulating graph deterministic, so that policy would refuse it.
    const DqSum dqSum = policy.deterministic ? DqSum::kDirect : DqSum::kAccumulating;
    const AttentionGraph graph = attentionBackward({shape, type, dqSum});
    const Plan plan = planUnder(target, operationGraph(target, graph.operations), policy);

    std::vector<BoundTensor> outputs = {
        {'Q', dq}, {'K', dk}, {'V', dv}, {'r', lesson.output("row sums", CUDNN_DATA_FLOAT, rows)}};
    if (dqSum == DqSum::kAccumulating)
      outputs.push_back({'a', lesson.output("accumulator", CUDNN_DATA_FLOAT, heads)});
    const BoundPlan bound(
        lesson, target, plan,
        {{'q', in.q}, {'k', in.k}, {'v', in.v}, {'g', in.dO}, {'o', o}, {'l', stats}}, outputs,
        graph.constants);
    bound.run();
    const Checked dQ = lesson.check(name + " dQ", dq, truth.dq);
    const Checked dK = lesson.check(name + " dK", dk, truth.dk);
    const Checked dV = lesson.check(name + " dV", dv, truth.dv);
    lesson.dump("attention_backward", {{"scale", shape.scale()}, {"causal", true}},
                {{"q", q}, {"k", k}, {"v", v}, {"d_o", dO}}, {{"dq", dQ}, {"dk", dK}, {"dv", dV}});
    repeats.add(name, bound, deterministic, {dq, dk, dv});
  }
  repeats.printPrice("attention");
  repeats.print();
}

void walk(Lesson& lesson, const Options& options) {
  const Target target(lesson.gpu().stream(), lesson.gpu().profileJson());
  weightGradient(lesson, target, options);
  if (lesson.gpu().capability() >= kAmpere) return attentionGradients(lesson, target, options);
  std::puts("skipped attention's backward pass: it needs Ampere (compute capability 8.0) or newer");
}

Options readFlags(Flags& flags) {
  const ConvolutionShape convolution = convolutionFlags(
      flags, {.x = {16, 32, 56, 42}, .w = {64, 32, 3, 3}, .prePad = {1, 1}, .stride = {2, 2}});
  // Two addends commute, so it takes at least three tiles of keys for their order to matter.
  const Dims q = shapeFlag(flags, "q", {1, 4, 512, 64}, "attention's Q, K and V: B,H,S,D");
  const AttentionShape attention = {q[0], q[1], q[2], q[2], q[3], q[1], Causal::kTopLeft};
  requireFits("--q: the scores", attention.scores());
  requireAffordable("the sizes in --q", 2.5 * attention.flops());
  // Room for 12 float64 arrays of the scores' size, and 48 of q's.
  const int64_t elements = elementCount(attention.scores()) + 4 * elementCount(q);
  requireMemory("the sizes in --q", double(elements), 96);
  return {convolution, attention,
          flags.integer("runs", 20, 2, 1000, "runs of each plan to compare")};
}

}  // namespace

int main(int argc, char** argv) { return runLesson("20-determinism", argc, argv, readFlags, walk); }
