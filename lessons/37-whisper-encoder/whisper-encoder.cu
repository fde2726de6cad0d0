// Lesson 37: Whisper's encoder, as an engine of your own would have it.
//
// Builds on lessons 14, 16, 21 and 23. No attribute is new. The model is encoder.h, which needs
// only the library. This file is what goes around it: a program that runs it, and a test of its
// numbers.

#include "../../common/cases/kept_plans.h"
#include "../../common/cudnn/network.h"
#include "../../common/run/steps.h"
#include "../../common/support/table.h"
#include "encoder.h"
#include "encoder_reference.h"
#include "inputs.h"
#include "loaded_libraries.h"
#include "step_references.h"

using namespace course;
using namespace course::whisper;

namespace {

// ---- Each step, within a derived bound ----

// The steps of one name, over all the blocks.
struct StepKind {
  Step first;
  int count = 0;
  double worstRatio = 0;
};

void dumpStep(Lesson& lesson, const StepReference& reference, const Checked& checked) {
  std::vector<DumpedInput> inputs;
  inputs.reserve(reference.inputs.size());
  for (const auto& [name, values] : reference.inputs) inputs.push_back({name, values});
  lesson.dump(reference.operation, reference.attributes, inputs, {{reference.outputName, checked}});
}

// The blocks overwrite each other's activations, so the steps run once more, one by one. The first
// of each name is dumped.
std::vector<StepKind> checkEachStep(Lesson& lesson, const Steps& steps, const Activations& memory) {
  std::vector<StepKind> kinds;
  bool fitsErf = true;
  for (const Step& step : steps) {
    run(lesson, step);
    const StepReference reference = referenceOf(step, memory);
    const Checked checked =
        lesson.checkQuietly(step.name(), reference.output, ofResults(reference.expected));
    if (reference.beforeGelu)
      fitsErf &= nearerFormula(*reference.beforeGelu, checked.result) == Gelu::kErf;

    const auto isSameKind = [&](const StepKind& kind) { return kind.first.name() == step.name(); };
    auto kind = std::ranges::find_if(kinds, isSameKind);
    if (kind == kinds.end()) {
      kind = kinds.insert(kind, StepKind{step});
      dumpStep(lesson, reference, checked);
    }
    ++kind->count;
    kind->worstRatio = std::max(kind->worstRatio, checked.comparison.worstRatio);
  }
  // The two formulas differ by less than the bound, so only their fit tells them apart.
  lesson.require(fitsErf, "each block's GELU is the one by erf");
  return kinds;
}

// ---- The whole, within a budget. docs/tolerances/whisper.md has the reasons ----

// A block stores seven tensors and rounds attention's P. Three more steps lie outside the blocks.
constexpr int64_t kRoundings = 8 * kBlocks + 3;

// Each token's rms error over the rms of the whole reference, smallest first. NaN counts as ∞.
std::vector<double> sortedTokenErrors(const Array& result, const Array& truth) {
  const int64_t tokens = truth.dims[1];
  std::vector<double> errors(static_cast<size_t>(tokens));
  double squares = 0;
  for (int64_t i = 0; i < truth.size(); ++i) {
    errors[i / kWidth] += std::pow(result[i] - truth[i], 2);
    squares += truth[i] * truth[i];
  }
  for (double& error : errors)
    error = std::isnan(error) ? HUGE_VAL : std::sqrt(error * double(tokens) / squares);
  std::ranges::sort(errors);
  return errors;
}

// With the real weights, some tokens amplify every rounding many times over. So the budget is for
// the median token: a mistake in the wiring spoils them all.
void checkWhole(Lesson& lesson, const Array& result, const Array& truth) {
  const std::vector<double> errors = sortedTokenErrors(result, truth);
  const double median = errors[errors.size() / 2];
  const double budget = numberType(kType).roundoff * std::sqrt(double(kRoundings));
  std::printf("a token's relative error: median %.1e, worst %.1e\n", median, errors.back());
  std::printf("budget: u·√L = %.1e, for L = %ld roundings\n", budget, kRoundings);
  lesson.require(median <= budget, "the median token is within the budget");
}

// The cross-check judges single outputs, which have no bound here. So it gets no result, and
// vouches for the reference that checkWhole used.
void dumpWhole(Lesson& lesson, const Weights& weights, const Array& features, const Array& truth) {
  const Expected expected = withinBudget({truth.dims, {}}, truth.values, kRoundings, kType);
  const Checked referenceAlone = {"encoder", {}, expected, {}};
  lesson.dump("whisper_encoder", {}, {{"features", features}, {"weights", weights.all.read()}},
              {{"encoded", referenceAlone}});
}

bool isAllFinite(const Array& array) {
  return std::ranges::all_of(array.values, [](double value) { return std::isfinite(value); });
}

// ---- Times ----

void printEachStep(Lesson& lesson, const std::vector<StepKind>& kinds) {
  Table table("Each step", {"step", "times", "engine", "worst error/tolerance", "µs each"});
  for (const auto& [step, count, worstRatio] : kinds) {
    table.add({step.name(), std::to_string(count), engineText(step), cell(worstRatio, "%.3f"),
               cell(timeOf(lesson, step.name(), step))});
  }
  table.print();
}

void printSpeed(Lesson& lesson, const std::string& label, const Network& network) {
  if (const std::optional<double> microseconds = timeOf(lesson, label, network.steps()))
    std::printf("%s: %.1f µs, as one CUDA graph\n", label.c_str(), *microseconds);
}

// ---- The walk ----

constexpr int64_t kTokensASecond = 50, kMostSeconds = kMostTokens / kTokensASecond;

struct Options {
  int64_t batch, seconds;
  bool tune;
  int64_t searchMs;
  bool stepsOnly;
  std::string model;
  Halves weights, features;   // each is empty if it is to be seeded
  Stopwatch sinceStart = {};  // it starts before the first call to CUDA or cuDNN
};

void printProblem(const Options& options) {
  const std::string seeded = "seeded random numbers, so the output means nothing";
  std::printf("weights: %s\n",
              (options.model.empty() ? seeded : jsonString(options.model)).c_str());
  std::printf("features: %ld × %ld s of %s\n", options.batch, options.seconds,
              options.features.empty() ? "seeded noise" : "the recording");
}

void encode(Lesson& lesson, const Options& options) {
  const Target& target = lesson.target();
  const double msToStart = options.sinceStart.milliseconds();
  printProblem(options);

  // 1. Tensors: the weights, the features, and what the layers write.
  const Weights weights(target);
  const Activations memory = {target, options.batch, options.seconds * kTokensASecond};
  loadWeights(weights, options.weights);
  repeatPositions(weights, memory);
  loadFeatures(memory, options.features);
  std::puts(inputLine(memory.features).c_str());

  // 2. Operations: 31 steps, among which are 8 distinct graphs.
  const Steps steps = encoder(weights, memory);

  // 3. Heuristics, only for a graph that the cache does not have. Each configuration keeps its own
  // plans, since the full one's may need a library that the JIT one lacks.
  PlanCache plans = keptPlans(target, isJitOnly() ? "whisper-jit-plans" : "whisper-plans");
  const bool tune = options.tune && target.isGpu();
  const NetworkOptions planning = {.planning = {.tune = tune, .milliseconds = options.searchMs},
                                   .cache = &plans,
                                   .rehearse = tune};

  // 4. Plans, and their variant packs over one workspace.
  const Stopwatch sincePlanning;
  Network network(target, steps, planning);
  std::printf("start-up: %.0f ms for CUDA and cuDNN, %.0f ms for %d new plans and %d from disk\n",
              msToStart, sincePlanning.milliseconds(), plans.count("built"), plans.count("disk"));

  // 5. Execute. Only from the second launch on is it the CUDA graph that runs.
  if (target.isGpu()) network.launch();
  memory.encoded.fillWithNan();
  network.launch();
  if (!lesson.hasResults()) return printLibraries();

  // 6. Check each step, and then the whole. Both references are of the last clip.
  lesson.checkGuards();
  lesson.require(isAllFinite(memory.encoded.read()), "every clip's output is finite");
  const Array features = lastClip(memory.features).read();
  const Array result = lastClip(memory.encoded, memory).read();
  const std::vector<StepKind> kinds = checkEachStep(lesson, network.steps(), memory);
  if (!options.stepsOnly) {
    const Array truth = float64::encoded(weights, features);
    checkWhole(lesson, result, truth);

    // 7. Dump the whole model for PyTorch, after the steps.
    dumpWhole(lesson, weights, features, truth);
  }

  printEachStep(lesson, kinds);
  printSpeed(lesson, "encoder", network);
  if (tune) printSpeed(lesson, "encoder, untuned", Network(target, steps, {.cache = &plans}));
  printLibraries();
}

void walk(Lesson& lesson, const Options& options) {
  lesson.needs(kAmpere, "fused attention needs Ampere");
  try {
    encode(lesson, options);
  } catch (const NeedsOtherCudnn& rule) {
    throw Skip(rule.what());  // no flag of the reader's would help
  }
}

// ---- Flags ----

// cuDNN reads this once, when it is first called.
void chooseJitConfiguration() {
  if (setenv("CUDNN_LIB_CONFIG", "GRAPH_JIT_ONLY", 1) != 0)
    throw std::system_error(errno, std::generic_category(), "setting CUDNN_LIB_CONFIG");
}

Options readFlags(Flags& flags) {
  flags.text("audio", "", "a recording of up to 30 s, whose words are then printed");
  if (flags.has("audio"))
    throw Invalid("--audio: `make 37` reads the recording; the program itself takes --features");
  const std::string features = flags.text("features", "", "what `make 37` makes of --audio");
  const int64_t seconds = flags.integer("seconds", 2, 1, kMostSeconds, "of noise in each clip");
  if (flags.has("features") && flags.has("seconds"))
    throw Invalid("--seconds does not go with a recording, which is always padded to 30 s");
  const std::string model = flags.text("model", "", "a folder with a Whisper-tiny, or its export");
  if (flags.toggle("random", "use seeded random weights, and fetch nothing") && flags.has("model"))
    throw Invalid("--model does not go with --random");
  if (flags.toggle("jit", "use cuDNN's JIT configuration, which loads fewer libraries"))
    chooseJitConfiguration();
  return {
      .batch = flags.integer("batch", features.empty() ? 2 : 1, 1, 32, "clips; 1 of a recording"),
      .seconds = features.empty() ? seconds : kMostSeconds,
      .tune = flags.toggle("tune", "time each graph's plans, and keep the fastest"),
      .searchMs = flags.integer("search-ms", 3000, 1, 60'000, "for each round of --tune"),
      .stepsOnly = flags.toggle("steps-only", "leave out the slow check of the whole"),
      .model = model,
      .weights = readHalves("--model", model, "whisper-encoder", kWeightCount),
      .features = readHalves("--features", features, "whisper-features", 2 * kMostTokens * kMels)};
}

}  // namespace

int main(int argc, char** argv) {
  return runLesson("37-whisper-encoder", argc, argv, readFlags, walk);
}
