// --bench: a step of ResNet-50 on 256 pictures of 224×224.
#pragma once

#include <numeric>

#include "../../common/cases/kept_plans.h"
#include "../../common/cases/pieces.h"
#include "checks.h"
#include "pictures.h"

namespace course::training {

// A batch of copies has the statistics of the few pictures that it repeats. So the reference needs
// only those.
inline constexpr int64_t kDistinctPictures = 4;

inline void feedCopies(const Training& t, const Examples& few) {
  const Layout layout = nhwc(few.pictures.dims);
  for (int64_t first = 0; first < t.net.sizes.batch; first += kDistinctPictures) {
    t.pictures.view("pictures", layout, first * layout.strides[0]).write(few.pictures);
    t.labels.view("labels", packed({kDistinctPictures}), first).write(few.labels);
  }
}

inline void checkLosses(Lesson& lesson, const Training& t, const Parameters& start,
                        const Examples& few) {
  Sizes sizes = t.net.sizes;
  const int64_t last = std::exchange(sizes.batch, kDistinctPictures) - kDistinctPictures;
  const Array pictures = t.pictures.view("pictures", nhwc(few.pictures.dims)).read();
  const Reference reference(Architecture(sizes), start, pictures, few.labels);
  const DeviceTensor losses = t.losses.view("losses", packed({kDistinctPictures}), last);
  lesson.dump("resnet_losses", attributesOf(sizes),
              {{"filters", start.filters},
               {"scales", start.scales},
               {"biases", start.biases},
               {"pictures", pictures},
               {"labels", few.labels}},
              {{"losses", lesson.check("step", losses, reference.losses())}});
}

inline double meanOf(const Array& values) {
  return std::reduce(values.values.begin(), values.values.end()) / double(values.size());
}

// Prints the step's start-up, memory, time and pieces, and checks its first losses.
inline void benchmarkTraining(Lesson& lesson, Planning planning,
                              Steps (*stepsOf)(const Training&)) {
  constexpr double kNeededGigabytes = 14;  // the tuner writes to copies
  const Sizes sizes = {
      .batch = 256, .side = 224, .width = 64, .blocks = {3, 4, 6, 3}, .classes = 1000};
  if (!lesson.gpu().present()) throw Skip("--bench needs a GPU");
  const Target& target = lesson.target();  // its handle is no part of the start-up or the memory
  const Stopwatch watch;
  const double freeBefore = freeGigabytes();
  if (freeBefore < kNeededGigabytes)
    throw Skip(formatted("--bench needs %.0f GB of the GPU's memory", kNeededGigabytes));

  const Training t(lesson, sizes);
  const Examples few = examplesOf(0, kDistinctPictures, sizes.side);
  feedCopies(t, few);
  t.optimizer.load(seededParameters(t.net));
  t.optimizer.setRate(1e-3);
  t.optimizer.setLossScale(1024);
  const Parameters start = parametersOf(t);
  const Steps steps = stepsOf(t);
  PlanCache cache = keptPlans(target, "resnet-training-plans");
  Network network(target, steps, {.planning = planning, .cache = &cache, .rehearse = true});
  network.launch();
  const double firstLoss = meanOf(t.losses.read());
  std::printf("start-up: %.1f s from an open GPU to the end of the first step; %d plans built\n",
              watch.milliseconds() / 1e3, cache.count("built"));
  std::printf("memory: %.2f GB\n", freeBefore - freeGigabytes());
  checkLosses(lesson, t, start, few);

  const auto printTime = [&](const std::string& label, const Network& timed) {
    const double microseconds = timeOf(lesson, label, timed.steps()).value();
    std::printf("%s: %.0f µs, %.0f pictures a second\n", label.c_str(), microseconds,
                1e6 * double(sizes.batch) / microseconds);
  };
  printTime("step", network);
  printPieces(lesson, "Pieces of a step", network.steps(), measuredCeilings(lesson, t.stem.norm.x));
  const double lastLoss = meanOf(t.losses.read());
  std::printf("on its one batch the loss went from %.3f to %.3f\n", firstLoss, lastLoss);
  lesson.require(lastLoss < firstLoss && t.optimizer.lossScale().skippedSteps == 0,
                 "no timed step was skipped, and they lowered the loss");
  if (!std::exchange(planning.tune, false)) return;
  printTime("step, untuned", Network(target, steps, {.planning = planning, .cache = &cache}));
}

}  // namespace course::training
