// A list of steps with their plans, as one CUDA graph.
#pragma once

#include "../cudnn/cuda_graph.h"
#include "planner.h"

namespace course::gpt2 {

// What the card can do in a microsecond.
struct Ceilings {
  double flops, bytes;
};

class Program {
 public:
  // On a GPU this also runs each step that does not advance anything, so that the next is tuned on
  // real values and nothing is left to load during the capture.
  Program(Planner& planner, Steps steps);

  // One launch of the CUDA graph. With no GPU, the steps are replayed one by one.
  void launch() const;

  // Step by step, up to and with the first of that name.
  void runThrough(const std::string& name) const;

  // Runs the steps that do not advance anything, and checks each on its real input. The first of
  // each name is dumped.
  void checkEachStep(const std::string& title) const;

  // Both run every step many times, and need a GPU.
  double time(const std::string& label) const;
  void printProfile(const std::string& title, const Ceilings& ceilings) const;

  size_t nodeCount() const { return graph_ ? graph_->nodeCount() : 0; }

 private:
  void run(size_t step) const;
  void runAll() const;
  std::string engineOf(size_t step) const;

  const Planner* planner_;
  Steps steps_;
  std::vector<std::optional<ReadyPlan>> plans_;  // none for a kernel of the course's own
  std::optional<CudaGraph> graph_;
};

// Times the steps on their first-ranked plans, which `make bench` compares with the tuned ones.
void timeUntuned(Planner& untuned, const std::string& label, const Steps& steps);

}  // namespace course::gpt2

#ifndef COURSE_COMPILED
#include "program-inl.h"
#endif
