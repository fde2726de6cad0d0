// Lesson 20: the same bits on every run, and what they cost.
//
// Builds on lessons 06 and 08. New here: the NONDETERMINISTIC note, comparing runs bit for bit,
// and one policy that holds everything which decides a graph's plan.

#include "../../common/cases/attention_backward_inputs.h"
#include "../../common/cases/shape_flags.h"
#include "../../common/cudnn/attention_backward.h"
#include "../../common/cudnn/convolution.h"
#include "../../common/cudnn/convolution_backward.h"
#include "../../common/cudnn/plan_policy.h"
#include "../../common/reference/convolution_gradients.h"
#include "../../common/run/dump_attributes.h"
#include "../../common/run/steps.h"
#include "../../common/support/table.h"
#include "repeats.h"

using namespace course;

namespace {

struct Options {
  ConvolutionShape convolution;
  AttentionShape attention;
  int64_t runs;
};

// ---- Running a plan many times ----

// A table with a row for each plan of a graph.
class RepeatedRuns {
 public:
  RepeatedRuns(Lesson& lesson, int64_t runs, const std::string& title)
      : lesson_(&lesson),
        runs_(runs),
        table_(title,
               {"policy", "engine", "noted", "runs that differ", "by at most", "workspace", "µs"}) {
  }

  // Only a promise is checked. Atomic additions may well land in the same order every time, so a
  // plan that promises nothing passes whether it differs or not.
  void add(const std::string& name, const Step& step, bool promised,
           const std::vector<DeviceTensor>& outputs) {
    std::string differing = "-", largest = "-";
    if (lesson_->gpu().present()) {  // the replay says nothing about a kernel's order
      const Repeats found = compareRepeats(runs_, [&] {
        run(*lesson_, step);
        std::vector<Array> results;
        results.reserve(outputs.size());
        for (const DeviceTensor& output : outputs) results.push_back(output.read());
        return results;
      });
      if (promised) lesson_->require(found.differingRuns == 0, name + " repeats bit for bit");
      differing = formatted("%ld of %ld", found.differingRuns, runs_ - 1);
      largest = formatted("%.1e", found.largestDifference);
    }
    const Plan& plan = step.plan();
    microseconds_[name] = timeOf(*lesson_, name, step);
    table_.add({name, engineText(step),
                plan.config.has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC) ? "yes" : "no", differing,
                largest, std::to_string(plan.workspaceBytes), cell(microseconds_[name])});
  }

  // The time of "<kind> deterministic" over that of "<kind> any"; nothing without a GPU.
  void printPrice(const std::string& kind) const {
    const std::optional<double> any = microseconds_.at(kind + " any");
    const std::optional<double> same = microseconds_.at(kind + " deterministic");
    if (!any || !same) return;
    std::printf("price of determinism, %s: %.2f× the time\n", kind.c_str(), *same / *any);
  }

  void print() const { table_.print(); }

 private:
  Lesson* lesson_;
  int64_t runs_;
  Table table_;
  std::map<std::string, std::optional<double>> microseconds_;
};

