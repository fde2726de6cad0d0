// The definitions for filter_sweep.h.
#pragma once

#include "../cudnn/convolution.h"
#include "../cudnn/core/inline.h"
#include "../cudnn/graph.h"
#include "../reference/convolution.h"
#include "../run/bound_plan.h"
#include "../run/describe.h"
#include "../run/dump_attributes.h"
#include "../run/engine_names.h"
#include "../support/table.h"
#include "faulty_engines.h"
#include "filter_sweep.h"

namespace course {
namespace filter_sweep {

inline constexpr int64_t kLargestFilter = 7;
inline constexpr int64_t kCompiledFilter = 5;  // compiling is slow, so it is done for one size

// The worst of one engine over both layouts.
struct Finding {
  NumericalNotes notes;
  bool gross = false;
  bool failed = false;
  double overTolerance = 0;
  double overEpsilonS = 0;
};
using Findings = std::map<int64_t, Finding>;

inline std::vector<EngineConfig> offeredConfigs(const Target& target, const Descriptor& graph) {
  std::vector<EngineConfig> configs = rankedConfigs(target, graph, CUDNN_HEUR_MODE_A, kWithTf32);
  for (const auto mode : {CUDNN_HEUR_MODE_B, CUDNN_HEUR_MODE_FALLBACK}) {
    std::ranges::copy(rankedConfigs(target, graph, mode, kWithTf32), std::back_inserter(configs));
  }
  return configs;
}

// By engine: the first of `configs` that builds or, if it has none there, its default one.
inline std::map<int64_t, Plan> planEveryEngine(const Target& target, const Descriptor& graph,
                                               std::vector<EngineConfig> configs,
                                               const DefaultConfig& defaultConfig, bool compile) {
  const auto engineCount = graph.get<int64_t>(CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT);
  for (int64_t index = 0; index < engineCount; ++index) {
    if (std::ranges::count(configs, index, &EngineConfig::engineIndex) > 0) continue;
    try {
      configs.push_back(defaultConfig(target, graph, index));
    } catch (const CudnnError&) {
      continue;  // most engines refuse any one graph
    } catch (const NoEngine&) {
      continue;  // the table of faults has it
    }
  }
  std::map<int64_t, Plan> plans;
  std::set<int64_t> compiled;
  for (const EngineConfig& config : configs) {
    if (plans.contains(config.engineIndex)) continue;
    if (config.has(CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION)) {
      if (!compile || !compiled.insert(config.engineIndex).second) continue;
    }
    try {
      plans.emplace(config.engineIndex, buildPlan(target, config));
    } catch (const CudnnError&) {
      continue;  // being ranked is no promise
    }
  }
  return plans;
}

inline void addTo(Finding& finding, const Checked& checked, const DotProducts& sums) {
  if (!checked.judged()) return;
  finding.failed |= !checked.comparison.held();
  finding.overTolerance = std::fmax(finding.overTolerance, checked.comparison.worstRatio);
  for (int64_t i = 0; i < sums.sample.size(); ++i) {
    const double error = std::abs(checked.result[sums.sample.position(i)] - sums.values[i]);
    finding.overEpsilonS = std::fmax(finding.overEpsilonS, error / (kEpsilon * sums.magnitudes[i]));
  }
}

// Returns the number of engines that took the problem.
inline size_t tryEveryEngine(Lesson& lesson, const Target& target,
                             const DefaultConfig& defaultConfig, cudnnDataType_t type, int64_t size,
                             Flags::LayoutMaker layout, Findings& findings) {
  // An odd side leaves ragged tiles, and eight channels are the fewest that tensor cores take.
  const int64_t pad = (size - 1) / 2;
  const ConvolutionShape shape = {{2, 8, 23, 23}, {16, 8, size, size}, {pad, pad}};
  const std::string flags =
      formatted("--x 2,8,23,23 --w 16,8,%ld,%ld --pad %ld --dtype %s --layout %s", size, size, pad,
                numberType(type).name(), layout == nhwc ? "nhwc" : "nchw");
  const BoundTensor x = {'x', lesson.output("x", type, layout(shape.x))};
  const BoundTensor w = {'w', lesson.output("w", type, layout(shape.w))};
  const BoundTensor y = {'y', lesson.output("y", type, layout(shape.y()))};
  x.tensor.write(uniform(shape.x, kInputSeed));
  w.tensor.write(uniform(shape.w, kWeightSeed));
  const Array xValues = x.tensor.read(), wValues = w.tensor.read();
  const DotProducts sums = convolutionReference(shape, xValues, wValues);

  const Descriptor graph = operationGraph(
      target, {convolutionForward(convolutionMath(shape), describe(x.uid, x.tensor),
                                  describe(w.uid, w.tensor), describe(y.uid, y.tensor))});
  const std::vector<EngineConfig> offered = offeredConfigs(target, graph);
  const auto plans =
      planEveryEngine(target, graph, offered, defaultConfig, size == kCompiledFilter);
  if (plans.empty()) lesson.require(false, "an engine takes " + flags);
  for (const auto& [index, plan] : plans) {
    const NumericalNotes& notes = plan.config.numericalNotes;
    const bool first = index == plans.begin()->first;
    Finding& finding = findings[index];
    finding.notes = notes;
    finding.gross = !sums.hasBoundFor(notes);
    if (!lesson.gpu().present() && !first) continue;  // the replay is the same for every engine

    const std::string label = formatted("engine %ld on %s", index, flags.c_str());
    try {
      BoundPlan(lesson, target, plan, {x, w}, {y}).run();
    } catch (const CudnnError& error) {
      finding.failed = true;
      lesson.require(false, label + " runs (" + shortened(oneLine(error.what()), 300) + ")");
      continue;
    }
    const Expected expected = withinBound(sums, type, notes);
    const bool isRanked = std::ranges::count(offered, index, &EngineConfig::engineIndex) > 0;
    if (!isRanked && reportsNonsense(lesson, label, y.tensor, expected)) continue;
    const Checked checked = lesson.checkQuietly(label, y.tensor, expected);
    addTo(finding, checked, sums);
    if (first) {
      lesson.dump("convolution", attributesOf(shape), {{"x", xValues}, {"w", wValues}},
                  {{"y", checked}});
    }
  }
  return plans.size();
}

}  // namespace filter_sweep

COURSE_INLINE bool filterSweepFlag(Flags& flags) {
  const bool sweep = flags.toggle("sweep-filters", "check every engine on filters of 1×1 to 7×7");
  if (sweep && flags.givenCount() > 1 + size_t(flags.has("gpu"))) {
    throw Invalid(
        "--sweep-filters has its own shapes, types and layouts, so takes no flag for them");
  }
  return sweep;
}

COURSE_INLINE void sweepFilters(Lesson& lesson, const Target& target,
                                const DefaultConfig& defaultConfig) {
  using namespace filter_sweep;
  std::printf("input sweep: filters of 1×1 to %ld×%ld, checksum %08x\n", kLargestFilter,
              kLargestFilter, crc32(npyBytes(uniform({2, 8, 23, 23}, kInputSeed))));
  Table table("Transforms and failures, by filter",
              {"type", "filter", "engine", "numerical notes", "tolerance", "error/tolerance",
               "error/(ε·S)", "result"});
  const bool ran = lesson.gpu().present();
  size_t plans = 0;
  for (const cudnnDataType_t type : {CUDNN_DATA_FLOAT, CUDNN_DATA_HALF, CUDNN_DATA_BFLOAT16}) {
    if (type == CUDNN_DATA_BFLOAT16 && lesson.gpu().capability() < kAmpere) {
      std::puts("bf16: skipped, since it needs Ampere or newer");
      continue;
    }
    for (int64_t size = 1; size <= kLargestFilter; ++size) {
      Findings findings;
      plans += tryEveryEngine(lesson, target, defaultConfig, type, size, packed, findings);
      plans += tryEveryEngine(lesson, target, defaultConfig, type, size, nhwc, findings);
      for (const auto& [index, found] : findings) {
        const bool transform = usesTransform(found.notes);
        if (!transform && !found.failed) continue;
        const char* bound = transform ? "fitted" : "derived";
        const char* success = ran ? "ok" : "planned";
        table.add({numberType(type).name(), formatted("%ld×%ld", size, size), std::to_string(index),
                   namesOf(found.notes), found.gross ? "gross check" : bound,
                   ran ? cell(found.overTolerance, "%.3f") : "-",
                   ran ? cell(found.overEpsilonS) : "-", found.failed ? "FAILED" : success});
      }
    }
  }
  table.print();
  std::printf("sweep: %zu plans %s\n", plans, ran ? "run and checked" : "built");
}

}  // namespace course
