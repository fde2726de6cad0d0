// Lesson 03: engines, knobs and notes, and what the heuristics choose from.
//
// Builds on lesson 02, whose Descriptor, Step and functions now come from common/cudnn/. New here:
// the three heuristic modes, knobs, behaviour notes, asking an engine directly, and a configuration
// made by hand.

#include "../../common/cases/shape_flags.h"
#include "../../common/cudnn/convolution.h"
#include "../../common/cudnn/refusal_log.h"
#include "../../common/cudnn/step.h"
#include "../../common/reference/convolution.h"
#include "../../common/run/dump_attributes.h"
#include "../../common/run/engine_names.h"
#include "../../common/support/table.h"
#include "faulty_engines.h"
#include "filter_sweep.h"

using namespace course;

namespace {

// ---- New backend calls; these move to common/cudnn/knobs.h ----

// A knob is one tuning choice of an engine: a tile size, a pipeline depth, a split of the sum.
using Knobs = std::map<cudnnBackendKnobType_t, int64_t>;

struct KnobRange {
  cudnnBackendKnobType_t type;
  int64_t least;
  int64_t most;
  int64_t step;
};

Knobs knobsOf(const EngineConfig& config) {
  Knobs knobs;
  for (const Descriptor& choice :
       config.descriptor.get(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES,
                             CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR, CUDNN_KNOB_TYPE_COUNTS)) {
    knobs[choice.get<cudnnBackendKnobType_t>(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE)] =
        choice.get<int64_t>(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE);
  }
  return knobs;
}

// Known before the plan is built, so a cap on it wastes no compile time.
int64_t workspaceOf(const EngineConfig& config) {
  return config.descriptor.get<int64_t>(CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE);
}

// Throws CudnnError if this engine does not take the graph. The reason goes to a RefusalLog.
Descriptor makeEngine(const Target& target, const Descriptor& graph, int64_t index) {
  Descriptor engine(CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  engine.set(CUDNN_ATTR_ENGINE_OPERATION_GRAPH, graph);
  engine.set(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, index);
  if (target.profile()) engine.set(CUDNN_ATTR_ENGINE_DEVICEPROP, *target.profile());
  engine.finalize();
  return engine;
}

std::vector<KnobRange> knobRanges(const Descriptor& engine) {
  std::vector<KnobRange> ranges;
  for (const Descriptor& info :
       engine.get(CUDNN_ATTR_ENGINE_KNOB_INFO, CUDNN_BACKEND_KNOB_INFO_DESCRIPTOR,
                  CUDNN_KNOB_TYPE_COUNTS)) {
    ranges.push_back({info.get<cudnnBackendKnobType_t>(CUDNN_ATTR_KNOB_INFO_TYPE),
                      info.get<int64_t>(CUDNN_ATTR_KNOB_INFO_MINIMUM_VALUE),
                      info.get<int64_t>(CUDNN_ATTR_KNOB_INFO_MAXIMUM_VALUE),
                      info.get<int64_t>(CUDNN_ATTR_KNOB_INFO_STRIDE)});
  }
  return ranges;
}

// Values that are each in range may still be refused together.
Descriptor configDescriptor(const Descriptor& engine, const Knobs& knobs) {
  std::vector<Descriptor> choices;
  for (const auto& [type, value] : knobs) {
    Descriptor& choice = choices.emplace_back(CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR);
    choice.set(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, type);
    choice.set(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, value);
    choice.finalize();
  }
  Descriptor config(CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
  config.set(CUDNN_ATTR_ENGINECFG_ENGINE, engine);
  if (!choices.empty()) config.set(CUDNN_ATTR_ENGINECFG_KNOB_CHOICES, choices);
  config.finalize();
  return config;
}

// `inspect` reads the engine's notes. It throws NoEngine if the policy forbids them, or if the
// engine is known to get this graph wrong.
EngineConfig makeConfig(const Descriptor& engine, const Knobs& knobs,
                        const PlanPolicy& policy = {}) {
  return inspect(configDescriptor(engine, knobs), policy);
}

// ---- The tour ----

// By default the library leaves out engines that round fp32 to TF32, or are known to be wrong.
// This tour is of all that cuDNN has.
EngineConfig defaultConfig(const Target& target, const Descriptor& graph, int64_t index) {
  return makeConfig(makeEngine(target, graph, index), {}, kEvenKnownFaults);
}

struct Options {
  ConvolutionShape shape;
  cudnnDataType_t type;
  Flags::LayoutMaker layout;
  int64_t workspaceCap;
  bool sweep;
};

template <class T>
using Named = std::vector<std::pair<std::string, T>>;

// A is a quick guess, B a slower and perhaps better one, FALLBACK the engines of last resort.
// Returns every configuration that any of them names, once, with its mode and rank.
Named<EngineConfig> everyRankedConfig(const Target& target, const Descriptor& graph) {
  Table table("Heuristic modes", {"mode", "configurations", "new ones", "query ms"});
  std::set<std::pair<int64_t, Knobs>> seen;
  Named<EngineConfig> distinct;
  for (const auto& [name, mode] : {std::pair{"A", CUDNN_HEUR_MODE_A},
                                   {"B", CUDNN_HEUR_MODE_B},
                                   {"FALLBACK", CUDNN_HEUR_MODE_FALLBACK}}) {
    const Stopwatch query;
    const std::vector<EngineConfig> configs = rankedConfigs(target, graph, mode, kEvenKnownFaults);
    const double queryMs = query.milliseconds();
    const size_t before = distinct.size();
    for (size_t rank = 0; rank < configs.size(); ++rank) {
      const bool isNew = seen.emplace(configs[rank].engineIndex, knobsOf(configs[rank])).second;
      if (isNew) distinct.emplace_back(formatted("%s %zu", name, rank), configs[rank]);
    }
    table.add({name, std::to_string(configs.size()), std::to_string(distinct.size() - before),
               cell(queryMs)});
  }
  table.print();
  return distinct;
}

// Being ranked is no promise, so some may not build.
std::vector<Plan> buildEach(const Target& target, const Named<EngineConfig>& configs) {
  Table table("Configurations", {"rank", "engine", "knobs", "numerical notes", "behaviour notes",
                                 "workspace", "build ms"});
  std::vector<Plan> plans;
  for (const auto& [rank, config] : configs) {
    std::string buildMs;
    try {
      const Stopwatch build;
      plans.push_back(buildPlan(target, config));
      buildMs = cell(build.milliseconds());
    } catch (const CudnnError& error) {
      buildMs = cudnnGetErrorString(error.status);
    }
    table.add({rank, std::to_string(config.engineIndex), namesOf(knobsOf(config)),
               namesOf(config.numericalNotes), namesOf(config.behaviorNotes),
               std::to_string(workspaceOf(config)), buildMs});
  }
  if (plans.empty()) throw NoEngine(shortened(lastCudnnError(), 200));
  table.print();
  return plans;
}

// What some filters would leave of the ranked list.
void printFilters(const std::vector<Plan>& ranked, int64_t workspaceCap) {
  // A policy is a filter on the ranked list.
  using Config = const EngineConfig&;
  const auto fits = [&](Config c) { return workspaceOf(c) <= workspaceCap; };
  const Named<ConfigFilter> filters = {
      {"none", anyEngine},
      {"no TF32", [](Config c) { return !c.roundsToTf32; }},
      {"only Winograd", [](Config c) { return c.has(CUDNN_NUMERICAL_NOTE_WINOGRAD); }},
      {"only FFT", [](Config c) { return c.has(CUDNN_NUMERICAL_NOTE_FFT); }},
      {"neither of those", sumsProducts},
      {formatted("workspace up to %ld", workspaceCap), fits}};

  Table table("Filters", {"filter", "configurations left", "first engine"});
  for (const auto& [name, keeps] : filters) {
    const auto first = std::ranges::find_if(ranked, keeps, &Plan::config);
    table.add({name, std::to_string(std::ranges::count_if(ranked, keeps, &Plan::config)),
               first == ranked.end() ? "-" : std::to_string(first->config.engineIndex)});
  }
  table.print();
}

// An index and its knobs are all there is to a configuration, so they are what to store. They hold
// only for this graph, this kind of GPU and this cuDNN version.
Plan rebuildByHand(Lesson& lesson, const Descriptor& graph, const EngineConfig& original) {
  const Target& target = lesson.target();
  const Descriptor engine = makeEngine(target, graph, original.engineIndex);
  for (const auto& [type, least, most, step] : knobRanges(engine)) {
    std::printf("engine %ld has the knob %s, from %ld to %ld in steps of %ld\n",
                original.engineIndex, nameOf(type).c_str(), least, most, step);
  }
  const EngineConfig copy = makeConfig(engine, knobsOf(original), kEvenKnownFaults);
  lesson.require(knobsOf(copy) == knobsOf(original) && workspaceOf(copy) == workspaceOf(original),
                 "the hand-made configuration equals the ranked one");
  return buildPlan(target, copy);
}

bool usesEngine(const std::vector<Plan>& plans, int64_t index) {
  return std::ranges::any_of(plans,
                             [&](const Plan& plan) { return plan.config.engineIndex == index; });
}

// A row for each reason, with the engines that gave it.
void printRefusals(const std::map<int64_t, std::string>& reasonByEngine) {
  std::map<std::string, std::vector<std::string>> enginesByReason;
  for (const auto& [index, logged] : reasonByEngine) {
    const std::string reason = oneLine(logged);
    // What follows " at: " or " (" is cuDNN's own source code and addresses.
    const size_t end = std::min(reason.find(" at: "), reason.find(" (stt"));
    enginesByReason[shortened(reason.substr(0, end), 130)].push_back(std::to_string(index));
  }
  Table table("Refusals", {"reason", "engines"});
  for (const auto& [reason, engines] : enginesByReason) {
    table.add({reason, shortened(joined(engines, " "), 30)});
  }
  table.print();
}

// The heuristics never say why an engine is missing, but the engine does, in cuDNN's log. Returns
// plans, with default knobs, for the engines that take the graph although no mode ranked them.
std::vector<Plan> askUnrankedEngines(const Target& target, const Descriptor& graph,
                                     const std::vector<Plan>& ranked) {
  const auto engineCount = graph.get<int64_t>(CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT);
  std::vector<Plan> plans;
  std::map<int64_t, std::string> refusals;
  RefusalLog log;  // calls cudnnSetCallback
  for (int64_t index = 0; index < engineCount; ++index) {
    if (usesEngine(ranked, index)) continue;
    log.take();  // an engine that planned may have left warnings too
    try {
      plans.push_back(buildPlan(target, defaultConfig(target, graph, index)));
    } catch (const CudnnError& error) {
      const std::vector<std::string> reasons = log.take();
      refusals[index] = reasons.empty() ? error.what() : reasons.back();
    } catch (const NoEngine& fault) {
      refusals[index] = fault.what();
    }
  }
  printRefusals(refusals);
  std::printf("of %ld engines, %zu take the graph without being ranked\n", engineCount,
              plans.size());
  return plans;
}

// Each ranked engine's best plan, then the others. A name says where its plan came from.
Named<Plan> onePlanPerEngine(const std::vector<Plan>& ranked, const std::vector<Plan>& unranked,
                             const Plan& byHand) {
  Named<Plan> plans;
  std::set<int64_t> engines;
  for (const Plan& plan : ranked) {
    const int64_t index = plan.config.engineIndex;
    if (engines.insert(index).second) plans.emplace_back(std::to_string(index), plan);
  }
  for (const Plan& plan : unranked) {
    plans.emplace_back(formatted("%ld, unranked", plan.config.engineIndex), plan);
  }
  plans.emplace_back(formatted("%ld, by hand", byHand.config.engineIndex), byHand);
  return plans;
}

// The table of checked engines.
class EngineResults {
 public:
  void add(const std::string& engine, const NumericalNotes& notes, const Checked& checked,
           const Checked& onSigns, std::optional<double> microseconds) {
    if (std::ranges::count(checked.expected.engineTerms, "a gross check") > 0) {
      unbounded_.push_back(engine);
    }
    table_.add({engine, namesOf(notes), cell(checked.comparison.worstError, "%.1e"),
                cell(checked.comparison.worstRatio, "%.3f"),
                cell(onSigns.comparison.worstError, "%.2g"), cell(microseconds)});
  }

  void print() const {
    table_.print();
    for (const std::string& engine : unbounded_) {
      std::printf(
          "engine %s: may be inaccurate; its transform has no bound for this filter, so its "
          "tolerance is only a gross check\n",
          engine.c_str());
    }
  }

 private:
  Table table_{
      "Every engine, run and checked",
      {"engine", "numerical notes", "worst error", "error/tolerance", "error on ±1", "µs"}};
  std::vector<std::string> unbounded_;  // engines that had only the gross check
};

void walk(Lesson& lesson, const Options& options) {
  const auto& [shape, type, layout, workspaceCap, sweep] = options;
  if (type == CUDNN_DATA_BFLOAT16) lesson.needs(kAmpere, "bf16 needs Ampere");
  if (sweep) return sweepFilters(lesson, defaultConfig);
  const Target& target = lesson.target();

  // 1. Lesson 01's tensors.
  const DeviceTensor x = lesson.input("x", type, layout(shape.x), uniform(shape.x, kInputSeed));
  const DeviceTensor w = lesson.input("w", type, layout(shape.w), uniform(shape.w, kWeightSeed));
  const DeviceTensor y = lesson.output("y", type, layout(shape.y()));
  Step convolution("convolution");
  const Descriptor xTensor = convolution.reads('x', x);
  const Descriptor wTensor = convolution.reads('w', w);
  const Descriptor yTensor = convolution.writes('y', y);

  // 2. Its graph.
  convolution.add(convolutionForward(convolutionMath(shape), xTensor, wTensor, yTensor));
  const Descriptor graph = convolution.graph(target);

  // 3. The heuristics, in all three modes.
  const Named<EngineConfig> configs = everyRankedConfig(target, graph);

  // 4. Plans: from the ranking, from a stored choice, and from engines that were not ranked.
  const std::vector<Plan> ranked = buildEach(target, configs);
  printFilters(ranked, workspaceCap);
  const Plan byHand = rebuildByHand(lesson, graph, ranked.front().config);
  const std::vector<Plan> unranked = askUnrankedEngines(target, graph, ranked);

  const DeviceTensor xSigns = lesson.input("x ±1", type, x.layout(), signs(shape.x, kInputSeed));
  const DeviceTensor wSigns = lesson.input("w ±1", type, w.layout(), signs(shape.w, kWeightSeed));
  const DotProducts sums = convolutionReference(shape, x.read(), w.read());
  const DotProducts counts = convolutionReference(shape, xSigns.read(), wSigns.read());

  EngineResults results;
  for (const auto& [name, plan] : onePlanPerEngine(ranked, unranked, byHand)) {
    // 5. A copy of a step has the same tensors, and can take a plan of its own.
    Step step = convolution;
    step.bind(target, plan);
    y.fillWithNan();
    step.launch();

    // 6. Each engine gets the tolerance that its own notes imply, and then inputs of ±1.
    const std::string label = "engine " + name;
    const Expected expected = withinBound(sums, type, step.notes());
    const bool isRanked = usesEngine(ranked, step.engine());
    if (!isRanked && reportsNonsense(lesson, label, y, expected)) continue;
    const Checked checked = lesson.checkQuietly(label, y, expected);

    Step onSigns = step;
    onSigns.rebind('x', xSigns);
    onSigns.rebind('w', wSigns);
    y.fillWithNan();
    onSigns.launch();
    const Checked exact =
        lesson.checkQuietly(label + " on ±1", y, exactly(counts, type, step.notes()));

    // 7. Dump.
    lesson.dump("convolution", attributesOf(shape), {{"x", x.read()}, {"w", w.read()}},
                {{"y", checked}});
    results.add(name, step.notes(), checked, exact, lesson.time(label, [&] { step.launch(); }));
  }
  if (lesson.gpu().present()) results.print();  // the replay's errors say nothing about an engine
}

Options readFlags(Flags& flags) {
  const ConvolutionShape fallback = {.x = {2, 64, 56, 56}, .w = {64, 64, 3, 3}, .prePad = {1, 1}};
  Options options = {
      withinMemory(convolutionFlags(flags, fallback), 128),
      flags.dataType({CUDNN_DATA_FLOAT, CUDNN_DATA_HALF, CUDNN_DATA_BFLOAT16}),
      flags.layout(packed),
      flags.integer("workspace-mib", 1, 0, 1 << 20, "the cap of the workspace filter") << 20,
      filterSweepFlag(flags)};
  flags.explainAs("conv", {"x", "w", "pad", "stride", "dtype", "layout"});
  return options;
}

}  // namespace

int main(int argc, char** argv) { return runLesson("03-engines", argc, argv, readFlags, walk); }
