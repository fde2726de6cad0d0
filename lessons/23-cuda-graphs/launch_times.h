// What launching costs, step by step and as a CUDA graph: the lesson's two tables. Needs a GPU.
#pragma once

#include "../../common/run/steps.h"
#include "../../common/support/table.h"

namespace course {

struct IterationTime {
  double host;  // microseconds for which the launching thread is busy
  double wall;  // microseconds until the GPU has finished too
};

// Rounds are short, because a launch blocks once CUDA's queue is full, and would time the GPU.
inline IterationTime iterationTime(cudaStream_t stream, const Launch& iteration) {
  constexpr int kRounds = 9, kIterations = 50;
  std::vector<double> host, wall;
  COURSE_CHECK(cudaStreamSynchronize(stream));
  for (int round = 0; round < kRounds; ++round) {
    const Stopwatch watch;
    for (int i = 0; i < kIterations; ++i) iteration();
    host.push_back(1e3 * watch.milliseconds() / kIterations);
    COURSE_CHECK(cudaStreamSynchronize(stream));
    wall.push_back(1e3 * watch.milliseconds() / kIterations);
  }
  return {medianOf(host), medianOf(wall)};
}

inline void printIterationTimes(cudaStream_t stream, const Launch& stepByStep,
                                const Launch& replay) {
  const IterationTime direct = iterationTime(stream, stepByStep);
  const IterationTime replayed = iterationTime(stream, replay);
  Table table("One iteration", {"launched", "host µs", "wall µs"});
  table.add({"step by step", cell(direct.host), cell(direct.wall)});
  table.add({"as a graph", cell(replayed.host), cell(replayed.wall)});
  table.print();
  std::printf("the graph cuts the host's time %.1f×\n", direct.host / replayed.host);
}

inline void printStepTimes(Lesson& lesson, const Steps& steps) {
  Table table("Each step", {"step", "between events µs", "alone µs"});
  const std::vector<double> inPlace = stepMicroseconds(lesson.gpu().stream(), steps);
  for (size_t i = 0; i < steps.size(); ++i) {
    const Step& step = steps[i];
    table.add({step.name(), cell(inPlace[i]), cell(timeOf(lesson, step.name(), step))});
  }
  table.print();
}

}  // namespace course