// ---- The walk ----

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
void weightGradient(Lesson& lesson, const Options& options) {
  const Target& target = lesson.target();

  // 1. Tensors.
  const ConvolutionShape& shape = options.convolution;
  const auto type = CUDNN_DATA_FLOAT;
  const DeviceTensor x = lesson.input("x", type, nhwc(shape.x), uniform(shape.x, kInputSeed));
  const DeviceTensor dy = lesson.input("dy", type, nhwc(shape.y()), uniform(shape.y(), 1));
  const DeviceTensor dw = lesson.output("dw", type, nhwc(shape.w));
  Step step("weight gradient");
  const Descriptor xTensor = step.reads('x', x);     // (N, C, H, W)
  const Descriptor dyTensor = step.reads('y', dy);   // (N, K, P, Q)
  const Descriptor dwTensor = step.writes('w', dw);  // (K, C, R, S)

  // 2. Lesson 08's graph, the same for every job.
  step.add(convolutionBackwardFilter(convolutionMath(shape), xTensor, dyTensor, dwTensor));
  const Descriptor graph = step.graph(target);

  const Tuner tuner(target, step);
  const auto agree = std::bind_front(&Tuner::agree, &tuner);
  RepeatedRuns repeats(lesson, options.runs, "Repeating a weight gradient");
  std::vector<std::pair<std::string, Step>> plans;  // a copy of the step keeps its plan
  for (const auto& [name, policy] : weightGradientJobs()) {
    // 3. Heuristics. cuDNN 9.19 has no switch for determinism: the policy strikes engines off.
    lesson.printOnce("policy " + name + ": " + keyOf(policy));
    if (policy.deterministic) {
      lesson.require(
          std::ranges::none_of(configsUnder(target, graph, policy), &EngineConfig::varies),
          name + " admits no NONDETERMINISTIC engine");
    }

    // 4. Plan: the fastest of those that are left. Winograd and FFT have no bound here.
    const Plan plan = planUnder(target, graph, policy, tuner, agree, sumsProducts);
    step.bind(target, plan);
    plans.emplace_back(name, step);

    // 5. Execute many times on the same inputs, and compare the bits.
    repeats.add(name, step, policy.deterministic, {dw});
  }
  repeats.printPrice("fp32");
  repeats.printPrice("TF32");

  for (const bool exact : {false, true}) {
    if (exact) x.write(signs(shape.x, 1));
    if (exact) dy.write(signs(shape.y(), 2));
    const Array xValues = x.read(), dyValues = dy.read(), unusedW(shape.w);
    const DotProducts sums = weightGradientReference(shape, xValues, dyValues);
    for (const auto& [name, bound] : plans) {
      // 6. Check: repeatable is not the same as right. On ±1 no order rounds, so all five agree.
      run(lesson, bound);
      const Expected expected = (exact ? exactly : withinBound)(sums, type, bound.notes());
      const Checked checked = lesson.check(name + (exact ? " on ±1" : ""), dw, expected);

      // 7. Dump for PyTorch.
      lesson.dump("convolution_gradients", attributesOf(shape),
                  {{"x", xValues}, {"w", unusedW}, {"dy", dyValues}}, {{"dw", checked}});
    }
  }
  repeats.print();
}

// ---- Lesson 18's backward pass, where the policy decides the graph too ----

void attentionGradients(Lesson& lesson, const Options& options) {
  const Target& target = lesson.target();
  const AttentionShape& shape = options.attention;
  const AttentionBackwardTensors layer =
      backwardTensors(lesson, "attention", {shape, CUDNN_DATA_HALF});
  const BackwardTruth truth = fillFromReference(lesson, shape, layer, randomAttention(shape));

  RepeatedRuns repeats(lesson, options.runs, "Repeating attention's backward pass");
  for (const bool deterministic : {false, true}) {
    const PlanPolicy policy = {.deterministic = deterministic};
    const std::string name = deterministic ? "attention deterministic" : "attention any";

    // No engine makes the accumulating graph deterministic, so that policy would refuse it.
    const DqSum dqSum = policy.deterministic ? DqSum::kDirect : DqSum::kAccumulating;
    Step step = attentionBackward(target, shape, dqSum, layer);
    step.bind(target, planUnder(target, step.graph(target), policy));

    run(lesson, step);
    const Checked dq = lesson.check(name + " dQ", layer.dq, truth.expected.dq);
    const Checked dk = lesson.check(name + " dK", layer.dk, truth.expected.dk);
    const Checked dv = lesson.check(name + " dV", layer.dv, truth.expected.dv);
    lesson.dump("attention_backward", {{"scale", shape.scale()}, {"causal", truth.causal}},
                {{"q", truth.q}, {"k", truth.k}, {"v", truth.v}, {"d_o", truth.dO}},
                {{"dq", dq}, {"dk", dk}, {"dv", dv}});
    repeats.add(name, step, deterministic, {layer.dq, layer.dk, layer.dv});
  }
  repeats.printPrice("attention");
  repeats.print();
}

void walk(Lesson& lesson, const Options& options) {
  weightGradient(lesson, options);
  if (lesson.gpu().capability() >= kAmpere) return attentionGradients(lesson, options);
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
