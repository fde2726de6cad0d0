// Stands between cuDNN's engines and every plan: it reads the graph, and admits the configurations
// that attention's rules, the table of faults and the policy all allow.
#pragma once

#include <memory>

#include "../core/notes.h"
#include "../core/policy.h"
#include "faults.h"

namespace course {

// A configuration, with what its engine says about itself and what that means for its graph.
struct EngineConfig {
  Descriptor descriptor;
  int64_t engineIndex;
  std::vector<cudnnBackendNumericalNote_t> numericalNotes;
  std::vector<cudnnBackendBehaviorNote_t> behaviorNotes;

  std::shared_ptr<const GraphReading> reading = {};
  bool roundsToTf32 = false;  // this graph's fp32 factors, whether a note says so or not
  bool varies = false;        // its bits may change from run to run
  const CudnnFault* fault = nullptr;

  bool has(cudnnBackendNumericalNote_t note) const {
    return std::ranges::count(numericalNotes, note) > 0;
  }

  bool has(cudnnBackendBehaviorNote_t note) const {
    return std::ranges::count(behaviorNotes, note) > 0;
  }

  bool compiles() const { return has(CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION); }
};

bool permits(const PlanPolicy& policy, const EngineConfig& config);

// Of a profile's card or, without a profile, of the current GPU.
CardAndRelease platformFor(const std::optional<Descriptor>& profile);

using Knobs = std::map<cudnnBackendKnobType_t, int64_t>;

struct PinnedEngine {
  int64_t index;
  Knobs knobs;
};

// For one graph.
class PlanGuard {
 public:
  // Throws NoEngine for a graph that cuDNN must not even be asked about.
  PlanGuard(GraphForm graph, const CardAndRelease& platform, PlanPolicy policy);

  const GraphReading& reading() const { return *reading_; }
  bool multipliesFp32() const { return multipliesFp32_; }

  // Whether no engine can be trusted to give the same bits on every run, whatever its notes.
  bool alwaysVaries() const;

  // Where that holds of every engine but one.
  std::optional<PinnedEngine> onlyDeterministicEngine() const;

  // Nothing if the configuration is turned away.
  std::optional<EngineConfig> admit(const Descriptor& config);

  // The same, for one whose notes have been read.
  std::optional<EngineConfig> admit(EngineConfig config);

  // For when no plan came of it: throws NoEngine with the reason, if any was turned away.
  void refuseIfToBlame() const;

 private:
  bool roundsToTf32(const EngineConfig& config) const;

  std::shared_ptr<const GraphReading> reading_;
  CardAndRelease platform_;
  PlanPolicy policy_;
  std::vector<const CudnnFault*> faults_;
  bool multipliesFp32_;
  std::optional<EngineConfig> turnedAway_;  // one with no fault, if there was such a one
};

// For a configuration that was made by hand, or belongs to a loaded plan. It finds its graph and
// its card by itself. Throws NoEngine if the guard turns it away.
EngineConfig inspect(const Descriptor& config, const PlanPolicy& policy = {});

}  // namespace course

#ifndef COURSE_COMPILED
#include "guard-inl.h"
#endif
