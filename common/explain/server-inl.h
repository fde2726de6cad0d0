// The definitions for server.h.
#pragma once

#include <iostream>
#include <span>

#include "../cudnn/buffer.h"
#include "../cudnn/core/inline.h"
#include "../cudnn/variant_pack.h"
#include "../run/engine_names.h"
#include "../run/guard_bytes.h"
#include "explanation.h"
#include "graph_calls.h"
#include "problem_flags.h"
#include "server.h"

namespace course {
namespace server {

inline std::string jsonOf(bool value) { return value ? "true" : "false"; }

inline std::string jsonOfInterval(const Interval& span) {
  return toString({int64_t(span.from), span.ends() ? int64_t(span.until) : 0});
}

inline std::string jsonOfFault(const CudnnFault& fault) {
  const std::array<std::string, 3> kinds = {"all", "compiled", "precompiled"};
  const std::array<std::string, 3> harms = {"wrong result", "kernel fault", "crash"};
  return jsonObject(
      {{"name", jsonString(fault.name)},
       {"pattern", jsonString(fault.pattern)},
       {"engines", jsonString(kinds.at(fault.engines.kind))},
       {"indices", toString(fault.engines.indices)},
       {"effect", jsonString(fault.effect)},
       {"instead", jsonString(fault.instead)},
       {"shown_by", jsonString(fault.shownBy)},
       {"missing_note",
        jsonString(fault.missingNote ? namesOf(NumericalNotes{*fault.missingNote}) : "")},
       {"source", jsonString(fault.source)},
       {"harm", jsonString(harms.at(fault.harm))},
       {"capabilities", jsonOfInterval(fault.capabilities)},
       {"releases", jsonList(fault.releases, jsonOfInterval)},
       {"refusal", jsonString(fault.refusal())}});
}

inline std::string jsonOfConfig(const EngineConfig& config) {
  return jsonObject({{"engine", std::to_string(config.engineIndex)},
                     {"knobs", jsonString(namesOf(knobsOf(config)))},
                     {"notes", jsonString(namesOf(config.numericalNotes))},
                     {"compiles", jsonOf(config.compiles())},
                     {"tf32", jsonOf(config.roundsToTf32)},
                     {"varies", jsonOf(config.varies)},
                     {"fault", jsonString(config.fault ? config.fault->name : "")}});
}

// As the library's default does, and unlike an explanation, it leaves out TF32 unless asked.
inline PlanPolicy policyOf(const std::vector<std::string>& words) {
  Flags flags(words);
  PlanPolicy policy = readPolicy(flags);
  policy.allowTf32 = flags.has("tf32");
  return policy;
}

inline std::string jsonOfPolicy(const PlanPolicy& policy) {
  const auto nameOfMode = [](cudnnBackendHeurMode_t mode) {
    return jsonString(mode == CUDNN_HEUR_MODE_A   ? "A"
                      : mode == CUDNN_HEUR_MODE_B ? "B"
                                                  : "FALLBACK");
  };
  return jsonObject({{"deterministic", jsonOf(policy.deterministic)},
                     {"tf32", jsonOf(policy.allowTf32)},
                     {"known_faults", jsonOf(policy.allowKnownFaults)},
                     {"workspace", std::to_string(policy.workspaceBytes)},
                     {"modes", jsonList(policy.modes, nameOfMode)}});
}

class Server {
 public:
  Server(const fs::path& folder, const std::string& gpu)
      : folder_(folder), gpu_(gpu), target_(gpu_.stream(), gpu_.profileJson()) {}

  const Gpu& gpu() const { return gpu_; }

  std::string answer(const std::string& verb, const std::vector<std::string>& words) {
    if (verb == "faults") return jsonObject({{"faults", jsonList(knownFaults(), jsonOfFault)}});
    if (verb == "policy") return jsonOfPolicy(policyOf(words));
    if (verb == "graph") return makeGraph();
    if (verb == "run") return run(words);
    if (verb == "rank") {
      ranked_ = configsUnder(target_, graph_.value(), policyOf(words));
      return jsonObject({{"configs", jsonList(ranked_, jsonOfConfig)}});
    }
    plan_ = verb == "first" ? firstPlan(target_, graph_.value(), policyOf(words))
                            : buildPlan(target_, ranked_.at(std::stoul(words.at(0))));
    return jsonOfConfig(plan_->config);
  }

