// Lesson 06: measuring the candidates instead of trusting their ranking.
//
// Builds on lessons 03 and 05. No descriptor is new. What is new is a loop around steps 4 and 5,
// and the care that it needs inside a running program. The loop is common/cudnn/autotune.h; what a
// trial may touch, and when to believe its result, is decided here.

#include "../../common/cases/shape_flags.h"
#include "../../common/cudnn/convolution.h"
#include "../../common/cudnn/finals.h"
#include "../../common/cudnn/graph.h"
#include "../../common/cudnn/pointwise.h"
#include "../../common/problems/tuning_layer.h"
#include "../../common/run/describe.h"

using namespace course;

namespace {

struct Options {
  ConvolutionShape shape;
  TuningLimits limits;
};

// Lesson 05's graph: y = relu(conv(x, w) + b).
Descriptor layerGraph(const Target& target, const TuningLayer& layer) {
  const Descriptor sum = virtualTensor('s', CUDNN_DATA_FLOAT, layer.y.layout());
  const Descriptor biased = virtualTensor('t', CUDNN_DATA_FLOAT, layer.y.layout());
  const Descriptor math = convolutionMath(layer.shape);
  return operationGraph(
      target, {convolutionForward(math, describe('x', layer.x), describe('w', layer.w), sum),
               pointwise(CUDNN_POINTWISE_ADD, sum, describe('b', layer.b), biased),
               pointwise(CUDNN_POINTWISE_RELU_FWD, biased, describe('y', layer.y))});
}

// What the tuner may do with a candidate: time it, and check it.
struct Judge {
  Lesson& lesson;
  const Target& target;
  const TuningLayer& layer;

  // Trials read the live inputs, since zeros would run faster than real data. They write elsewhere:
  // the live output's memory may still hold something that the program needs.
  DeviceTensor scratch() const {
    return lesson.output("scratch", layer.y.type(), layer.y.layout());
  }

  std::optional<double> microseconds(const Plan& plan) const {
    const BoundPlan trial = layer.bind(lesson, target, plan, scratch());
    trial.run();
    if (!lesson.gpu().present()) return std::nullopt;
    const Launch launch = [&] { trial.launch(); };
    return medianMicroseconds(lesson.gpu().stream(), launch, 5);
  }

  // The fastest plan may be fast because it is wrong.
  bool isRight(const Plan& plan) const {
    const DeviceTensor y = scratch();
    layer.bind(lesson, target, plan, y).run();
    return lesson.measureError("finalist", y, layer.expected(plan)).comparison.held();
  }

  Measure measure() const { return std::bind_front(&Judge::microseconds, this); }

