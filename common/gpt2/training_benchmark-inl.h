// The definitions for training_benchmark.h.
#pragma once

#include <numeric>

#include "../cudnn/core/inline.h"
#include "../reference/block_steps.h"
#include "../reference/matmul.h"
#include "../support/table.h"
#include "ceilings.h"
#include "tasks.h"
#include "training_benchmark.h"
#include "training_reference.h"

namespace course::gpt2 {

inline double freeGigabytes() {
  size_t free = 0, total = 0;
  COURSE_CHECK(cudaMemGetInfo(&free, &total));
  return double(free) / 1e9;
}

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

// The step takes the first way. The second borrows a buffer that the step is done with.
inline void compareGeluGradients(Planner& planner, const Training& t) {
  const DeviceTensor &w = t.weights.blocks[0].down.weights, &x = t.kept[0].beforeGelu;
  const DeviceTensor& between = t.kept[0].hidden;
  const std::vector<std::pair<std::string, Steps>> ways = {
      {"in the matmul's epilogue", {productAndGeluGradient(t.dStream, w, x, t.dHidden)}},
      {"as a second kernel",
       {product("down: data gradient", t.dStream, w, between),
        geluGradient(between, x, t.dHidden)}}};
  Table table("Where GELU's gradient goes", {"GELU's gradient", "µs, with the matmul"});
  for (const auto& [name, steps] : ways)
    table.add({name, cell(Program(planner, steps).time(name))});
  table.print();
}

COURSE_INLINE void benchmarkTraining(Lesson& lesson, const Target& target, const Planning& planning,
                                     TrainingSteps stepsOf) {
  if (!lesson.gpu().present()) throw Skip("--bench needs a GPU");
  takeGpuAlone();  // or another run would count toward the start-up and the memory
  const Stopwatch watch;
  const double freeBefore = freeGigabytes();
  const TrainingSizes sizes = {kGpt2Small, 16, kGpt2Small.context, planning.deterministic};
  if (freeBefore < 10) throw Skip("--bench needs 10 GB of the GPU's memory");
  const Checkpoint start = seededCheckpoint(sizes.shape, kWeightSeed);
  const Examples examples = randomExamples(sizes, kInputSeed);
  const Training training(lesson, sizes);
  training.load(start);
  training.feed(examples, Schedule::at(0, 1e-4));
  Planner planner(lesson, target, planning);
  const Program program(planner, stepsOf(training));
  program.launch();
  const Totals first = training.optimizer.totals();
  planner.printSources();
  std::printf("start-up: %.2f s from an open GPU to the end of the first step\n",
              watch.milliseconds() / 1e3);
  std::printf("memory: %.2f GB\n", freeBefore - freeGigabytes());
  checkFirstLosses(lesson, training, start, examples);

  const double microseconds = program.time("step");
  std::printf("step: %.0f µs, %.0f tokens a second, in a CUDA graph of %zu nodes\n", microseconds,
              1e6 * double(sizes.rows()) / microseconds, program.nodeCount());
  program.printProfile("Pieces of a step", measuredCeilings(lesson, target, training.weights));
  const Totals last = training.optimizer.totals();
  std::printf("on its one batch the loss went from %.3f to %.3f\n", first.loss, last.loss);
  lesson.require(last.finite() && last.loss < first.loss, "the timed steps lowered the loss");
  compareGeluGradients(planner, training);
  if (planning.tune) {
    Planner untuned(lesson, target, {});
    timeUntuned(untuned, "step", stepsOf(training));
  }
}

}  // namespace course::gpt2
