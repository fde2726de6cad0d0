// Lesson 24: choosing a plan by the energy that it takes.
//
// Builds on lesson 06. New here: NVML's energy counter, a measuring window aligned with the
// counter's updates, and a rule that gives up speed only for a saving that is surely there.

#include "../../common/cases/shape_flags.h"
#include "../../common/cudnn/convolution.h"
#include "../../common/cudnn/energy_choice.h"
#include "../../common/reference/convolution.h"
#include "../../common/run/dump_attributes.h"
#include "../../common/run/steps.h"
#include "../../common/support/table.h"

using namespace course;

namespace {

// The counter moves about ten times a second, and a run takes microseconds. So the work repeats
// through a window of several updates. `poll` keeps it running, and returns the totals so far.
double joulesPerRun(const std::string& work, const std::function<Reading()>& poll) {
  const Reading window = meteredWindow(poll);
  std::printf("window: %s, %.0f runs in %.2f s at %.0f W\n", work.c_str(), window.runs,
              window.seconds, window.joules / window.seconds);
  return window.joules / window.runs;
}

// No real meter comes with the right answer, so the method is first tried on a simulated one:
// 300 W and 10,000 runs a second, polled every millisecond and updated every hundredth poll.
void checkTheMethod(Lesson& lesson) {
  int64_t milliseconds = 37;
  const double joules = joulesPerRun("a simulated meter", [&]() -> Reading {
    const int64_t updates = ++milliseconds / 100;
    return {30.0 * double(updates), 10.0 * double(milliseconds), 1e-3 * double(milliseconds)};
  });
  lesson.require(std::abs(joules - 0.03) < 1e-9,
                 "the window recovers a simulated meter's 30 mJ a run");
}

// A batch is about a millisecond's worth of runs in one CUDA graph, so the host never falls behind.
double meterPlan(const EnergyMeter& meter, cudaStream_t stream, const Step& step,
                 double microseconds) {
  const int runs = int(std::clamp(1000 / microseconds, 1.0, 200.0));
  const Launch runOnce = [&] { step.launch(); };
  const GraphInstance captured = captureRepeats(stream, runOnce, runs);
  const Launch runBatch = [&] { CHECK(cudaGraphLaunch(captured.get(), stream)); };
  Batch::Queue queue(meter, stream, {runBatch, runs, runs * microseconds});
  const std::string work = formatted("engine %ld", step.engine());
  return joulesPerRun(work, [&] { return queue.poll(); });
}

void printContenders(const std::vector<Contender>& contenders) {
  Table table("Energy of the contenders",
              {"contender", "engine", "µs", "mJ a run", "saving %", "noise %"});
  for (size_t i = 0; i < contenders.size(); ++i) {
    const Contender &each = contenders[i], &fastest = contenders.front();
    table.add({std::to_string(i + 1), std::to_string(each.trial.plan.config.engineIndex),
               cell(each.trial.microseconds), cell(1e3 * each.joules(), "%.3f"),
               cell(100 * savingOf(each, fastest)), cell(100 * noiseOf(each, fastest))});
  }
  table.print();
}

struct Options {
  ConvolutionShape shape;
  EnergyRule rule;
};

void walk(Lesson& lesson, const Options& options) {
  takeGpuAlone();  // the meter reads the whole card
  const auto& [shape, rule] = options;
  checkTheMethod(lesson);
  const Target& target = lesson.target();

  // 1. Tensors. The data is random: zeros switch fewer transistors, and understate the energy.
  const auto type = CUDNN_DATA_HALF;
  const DeviceTensor x = lesson.input("x", type, nhwc(shape.x), uniform(shape.x, kInputSeed));
  const DeviceTensor w = lesson.input("w", type, nhwc(shape.w), uniform(shape.w, kWeightSeed));
  const DeviceTensor y = lesson.output("y", type, nhwc(shape.y()));

  // 2. The operation and the graph.
  Step step("convolution");
  step.add(convolutionForward(convolutionMath(shape), step.reads('x', x), step.reads('w', w),
                              step.writes('y', y)));
  const Descriptor graph = step.graph(target);

  // 3. Heuristics. Time is cheap to measure, so it narrows the field first. The fastest are timed
  // again, in turns, and must give the first-ranked plan's results: doing nothing is frugal too.
  const Tuner tuner(target, step);
  const Tuning ranked = autotune(target, allConfigs(target, graph), {.milliseconds = 500}, tuner);
  const PlanCheck isRight = [&](const Plan& plan) { return tuner.agree(plan, ranked.heuristic); };
  const Tuning confirmed = confirmedTrials(ranked, rule.contenders, tuner, isRight);

  // 4. Plan: the fastest, unless one that is nearly as fast surely takes less energy.
  std::optional<EnergyMeter> meter;  // opened on first use, so that its absence is only a reason
  const EnergyChoice choice = chooseByEnergy(confirmed, rule, [&](const Trial& trial) {
    if (!meter) meter.emplace(currentPciBusId());
    Step contender = step;
    contender.bind(target, trial.plan);
    return meterPlan(*meter, lesson.gpu().stream(), contender, trial.microseconds);
  });
  if (!choice.contenders.empty()) printContenders(choice.contenders);
  std::printf("choice: engine %ld, of %zu plans timed; %s\n", choice.plan.config.engineIndex,
              ranked.trials.size(), choice.reason.c_str());
  step.bind(target, choice.plan);

  for (const bool exact : {false, true}) {
    // 5. Execute, on the random data and then on ±1.
    if (exact) x.write(signs(shape.x, 1));
    if (exact) w.write(signs(shape.w, 2));
    run(lesson, step);

    // 6. Check. The verdict rests on this, and never on a saving.
    const Array xValues = x.read(), wValues = w.read();
    const DotProducts sums = convolutionReference(shape, xValues, wValues);
    const Expected expected = (exact ? exactly : withinBound)(sums, type, step.notes());
    const Checked checked = lesson.check(exact ? "y on ±1" : "y", y, expected);

    // 7. Dump for PyTorch.
    lesson.dump("convolution", attributesOf(shape), {{"x", xValues}, {"w", wValues}},
                {{"y", checked}});
  }
}

Options readFlags(Flags& flags) {
  return {
      convolutionFlags(flags, {.x = {16, 256, 14, 14}, .w = {512, 256, 3, 3}, .prePad = {1, 1}}),
      {.contenders = flags.integer("contenders", 3, 1, 16, "the most plans to meter"),
       .rounds = flags.integer("rounds", 3, 2, 20, "windows for each of them")}};
}

}  // namespace

int main(int argc, char** argv) { return runLesson("24-energy", argc, argv, readFlags, walk); }
