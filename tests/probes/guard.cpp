// Takes each of the library's ways to a plan with its defaults, and prints the engines or the
// refusal.
//
//   guard CALLS PROFILE    the graph is a file of calls; an empty profile means the GPU

#include "../../common/cudnn/graph.h"
#include "../../common/cudnn/kernel_cache.h"
#include "../../common/cudnn/knobs.h"
#include "../../common/cudnn/plan_json.h"
#include "../../common/cudnn/plan_policy.h"
#include "../../common/explain/graph_calls.h"
#include "../../common/run/gpu.h"

using namespace course;

namespace {

void take(const char* way, const std::function<std::string()>& attempt) {
  try {
    std::printf("%s: %s\n", way, attempt().c_str());
  } catch (const std::exception& error) {
    std::printf("%s: %s\n", way, oneLine(error.what()).c_str());
  }
}

std::string engineOf(const EngineConfig& config) {
  return "engine " + std::to_string(config.engineIndex) + (config.roundsToTf32 ? " in TF32" : "");
}

std::string faultsIn(const GraphReading& reading) {
  std::vector<std::string> names;
  for (const CudnnFault& fault : knownFaults()) {
    if (fault.matches(reading)) names.push_back(fault.name);
  }
  return joined(names, " ");
}

// Of the engines that cuDNN ranks, one that the default policy forbids. A precompiled one goes
// first, since with no GPU only its plan has a text.
EngineConfig forbidden(const Target& target, const Descriptor& graph) {
  std::vector<EngineConfig> configs = configsUnder(target, graph, kEvenKnownFaults);
  std::stable_partition(configs.begin(), configs.end(), std::not_fn(&EngineConfig::compiles));
  for (const EngineConfig& config : configs) {
    if (!permits({}, config)) return config;
  }
  throw std::runtime_error("none is forbidden");
}

// With no `agree` of its own, and with one engine that seems by far the fastest.
std::string winnerFavouring(const Target& target, const Descriptor& graph, int64_t index) {
  PlanPolicy policy = kEvenKnownFaults;
  policy.candidates = 99;
  const auto measure = [&](const Plan& plan) {
    return plan.config.engineIndex == index ? 1.0 : 9.0;
  };
  return engineOf(planUnder(target, graph, policy, measure).config);
}

std::string packedAt(const Plan& plan, size_t offset) {
  alignas(256) static std::array<char, 256> memory;
  variantPack(plan, {{plan.config.reading->graph.tensors.begin()->first, &memory.at(offset)}}, {});
  return "packed";
}

}  // namespace

int main(int /*argc*/, char** argv) {
  const Gpu gpu(argv[2]);
  const Target target(gpu.stream(), gpu.profileJson());
  const Descriptor graph = makeCalls(argv[1]).step.graph(target);
  const auto unguardedText = [&] {
    return serializePlan(buildPlan(target, forbidden(target, graph)));
  };

  take("forbidden", [&] { return engineOf(forbidden(target, graph)); });
  take("firstPlan", [&] { return engineOf(firstPlan(target, graph).config); });
  take("planUnder", [&] { return engineOf(planUnder(target, graph, {}).config); });
  take("deterministic",
       [&] { return engineOf(firstPlan(target, graph, {.deterministic = true}).config); });
  take("tuner", [&] {
    std::string engines;
    for (const EngineConfig& config : allConfigs(target, graph)) engines += engineOf(config) + ";";
    return engines;
  });
  take("kernel cache", [&] { return engineOf(KernelCache(graph).plan(target, graph).config); });
  take("by hand", [&] {
    const EngineConfig config = forbidden(target, graph);
    return engineOf(makeConfig(makeEngine(target, graph, config.engineIndex), knobsOf(config)));
  });
  take("loaded", [&] { return engineOf(loadPlan(target, unguardedText()).config); });
  take("faults", [&] { return faultsIn(GraphReading(formOf(graph))); });
  take("faults in its text", [&] { return faultsIn(GraphReading(formOfPlan(unguardedText()))); });
  for (const int64_t index : {0, 1})
    take(formatted("favouring %ld", index).c_str(),
         [&] { return winnerFavouring(target, graph, index); });
  take("aligned", [&] { return packedAt(firstPlan(target, graph), 16); });
  take("misaligned", [&] { return packedAt(firstPlan(target, graph), 8); });
  return 0;
}
