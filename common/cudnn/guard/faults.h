// The graphs that cuDNN takes and then gets wrong. docs/faults.md is made from this table.
#pragma once

#include <limits>

#include "attention_form.h"
#include "platform.h"

namespace course {

// What a fault's pattern is matched against.
struct GraphReading {
  explicit GraphReading(GraphForm form) : graph(std::move(form)), attention(attentionIn(graph)) {}

  GraphForm graph;
  std::optional<AttentionForm> attention;
};

// The engines that have a fault. An index means something only for one kind of graph.
struct FaultyEngines {
  enum Kind { kAll, kCompiled, kPrecompiled } kind = kAll;
  Dims indices = {};  // of that kind, only these

  bool include(int64_t index, bool compiled) const;
};

// From the first up to, and without, the last.
struct Interval {
  size_t from = 0, until = std::numeric_limits<size_t>::max();

  bool includes(size_t value) const { return from <= value && value < until; }
  bool ends() const { return until != Interval().until; }
};

struct CudnnFault {
  // The worst that it does. After kKernelFault, which may be a hang, a process cannot use the GPU
  // again, and kCrash comes while planning, so cuDNN is not even asked.
  enum Harm { kWrongResult, kKernelFault, kCrash };

  std::string name;
  std::string pattern;  // in words
  bool (*matches)(const GraphReading&);
  FaultyEngines engines = {};
  std::string effect;
  std::string instead = {};  // the form that works
  std::string shownBy;       // a command
  std::string source = "make conform";
  Harm harm = kWrongResult;

  // If the engine only rounds more than it admits, it gets this note and is not passed over.
  std::optional<cudnnBackendNumericalNote_t> missingNote = {};

  // A fault holds for every card and release, until a run shows otherwise.
  Interval capabilities = {};
  std::vector<Interval> releases = {{}};

  bool holdsOn(const CardAndRelease& platform) const;

  // One line: what cuDNN would misread, and what to write instead.
  std::string refusal() const;
};

const std::vector<CudnnFault>& knownFaults();

std::vector<const CudnnFault*> faultsOf(const GraphReading& reading,
                                        const CardAndRelease& platform);

// Every engine that takes the graph would get it wrong.
struct KnownFault : NoEngine {
  explicit KnownFault(const CudnnFault& fault) : NoEngine(fault.refusal()), fault(&fault) {}

  const CudnnFault* fault;
};

// Throws KnownFault or, if a later release mends it, NeedsOtherCudnn.
[[noreturn]] void refuseFor(const CudnnFault& fault);

}  // namespace course

#ifndef COURSE_COMPILED
#include "fault_table-inl.h"
#include "faults-inl.h"
#endif
