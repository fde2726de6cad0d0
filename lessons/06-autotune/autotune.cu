// Lesson 06: measuring the candidates instead of trusting their ranking.
//
// Builds on lessons 03 and 05. No descriptor is new. What is new is a loop around steps 4 and 5,
// and the care that it needs inside a running program. The loop is common/cudnn/autotune.h; what a
// trial may touch, and when to believe its result, is decided here. Later lessons leave all of it
// to common/cudnn/tuner.h.

#include "../../common/cases/shape_flags.h"
#include "../../common/cudnn/convolution.h"
#include "../../common/cudnn/finals.h"
#include "../../common/cudnn/pointwise.h"
#include "../../common/reference/convolution.h"
#include "../../common/run/dump_attributes.h"
#include "../../common/run/engine_names.h"
#include "../../common/run/steps.h"
#include "../../common/support/table.h"

using namespace course;

namespace {

struct Options {
  ConvolutionShape shape;
  TuningLimits limits;
};

// ---- Lesson 05's layer: y = relu(conv(x, w) + b) ----

struct Layer {
  ConvolutionShape shape;
  DeviceTensor x, w, b, y;
  DotProducts sums;  // one reference, by which to judge many plans
};

Layer makeLayer(Lesson& lesson, const ConvolutionShape& shape, cudnnDataType_t type,
                Flags::LayoutMaker layout) {
  const std::string suffix = std::string(" ") + numberType(type).name();
  const auto input = [&](const std::string& name, const Dims& dims, uint32_t seed) {
    return lesson.input(name + suffix, type, layout(dims), uniform(dims, seed));
  };
  const DeviceTensor x = input("x", shape.x, kInputSeed);
  const DeviceTensor w = input("w", shape.w, kWeightSeed);
  const DeviceTensor b = input("b", shape.bias(), 1);
  const DeviceTensor y = lesson.output("y" + suffix, type, layout(shape.y()));
  return {shape, x, w, b, y, convolutionReference(shape, x.read(), w.read())};
}

Step fusedStep(const Layer& layer) {
  Step step("convolution, bias and ReLU");
  const Descriptor x = step.reads('x', layer.x);
  const Descriptor w = step.reads('w', layer.w);
  const Descriptor b = step.reads('b', layer.b);
  const Descriptor y = step.writes('y', layer.y);
  const Descriptor sum = step.edge('s', layer.y.layout());
  const Descriptor biased = step.edge('t', layer.y.layout());
  step.add(convolutionForward(convolutionMath(layer.shape), x, w, sum));
  step.add(pointwise(CUDNN_POINTWISE_ADD, sum, b, biased));
  step.add(pointwise(CUDNN_POINTWISE_RELU_FWD, biased, y));
  return step;
}

Expected expectedOf(const Layer& layer, const Step& step) {
  return relu(plus(withinBound(layer.sums, layer.y.type(), step.notes()), layer.b.read()));
}

void dumpLayer(Lesson& lesson, const Layer& layer, const Checked& checked) {
  lesson.dump("convolution_bias_relu", attributesOf(layer.shape),
              {{"x", layer.x.read()}, {"w", layer.w.read()}, {"bias", layer.b.read()}},
              {{"y", checked}});
}

// ---- Trials; later lessons have them as Tuner ----

// What the tuner may do with a candidate: time it, and check it.
struct Judge {
  Lesson& lesson;
  const Layer& layer;
  Step step;  // the layer's, with no plan yet

  // Trials read the live inputs, since zeros would run faster than real data. They write elsewhere:
  // the live output's memory may still hold something that the program needs.
  Step trialOf(const Plan& plan) const {
    Step trial = step;
    trial.rebind('y', lesson.output("scratch", layer.y.type(), layer.y.layout()));
    trial.bind(lesson.target(), plan);
    return trial;
  }

  std::optional<double> microseconds(const Plan& plan) const {
    const Step trial = trialOf(plan);
    run(lesson, trial);
    if (!lesson.gpu().present()) return std::nullopt;
    takeGpuAlone();  // other lessons may be running, when all are recorded at once
    const Launch launch = [&] { trial.launch(); };
    return medianMicroseconds(lesson.gpu().stream(), launch, 5);
  }

  // The fastest plan may be fast because it is wrong.
  bool isRight(const Plan& plan) const {
    const Step trial = trialOf(plan);
    run(lesson, trial);
    const Expected expected = expectedOf(layer, trial);
    return lesson.measureError("finalist", trial.tensor('y'), expected).comparison.held();
  }

  Measure measure() const { return std::bind_front(&Judge::microseconds, this); }

