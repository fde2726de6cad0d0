// --bench: a step of GPT-2 124M on 16×1024 tokens.
#pragma once

#include <numeric>

#include "../../common/cudnn/pointwise_parameters.h"
#include "../../common/gpt2/profile.h"
#include "../../common/reference/block_steps.h"
#include "../../common/reference/matmul.h"
#include "../../common/run/steps.h"
#include "../../common/support/table.h"
#include "steps_by_name.h"
#include "training.h"
#include "training_reference.h"

namespace course::gpt2 {

// Under a causal mask the first tokens see no others, so their reference is cheap. A loss is the
// difference of two logits' worth, and gets twice their budget.
inline void checkFirstLosses(Lesson& lesson, const Training& training, const Checkpoint& start,
                             const Examples& examples) {
  constexpr int64_t kChecked = 8;
  const Shape& shape = start.shape;
  const ReadWeights read = readerOf(start.weights);
  const Dims first(examples.tokens.begin(), examples.tokens.begin() + kChecked);
  Dims rows(kChecked);
  std::iota(rows.begin(), rows.end(), 0);
  const Array logits = logitsAt(rows, shape, read, forwardReference(shape, read, {first}));
  const double budget =
      withinBudget({logits.dims, {}}, logits.values, forwardRoundings(shape), kType)
          .elements[0]
          .error;
  const double share = 1 / double(training.sizes.rows());
  const Expected expected =
      expect({{kChecked}, {}}, "twice the logits' budget", [&](const Index& at) {
        const double loss =
            logSumExp(logits, at[0]) - rowOf(logits, 0, at[0])[examples.targets[at[0]]];
        return Bounded{share * loss, share * 2 * budget};
      });
  const Checked checked =
      lesson.check("step", training.losses.view("losses", packed({kChecked})), expected);
  lesson.dump("gpt2_first_losses",
              {{"model", storedForCrossCheck(start).string()}, {"count", kChecked}},
              {{"tokens", flatArray(examples.tokens)}, {"targets", flatArray(examples.targets)}},
              {{"losses", checked}});
}

// `fused` is the step's own graph, dx = (dy·w)·GELU'(x). The other way keeps dy·w in `between`.
inline void compareGeluGradients(Lesson& lesson, const NetworkOptions& planning, const Step& fused,
                                 const DeviceTensor& between) {
  const Step product = linear("down: data gradient", fused.tensor('a'), fused.tensor('b'), between);
  Step slope("GELU's gradient");
  const Descriptor x = slope.reads('x', fused.tensor('x')), dy = slope.reads('y', between);
  slope.add(activationBackward({.mode = CUDNN_POINTWISE_GELU_APPROX_TANH_BWD}, x, dy,
                               slope.writes('X', fused.tensor('c'))));

  const std::vector<std::pair<std::string, Steps>> ways = {
      {"in the matmul's epilogue", {fused}}, {"as a second kernel", {product, slope}}};
  Table table("Where GELU's gradient goes", {"GELU's gradient", "µs, with the matmul"});
  for (const auto& [name, steps] : ways) {
    const Network way(lesson.target(), steps, planning);
    table.add({name, cell(timeOf(lesson, name, way.steps()))});
  }
  table.print();
}

// Prints the step's start-up, memory, time and pieces, and checks the first tokens' losses.
inline void benchmarkTraining(Lesson& lesson, const PlanFlags& flags,
                              Steps (*stepsOf)(const Training&)) {
  if (!lesson.gpu().present()) throw Skip("--bench needs a GPU");
  const Target& target = lesson.target();  // its handle is no part of the start-up or the memory
  takeGpuAlone();                          // nor is another run
  const Stopwatch watch;
  const double freeBefore = freeGigabytes();
  const TrainingSizes sizes = {kGpt2Small, 16, kGpt2Small.context, flags.deterministic};
  const int needed = flags.tune ? 12 : 10;  // the tuner writes to a second copy of the logits
  if (freeBefore < needed) throw Skip(formatted("--bench needs %d GB of the GPU's memory", needed));
  const Checkpoint start = seededCheckpoint(sizes.shape, kWeightSeed);
  const Examples examples = randomExamples(sizes, kInputSeed);
  const Training training(lesson, sizes);
  training.load(start);
  training.feed(examples, Schedule::at(0, 1e-4));
  const Steps steps = stepsOf(training);
  PlanCache cache = openPlanCache(lesson);
  const NetworkOptions planning = networkOptions(lesson.gpu(), cache, flags);
  Network network(target, steps, planning);
  network.launch();
  const Totals first = training.optimizer.totals();
  printSources(cache);
  std::printf("start-up: %.2f s from an open GPU to the end of the first step\n",
              watch.milliseconds() / 1e3);
  std::printf("memory: %.2f GB\n", freeBefore - freeGigabytes());
  checkFirstLosses(lesson, training, start, examples);

  const double microseconds = lesson.time("step", [&] { network.enqueue(); }).value();
  std::printf("step: %.0f µs, %.0f tokens a second, in a CUDA graph of %zu nodes\n", microseconds,
              1e6 * double(sizes.rows()) / microseconds, network.nodeCount());
  std::printf("step, on one stream: %.0f µs\n",
              timeOf(lesson, "on one stream", network.steps()).value());
  printPieces(lesson, "Pieces of a step", network.steps(),
              measuredCeilings(lesson, training.weights.flat), neededWork);
  const Totals last = training.optimizer.totals();
  std::printf("on its one batch the loss went from %.3f to %.3f\n", first.loss, last.loss);
  lesson.require(last.finite() && last.loss < first.loss, "the timed steps lowered the loss");

  // The last block's gradients come first. The step is done with that block's hidden layer.
  const Step& fused = *firstNamed(steps, "down: data gradient and GELU's");
  compareGeluGradients(lesson, planning, fused, training.kept.back().hidden);
  if (flags.tune) timeUntuned(lesson, "step", steps);
}

}  // namespace course::gpt2
