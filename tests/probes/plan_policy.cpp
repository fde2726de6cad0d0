// Applies a policy to a weight gradient's real configurations, and prints what it leaves and picks.
// With --repeats, compares the bits of scripted runs instead.

#include "../../common/cudnn/plan_policy.h"

#include <iterator>
#include <sstream>

#include "../../common/cases/convolution_problem.h"
#include "../../common/cases/shape_flags.h"
#include "../../common/cudnn/convolution.h"
#include "../../common/cudnn/convolution_backward.h"
#include "../../common/cudnn/graph.h"
#include "../../common/cudnn/tensor.h"
#include "../../common/run/engine_names.h"
#include "../../common/run/gpu.h"
#include "../../lessons/20-determinism/repeats.h"
#include "probe.h"

using namespace course;

namespace {

PlanPolicy policyFlags(Flags& flags) {
  PlanPolicy policy = {.deterministic = flags.has("deterministic"),
                       .allowTf32 = !flags.has("no-tf32")};
  if (flags.has("modes")) policy.modes.clear();
  if (flags.text("modes", "none", "") != "none") {
    for (const int64_t mode : flags.integers("modes", {}, 0, 3, ""))
      policy.modes.push_back(cudnnBackendHeurMode_t(mode));
  }
  for (const int64_t note : flags.integers("numerical", {}, 0, 9, ""))
    policy.preferredNotes.insert(cudnnBackendNumericalNote_t(note));
  for (const int64_t note : flags.integers("behavior", {}, 0, 3, ""))
    policy.preferredNotes.insert(cudnnBackendBehaviorNote_t(note));
  policy.candidates = flags.integer("candidates", policy.candidates, 1, 99, "");
  policy.workspaceBytes = flags.integer("cap", policy.workspaceBytes, 0, int64_t{1} << 40, "");
  return policy;
}

std::string json(const EngineConfig& config) {
  return formatted(R"({"name": "%ld %s", "notes": "%s %s", "workspace": %ld})", config.engineIndex,
                   namesOf(knobsOf(config)).c_str(), namesOf(config.numericalNotes).c_str(),
                   namesOf(config.behaviorNotes).c_str(), workspaceOf(config));
}

// The plan of rank i takes --times[i]. The others name a rank: --lucky is very fast in its first
// timing alone, --wrong fails the check, and --unwanted fails the filter.
Plan scriptedChoice(Flags& flags, const Target& target, const Descriptor& graph,
                    const PlanPolicy& policy) {
  const std::vector<EngineConfig> configs = configsUnder(target, graph, policy);
  const auto rankOf = [&](const EngineConfig& config) {
    return std::ranges::find(configs, json(config), json) - configs.begin();
  };
  const auto named = [&](const char* flag) { return flags.integer(flag, -1, -1, 99, ""); };
  const Dims times = flags.integers("times", {}, 1, 9999, "");
  int64_t lucky = named("lucky");
  const Measure measure = [&](const Plan& plan) -> std::optional<double> {
    const int64_t rank = rankOf(plan.config);
    if (times.empty()) return std::nullopt;
    if (rank != lucky) return rank < std::ssize(times) ? double(times[rank]) : 1e6;
    lucky = -1;
    return 1;
  };
  const auto agree = [&](const Plan& plan, const Plan& firstRanked) {
    return rankOf(firstRanked.config) == 0 && rankOf(plan.config) != named("wrong");
  };
  if (!flags.has("unwanted")) return planUnder(target, graph, policy, measure, agree);
  return planUnder(target, graph, policy, measure, agree,
                   [&](const EngineConfig& config) { return rankOf(config) != named("unwanted"); });
}

// Each number is one run's last value, in the second of two outputs.
void printRepeats(const std::string& numbers) {
  std::istringstream words(numbers);
  const std::vector<std::string> values(std::istream_iterator<std::string>(words), {});
  size_t run = 0;
  const Repeats found = compareRepeats(std::ssize(values), [&] {
    std::vector outputs(2, Array({3}));
    outputs[1][2] = std::stod(values.at(run++));
    return outputs;
  });
  std::printf("[%ld, %.17g]", found.differingRuns, found.largestDifference);
}

}  // namespace

int main(int argc, char** argv) {
  return runProbe(argc, argv, [](Flags& flags, Dump&) {
    if (flags.has("repeats")) return printRepeats(flags.text("repeats", "", ""));
    const Target target(nullptr, Gpu(flags.text("gpu", kDefaultProfile, "")).profileJson());
    const ConvolutionShape shape =
        convolutionFlags(flags, {.x = {8, 32, 28, 21}, .w = {64, 32, 3, 3}, .prePad = {1, 1}});
    const cudnnDataType_t type = flags.dataType({CUDNN_DATA_HALF, CUDNN_DATA_FLOAT});
    const auto describe = [&](int64_t uid, const Dims& dims) {
      return tensor(uid, type, nhwc(dims));
    };
    const Descriptor graph = operationGraph(
        target, {convolutionBackwardFilter(convolutionMath(shape), describe('x', shape.x),
                                           describe('y', shape.y()), describe('w', shape.w))});
    const PlanPolicy policy = policyFlags(flags);

    std::vector<std::string> configs;
    for (const EngineConfig& config : configsUnder(target, graph, policy))
      configs.push_back(json(config));
    const Plan plan = scriptedChoice(flags, target, graph, policy);
    std::printf(R"({"key": "%s", "chosen": %s, "configs": [%s]})", keyOf(policy).c_str(),
                json(plan.config).c_str(), joined(configs, ",\n").c_str());
  });
}
