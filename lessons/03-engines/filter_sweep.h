// --sweep-filters: every engine, on filters that no tolerance was fitted on.
#pragma once

#include "../../common/cudnn/convolution.h"
#include "../../common/cudnn/step.h"
#include "../../common/reference/convolution.h"
#include "../../common/run/dump_attributes.h"
#include "../../common/run/engine_names.h"
#include "../../common/support/table.h"
#include "faulty_engines.h"

namespace course {

// An engine's configuration with default knobs. Throws CudnnError if it does not take the graph.
using DefaultConfig =
    std::function<EngineConfig(const Target& target, const Descriptor& graph, int64_t index)>;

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
inline size_t tryEveryEngine(Lesson& lesson, const DefaultConfig& defaultConfig,
                             cudnnDataType_t type, int64_t size, Flags::LayoutMaker layout,
                             Findings& findings) {
  const Target& target = lesson.target();

  // An odd side leaves ragged tiles, and eight channels are the fewest that tensor cores take.
  const int64_t pad = (size - 1) / 2;
  const ConvolutionShape shape = {{2, 8, 23, 23}, {16, 8, size, size}, {pad, pad}};
  const std::string flags =
      formatted("--x 2,8,23,23 --w 16,8,%ld,%ld --pad %ld --dtype %s --layout %s", size, size, pad,
                numberType(type).name(), layout == nhwc ? "nhwc" : "nchw");
  const DeviceTensor x = lesson.output("x", type, layout(shape.x));
  const DeviceTensor w = lesson.output("w", type, layout(shape.w));
  const DeviceTensor y = lesson.output("y", type, layout(shape.y()));
  x.write(uniform(shape.x, kInputSeed));
  w.write(uniform(shape.w, kWeightSeed));
  const Array xValues = x.read(), wValues = w.read();
  const DotProducts sums = convolutionReference(shape, xValues, wValues);

  Step convolution("convolution");
  const Descriptor xTensor = convolution.reads('x', x);
  const Descriptor wTensor = convolution.reads('w', w);
  const Descriptor yTensor = convolution.writes('y', y);
  convolution.add(convolutionForward(convolutionMath(shape), xTensor, wTensor, yTensor));
  const Descriptor graph = convolution.graph(target);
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
      Step step = convolution;
      step.bind(target, plan);
      y.fillWithNan();
      step.launch();
      lesson.checkGuards();  // while the step still has its workspace
    } catch (const CudnnError& error) {
      finding.failed = true;
      lesson.require(false, label + " runs (" + shortened(oneLine(error.what()), 300) + ")");
      continue;
    }
    const Expected expected = withinBound(sums, type, notes);
    const bool isRanked = std::ranges::count(offered, index, &EngineConfig::engineIndex) > 0;
    if (!isRanked && reportsNonsense(lesson, label, y, expected)) continue;
    const Checked checked = lesson.checkQuietly(label, y, expected);
    addTo(finding, checked, sums);
    if (first) {
      lesson.dump("convolution", attributesOf(shape), {{"x", xValues}, {"w", wValues}},
                  {{"y", checked}});
    }
  }
  return plans.size();
}

inline bool filterSweepFlag(Flags& flags) {
  const bool sweep = flags.toggle("sweep-filters", "check every engine on filters of 1×1 to 7×7");
  if (sweep && flags.givenCount() > 1 + size_t(flags.has("gpu"))) {
    throw Invalid(
        "--sweep-filters has its own shapes, types and layouts, so takes no flag for them");
  }
  return sweep;
}

// Filters from 1×1 to 7×7, in three types and two layouts. A failure does not end the sweep.
inline void sweepFilters(Lesson& lesson, const DefaultConfig& defaultConfig) {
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
      plans += tryEveryEngine(lesson, defaultConfig, type, size, packed, findings);
      plans += tryEveryEngine(lesson, defaultConfig, type, size, nhwc, findings);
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
