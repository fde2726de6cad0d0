// Runs the tuner on cuDNN's real configurations with a scripted clock, and prints what it chose.

#include "../../common/cudnn/convolution.h"
#include "../../common/cudnn/finals.h"
#include "../../common/cudnn/graph.h"
#include "../../common/cudnn/tensor.h"
#include "../../common/run/gpu.h"
#include "probe.h"

using namespace course;

namespace {

// Two rounds and the finals. The n-th plan to be measured takes --first[n] the first time and
// --later[n] after that; the last entry serves the rest. Those in --wrong fail their check.
void playFinals(const Target& target, const Descriptor& graph,
                const std::vector<EngineConfig>& configs, Flags& flags) {
  const Dims first = flags.integers("first", {}, -2, 1000, "");
  const Dims later = flags.integers("later", first, -2, 1000, "");
  const Dims wrong = flags.integers("wrong", {}, 0, 1000, "");
  std::vector<Plan> seen;
  const auto numberOf = [&](const Plan& plan) {
    size_t n = 0;
    while (n < seen.size() && seen[n].descriptor.raw() != plan.descriptor.raw()) ++n;
    return n;
  };
  Dims order;
  const Measure measure = [&](const Plan& plan) {
    const size_t n = numberOf(plan);
    const Dims& times = n == seen.size() ? first : later;
    if (n == seen.size()) seen.push_back(plan);
    order.push_back(int64_t(n));
    const int64_t time = times[std::min(n, times.size() - 1)];
    if (time == -2) CHECK(CUDNN_STATUS_NOT_SUPPORTED);
    return double(time);
  };
  const TuningLimits second = {2, flags.integer("budget", 600'000, 0, 600'000, "")};
  const Tuning tuning = withNeighbours(
      target, graph, autotune(target, configs, {4, 600'000}, measure), second, measure);
  order.clear();
  const Finals finals = holdFinals(tuning, measure, [&](const Plan& plan) {
    return std::ranges::count(wrong, int64_t(numberOf(plan))) == 0;
  });
  std::printf(R"({"winner": %zu, "measured": %zu, "order": %s})", numberOf(finals.winner),
              seen.size(), toString(order).c_str());
}

// A batch norm's backward pass, whose kernel is compiled for each plan.
void buildTwice(const Target& target) {
  const Layout x = nhwc({8, 64, 8, 8}), channels = nhwc({1, 64, 1, 1});
  Descriptor norm(CUDNN_BACKEND_OPERATION_NORM_BACKWARD_DESCRIPTOR);
  norm.set(CUDNN_ATTR_OPERATION_NORM_BWD_MODE, CUDNN_BATCH_NORM);
  for (const auto name : {CUDNN_ATTR_OPERATION_NORM_BWD_XDESC, CUDNN_ATTR_OPERATION_NORM_BWD_DYDESC,
                          CUDNN_ATTR_OPERATION_NORM_BWD_DXDESC}) {
    norm.set(name, tensor(name, CUDNN_DATA_HALF, x));
  }
  for (const auto name :
       {CUDNN_ATTR_OPERATION_NORM_BWD_SCALE_DESC, CUDNN_ATTR_OPERATION_NORM_BWD_MEAN_DESC,
        CUDNN_ATTR_OPERATION_NORM_BWD_INV_VARIANCE_DESC, CUDNN_ATTR_OPERATION_NORM_BWD_DSCALE_DESC,
        CUDNN_ATTR_OPERATION_NORM_BWD_DBIAS_DESC}) {
    norm.set(name, tensor(name, CUDNN_DATA_FLOAT, channels));
  }
  norm.finalize();
  const Plan plan = firstPlan(target, operationGraph(target, {norm}));
  std::printf("[%ld, %ld]", plan.workspaceBytes, buildPlan(target, plan.config).workspaceBytes);
}

}  // namespace

int main(int argc, char** argv) {
  return runProbe(argc, argv, [](Flags& flags, Dump&) {
    const auto number = [&](const char* name, int64_t fallback) {
      return flags.integer(name, fallback, 0, int64_t{1} << 40, "");
    };
    const Target target(nullptr, Gpu(kDefaultProfile).profileJson());
    const ConvolutionShape shape = {.x = {2, 64, 56, 56}, .w = {64, 64, 3, 3}, .prePad = {1, 1}};
    const auto fp32 = [](int64_t uid, const Dims& dims) {
      return tensor(uid, CUDNN_DATA_FLOAT, packed(dims));
    };
    const Descriptor graph =
        operationGraph(target, {convolutionForward(convolutionMath(shape), fp32('x', shape.x),
                                                   fp32('w', shape.w), fp32('y', shape.y()))});
    const int64_t leastWorkspace = number("least-workspace", 0);
    const std::vector<EngineConfig> configs =
        configsUnder(target, graph, kWithTf32, [&](const EngineConfig& config) {
          return workspaceOf(config) >= leastWorkspace &&
                 !config.has(CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION);
        });

    if (flags.has("twice")) return buildTwice(target);
    if (flags.has("first")) return playFinals(target, graph, configs, flags);

    // A time of -1 runs out of memory, -2 is refused when run, and -3 kills the context.
    const Dims times = flags.integers("times", {5}, -3, 100, "");
    size_t calls = 0;
    const TuningLimits limits = {number("candidates", 4), number("budget", 600'000),
                                 number("cap", 1 << 30)};
    const Tuning tuning = autotune(target, configs, limits, [&](const Plan&) {
      const int64_t time = times[calls++ % times.size()];
      if (time == -1) CHECK(cudaErrorMemoryAllocation);
      if (time == -2) CHECK(CUDNN_STATUS_NOT_SUPPORTED);
      if (time == -3) CHECK(cudaErrorIllegalAddress);
      return double(time);
    });

    Dims workspaces;
    for (const EngineConfig& config : configs) workspaces.push_back(workspaceOf(config));
    const auto rank = std::ranges::find_if(configs,
                                           [&](const EngineConfig& config) {
                                             return config.descriptor.raw() ==
                                                    tuning.winner().config.descriptor.raw();
                                           }) -
                      configs.begin();
    Dims changedKnobs;
    for (size_t i = 0; i < 3; ++i) {  // some engines have no kernel one knob away
      const Knobs centre = knobsOf(configs.at(i));
      for (const EngineConfig& neighbour : knobNeighbours(target, graph, configs[i])) {
        changedKnobs.push_back(std::ranges::count_if(knobsOf(neighbour), [&](const auto& knob) {
          return centre.at(knob.first) != knob.second;
        }));
      }
    }
    std::printf(R"({"rank": %ld, "calls": %zu, "workspaces": %s, "changed_knobs": %s})", rank,
                calls, toString(workspaces).c_str(), toString(changedKnobs).c_str());
  });
}