  // The least of many noisy trials flatters itself. So the fastest few and the first-ranked plan
  // are timed again, in turns, and the best of them that is right wins.
  Finals finals(const Tuning& tuning) const {
    return holdFinals(tuning, measure(), std::bind_front(&Judge::isRight, this));
  }
};

// ---- What tuning gains, and what limits it ----

// The trials from `first` on, if there are any.
void printTrials(const std::string& title, const std::vector<Trial>& trials, size_t first = 0) {
  Table table(title, {"candidate", "engine", "knobs", "µs"});
  for (size_t i = first; i < trials.size(); ++i) {
    const EngineConfig& config = trials[i].plan.config;
    table.add({std::to_string(i), std::to_string(config.engineIndex), namesOf(knobsOf(config)),
               cell(trials[i].microseconds)});
  }
  if (first < trials.size()) table.print();
}

// The layer with that plan, on the live output.
Step liveStep(Lesson& lesson, const Layer& layer, const Plan& plan) {
  Step step = fusedStep(layer);
  step.bind(lesson.target(), plan);
  return step;
}

// Steps 5 to 7, for a row of a table.
std::optional<double> checkAndTime(Lesson& lesson, const Layer& layer, const std::string& name,
                                   const Plan& plan) {
  const Step step = liveStep(lesson, layer, plan);
  run(lesson, step);
  dumpLayer(lesson, layer, lesson.checkQuietly(name, layer.y, expectedOf(layer, step)));
  return timeOf(lesson, name, step);
}

// A plan, and what it cost to find.
struct Found {
  std::string name;
  Plan plan;
  double milliseconds;
};

void costAgainstGain(Lesson& lesson, const Layer& layer, const Plan& first,
                     const std::vector<Found>& winners) {
  const std::optional<double> base = checkAndTime(lesson, layer, "heuristic", first);
  Table table("Cost against gain", {"plan", "engine", "µs", "tuning ms", "calls to break even"});
  table.add({"heuristic", std::to_string(first.config.engineIndex), cell(base), "0", "-"});
  if (!base) return table.print();  // nothing was measured, so the winners are the first plan

  for (const auto& [name, plan, cost] : winners) {
    timeOf(lesson, name + ", untuned", liveStep(lesson, layer, first));
    const double time = checkAndTime(lesson, layer, name, plan).value();
    const bool gained = time < 0.97 * *base;  // less than 3% is within the noise
    table.add({name, std::to_string(plan.config.engineIndex), cell(time), cell(cost, "%.0f"),
               gained ? cell(1e3 * cost / (*base - time), "%.0f") : "never"});
  }
  table.print();
}

// fp32 NCHW is where workspace buys speed: it holds transposed or transformed copies.
void underMemoryLimits(Lesson& lesson, TuningLimits limits) {
  const Target& target = lesson.target();
  const ConvolutionShape shape = {.x = {4, 128, 28, 28}, .w = {128, 128, 3, 3}, .prePad = {1, 1}};
  const Layer layer = makeLayer(lesson, shape, CUDNN_DATA_FLOAT, packed);
  const Judge judge = {lesson, layer, fusedStep(layer)};
  const std::vector<EngineConfig> configs =
      configsUnder(target, judge.step.graph(target), kWithTf32);
  Table table("Time against workspace cap", {"cap MiB", "engine", "workspace", "µs"});
  for (const int64_t mebibytes : {0, 1, 4, 64}) {
    limits.workspaceBytes = mebibytes << 20;
    const Plan plan = judge.finals(autotune(target, configs, limits, judge.measure())).winner;
    const auto time = checkAndTime(lesson, layer, formatted("cap %ld MiB", mebibytes), plan);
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
  checkAndTime(lesson, layer, "without memory", starved.winner());
}

// ---- The walk ----

void walk(Lesson& lesson, const Options& options) {
  const Target& target = lesson.target();

  // 1. Tensors. The program is using them: y stands for an earlier layer's result.
  const Layer layer = makeLayer(lesson, options.shape, CUDNN_DATA_HALF, nhwc);
  layer.y.write(Array(layer.y.dims(), 7));

  // 2. Operations and the graph.
  Step step = fusedStep(layer);
  const Descriptor graph = step.graph(target);

  // 3. Heuristics. Their ranking is now only the order in which to try.
  const Stopwatch clock;
  const std::vector<EngineConfig> configs = allConfigs(target, graph);

  // 4. Plans: one for each candidate. A second round tries one knob away from the best.
  const Judge judge = {lesson, layer, step};
  const Tuning ranked = autotune(target, configs, options.limits, judge.measure());
  const Found tuned = {"tuned", judge.finals(ranked).winner, clock.milliseconds()};
  const Tuning widened = withNeighbours(target, graph, ranked, options.limits, judge.measure());
  const Finals finals = judge.finals(widened);
  const Found searched = {"knobs searched", finals.winner, clock.milliseconds()};
  const Array live = layer.y.read();
  lesson.require(std::ranges::count(live.values, 7) == live.size(),
                 "tuning left the live output alone");

  // 5. Only the winner runs on the live output.
  step.bind(target, finals.winner);
  run(lesson, step);

  // 6. Check.
  const Checked checked = lesson.check("winner", layer.y, expectedOf(layer, step));

  // 7. Dump.
  dumpLayer(lesson, layer, checked);

  printTrials("The ranked list, measured", ranked.trials);
  printTrials("One knob away from the best", widened.trials, ranked.trials.size());
  printTrials("The finals", finals.finalists);
  costAgainstGain(lesson, layer, ranked.heuristic, {tuned, searched});
  underMemoryLimits(lesson, options.limits);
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