  // The least of many noisy trials flatters itself. So the fastest few and the first-ranked plan
  // are timed again, in turns, and the best of them that is right wins.
  Finals finals(const Tuning& tuning) const {
    return holdFinals(tuning, measure(), std::bind_front(&Judge::isRight, this));
  }
};

// A plan, and what it cost to find.
struct Found {
  std::string name;
  Plan plan;
  double milliseconds;
};

void costAgainstGain(const Judge& judge, const Plan& first, const std::vector<Found>& winners) {
  Lesson& lesson = judge.lesson;
  const std::optional<double> base =
      judge.layer.checkAndTime(lesson, judge.target, "heuristic", first);
  Table table("Cost against gain", {"plan", "engine", "µs", "tuning ms", "calls to break even"});
  table.add({"heuristic", std::to_string(first.config.engineIndex), cell(base), "0", "-"});
  if (!base) return table.print();  // nothing was measured, so the winners are the first plan

  for (const auto& [name, plan, cost] : winners) {
    judge.layer.bind(lesson, judge.target, first, judge.layer.y).time(name + ", untuned");
    const double time = judge.layer.checkAndTime(lesson, judge.target, name, plan).value();
    const bool gained = time < 0.98 * *base;  // less than 2% is within the noise
    table.add({name, std::to_string(plan.config.engineIndex), cell(time), cell(cost, "%.0f"),
               gained ? cell(1e3 * cost / (*base - time), "%.0f") : "never"});
  }
  table.print();
}

// fp32 NCHW is where workspace buys speed: it holds transposed or transformed copies.
void underMemoryLimits(Lesson& lesson, const Target& target, TuningLimits limits) {
  const ConvolutionShape shape = {.x = {4, 128, 28, 28}, .w = {128, 128, 3, 3}, .prePad = {1, 1}};
  const TuningLayer layer(lesson, shape, CUDNN_DATA_FLOAT, packed);
  const Judge judge = {lesson, target, layer};
  const std::vector<EngineConfig> configs =
      configsUnder(target, layerGraph(target, layer), kWithTf32);
  Table table("Time against workspace cap", {"cap MiB", "engine", "workspace", "µs"});
  for (const int64_t mebibytes : {0, 1, 4, 64}) {
    limits.workspaceBytes = mebibytes << 20;
    const Plan plan = judge.finals(autotune(target, configs, limits, judge.measure())).winner;
    const auto time = layer.checkAndTime(lesson, target, formatted("cap %ld MiB", mebibytes), plan);
    table.add({std::to_string(mebibytes), std::to_string(plan.config.engineIndex),
               std::to_string(plan.workspaceBytes), cell(time)});
  }
  table.print();

  // Tuning needs memory that a full GPU may not have. Here every trial asks for 64 PiB.
  const Tuning starved = autotune(target, configs, {.candidates = 3}, [&](const Plan& plan) {
    const auto tooLarge = lesson.buffer("scratch", int64_t{1} << 56);
    return judge.microseconds(plan);
  });
  lesson.require(starved.outOfMemory > 0 && &starved.winner() == &starved.heuristic,
                 "tuning without memory keeps the heuristic plan");
  layer.checkAndTime(lesson, target, "without memory", starved.winner());
}

void walk(Lesson& lesson, const Options& options) {
  const Target target(lesson.gpu().stream(), lesson.gpu().profileJson());

  // 1. Tensors. The program is using them: y stands for an earlier layer's result.
  const TuningLayer layer(lesson, options.shape, CUDNN_DATA_HALF, nhwc);
  layer.y.write(Array(layer.y.dims(), 7));

  // 2. Operations and the graph.
  const Descriptor graph = layerGraph(target, layer);

  // 3. Heuristics. Their ranking is now only the order in which to try.
  const Stopwatch clock;
  const std::vector<EngineConfig> configs = allConfigs(target, graph);

  // 4. Plans: one for each candidate. A second round tries one knob away from the best.
  const Judge judge = {lesson, target, layer};
  const Tuning ranked = autotune(target, configs, options.limits, judge.measure());
  const Found tuned = {"tuned", judge.finals(ranked).winner, clock.milliseconds()};
  const Tuning widened = withNeighbours(target, graph, ranked, options.limits, judge.measure());
  const Finals finals = judge.finals(widened);
  const Found searched = {"knobs searched", finals.winner, clock.milliseconds()};
  const Array live = layer.y.read();
  lesson.require(std::ranges::count(live.values, 7) == live.size(),
                 "tuning left the live output alone");

  // 5. Only the winner runs on the live output.
  layer.bind(lesson, target, finals.winner, layer.y).run();

  // 6. Check.
  const Checked checked = lesson.check("winner", layer.y, layer.expected(finals.winner));

  // 7. Dump.
  layer.dump(lesson, checked);

  printTrials("The ranked list, measured", ranked.trials);
  printTrials("One knob away from the best", widened.trials, ranked.trials.size());
  printTrials("The finals", finals.finalists);
  costAgainstGain(judge, ranked.heuristic, {tuned, searched});
  underMemoryLimits(lesson, target, options.limits);
}

Options readFlags(Flags& flags) {
  Options options = {
      convolutionFlags(flags, {.x = {16, 64, 56, 56}, .w = {256, 64, 1, 1}}),
      {flags.integer("candidates", 16, 1, 10'000, "the most plans to measure in one search"),
       flags.integer("budget-ms", 2000, 0, 600'000, "the time for one search"),
       flags.integer("workspace-mib", 256, 0, 1 << 20, "the workspace cap") << 20}};
  flags.explainAs("conv --then bias,relu", {"x", "w", "pad", "stride"});
  return options;
}

}  // namespace

int main(int argc, char** argv) { return runLesson("06-autotune", argc, argv, readFlags, walk); }