 private:
  std::string makeGraph() {
    called_ = makeCalls(folder_ / "calls");
    graph_ = called_.step.graph(target_);
    const PlanGuard guard = guardFor(target_, *graph_, kEvenKnownFaults);
    std::vector<std::string> matching;  // on any card and release
    for (const CudnnFault& fault : knownFaults()) {
      if (fault.matches(guard.reading())) matching.push_back(fault.name);
    }
    return jsonObject({{"faults", jsonList(matching, jsonString)},
                       {"multiplies_fp32", jsonOf(guard.multipliesFp32())},
                       {"has_matmul", jsonOf(std::ranges::any_of(guard.reading().graph.operations,
                                                                 &OperationForm::isMatmul))},
                       {"always_varies", jsonOf(guard.alwaysVaries())}});
  }

  std::string run(const std::vector<std::string>& places) {
    const std::string file = readFile(folder_ / "memory");
    const std::span bytes = std::as_bytes(std::span(file));
    // Room far beyond the tensors turns most stray accesses from faults into wrong results.
    constexpr int64_t kMargin = 32 << 20;
    if (memory_ && memory_->bytes() < std::ssize(bytes) + 2 * kMargin)
      memory_.reset();  // before the larger one is asked for
    if (!memory_) memory_ = target_.allocate("memory", 2 * std::ssize(bytes) + 3 * kMargin);
    memory_->fillWithNan();
    memory_->write(kMargin, {bytes.begin(), bytes.end()});
    const auto workspace = withGuards("workspace", plan_.value().workspaceBytes, gpu_.stream());
    workspace->fillWithNan();

    std::vector<Binding> bindings;
    for (const Scalar& scalar : called_.step.scalars())
      bindings.push_back({scalar.uid(), scalar.address()});
    for (size_t i = 0; i < places.size(); i += 2)
      bindings.push_back(
          {std::stoll(places[i]), memory_->data(kMargin + std::stoll(places.at(i + 1)))});
    const Descriptor pack = variantPack(*plan_, bindings, betweenGuards(workspace).data());
    COURSE_CHECK(cudnnBackendExecute(target_.handle(), plan_->descriptor.raw(), pack.raw()));

    const std::vector<std::byte> result = memory_->read(kMargin, std::ssize(bytes));
    replaceFile(folder_ / "result", {reinterpret_cast<const char*>(result.data()), result.size()});
    return jsonObject({{"overran_workspace", jsonOf(!guardsIntact(*workspace))}});
  }

  fs::path folder_;
  Gpu gpu_;
  Target target_;
  CalledGraph called_;
  std::optional<Descriptor> graph_;
  std::vector<EngineConfig> ranked_;
  std::optional<Plan> plan_;
  std::shared_ptr<Buffer> memory_;
};

}  // namespace server

COURSE_INLINE int serveGraphs(const std::string& folder, const std::string& gpu) {
  server::Server server(folder, gpu);
  if (gpu.empty() && !server.gpu().present()) {  // nothing may pass for a run on it
    std::puts(jsonObject({{"lost", jsonString(server.gpu().summary())}}).c_str());
    return 1;
  }
  const auto say = [](const std::string& key, const std::exception& error) {
    std::puts(jsonObject({{key, jsonString(oneLine(error.what()))}}).c_str());
  };
  for (std::string text; std::getline(std::cin, text);) {
    std::istringstream line(text);
    std::string verb;
    line >> verb;
    const std::vector<std::string> words(std::istream_iterator<std::string>(line), {});
    try {
      std::puts(server.answer(verb, words).c_str());
    } catch (const NoEngine& refusal) {
      say("refused", refusal);
    } catch (const CudnnError& error) {
      const bool ran = verb == "run" && !error.notSupported();
      say(ran ? "failed" : "refused", error);
      if (ran) return 1;
    } catch (const CudaError& error) {
      say("failed", error);
      return 1;
    }
  }
  return 0;
}

}  // namespace course
