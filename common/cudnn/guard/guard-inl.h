// The definitions for guard.h.
#pragma once

#include <algorithm>

#include "../core/inline.h"
#include "../json_object.h"
#include "attention_rules.h"
#include "guard.h"

namespace course {
namespace guarding {

// Whether fp32 in memory reaches a product as fp32. A graph that casts it down has asked for that,
// and what was 16 bits or fewer in memory has nothing to lose.
inline bool carriesFp32(const GraphForm& graph, const TensorForm& factor) {
  if (factor.type != CUDNN_DATA_FLOAT) return false;
  const OperationForm* writer = graph.writerOf(factor);
  if (!writer || !factor.isVirtual) return !factor.byValue;
  const auto carries = [&](const auto& input) {
    return input.second.dims() == factor.dims() && carriesFp32(graph, input.second);
  };
  return std::ranges::any_of(writer->inputs, carries);
}

inline bool multipliesFp32(const GraphReading& reading) {
  if (reading.attention) return reading.attention->q().type == CUDNN_DATA_FLOAT;
  for (const OperationForm& operation : reading.graph.operations) {
    for (const TensorForm& factor : operation.factors()) {
      if (carriesFp32(reading.graph, factor)) return true;
    }
  }
  return false;
}

}  // namespace guarding

COURSE_INLINE bool permits(const PlanPolicy& policy, const EngineConfig& config) {
  return (policy.allowKnownFaults || !config.fault) && (policy.allowTf32 || !config.roundsToTf32) &&
         (!policy.deterministic || !config.varies);
}

COURSE_INLINE CardAndRelease platformFor(const std::optional<Descriptor>& profile) {
  if (profile) {
    const std::string& json =
        profile->settings().at(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION).bytes;
    return {std::stoi(JsonObject(json).spelling("deviceVer")) / 10};
  }
  int device = 0, major = 0, minor = 0;
  COURSE_CHECK(cudaGetDevice(&device));
  COURSE_CHECK(cudaDeviceGetAttribute(&major, cudaDevAttrComputeCapabilityMajor, device));
  COURSE_CHECK(cudaDeviceGetAttribute(&minor, cudaDevAttrComputeCapabilityMinor, device));
  return {10 * major + minor};
}

COURSE_INLINE PlanGuard::PlanGuard(GraphForm graph, const CardAndRelease& platform,
                                   PlanPolicy policy)
    : reading_(std::make_shared<const GraphReading>(std::move(graph))),
      platform_(platform),
      policy_(std::move(policy)),
      faults_(faultsOf(*reading_, platform)),
      multipliesFp32_(guarding::multipliesFp32(*reading_)) {
  if (policy_.allowKnownFaults) return;
  if (reading_->attention) requireAttentionRules(*reading_->attention, platform);
  for (const CudnnFault* fault : faults_) {
    if (fault->harm == CudnnFault::kCrash) refuseFor(*fault);
  }
}

COURSE_INLINE std::optional<EngineConfig> PlanGuard::admit(const Descriptor& config) {
  const Descriptor engine =
      config.get(CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1).at(0);
  return admit({config, engine.get<int64_t>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX),
                engine.get<cudnnBackendNumericalNote_t>(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                                        CUDNN_NUMERICAL_NOTE_TYPE_COUNT),
                engine.get<cudnnBackendBehaviorNote_t>(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE,
                                                       CUDNN_BEHAVIOR_NOTE_TYPE_COUNT)});
}

COURSE_INLINE std::optional<EngineConfig> PlanGuard::admit(EngineConfig config) {
  config.reading = reading_;
  config.roundsToTf32 = roundsToTf32(config);
  const std::optional<PinnedEngine> pinned = onlyDeterministicEngine();
  config.varies = config.has(CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC) || alwaysVaries() ||
                  (pinned && pinned->index != config.engineIndex);
  config.fault = nullptr;
  for (const CudnnFault* fault : faults_) {
    if (!fault->engines.include(config.engineIndex, config.compiles())) continue;
    if (!fault->missingNote) {
      if (!config.fault || fault->harm > config.fault->harm) config.fault = fault;
    } else if (!config.has(*fault->missingNote)) {
      config.numericalNotes.push_back(*fault->missingNote);
    }
  }

  if (permits(policy_, config)) return config;
  if (!turnedAway_ || (turnedAway_->fault && !config.fault)) turnedAway_ = std::move(config);
  return std::nullopt;
}

COURSE_INLINE void PlanGuard::refuseIfToBlame() const {
  if (!turnedAway_) return;
  if (turnedAway_->fault && !policy_.allowKnownFaults) refuseFor(*turnedAway_->fault);
  if (turnedAway_->roundsToTf32 && !policy_.allowTf32) {
    throw NoEngine(
        "only TF32 can run this graph, and it rounds fp32 factors to 10 bits: ask for it with the "
        "policy {.allowTf32 = true}");
  }
  if (reading_->attention && reading_->attention->accumulates) {
    throw NoEngine(
        "this graph adds up dQ with atomics, so it is not deterministic: build it with "
        "DqSum::kDirect");
  }
  throw NoEngine("no engine for this graph is known to be deterministic");
}

// A tensor-core engine rounds fp32 factors, and TENSOR_CORE is its only sign. The matmul engine
// that compiles nothing calls cuBLASLt, which from Ampere on does so with no numerical note.
COURSE_INLINE bool PlanGuard::roundsToTf32(const EngineConfig& config) const {
  if (!multipliesFp32_) return false;
  const bool isMatmul = std::ranges::any_of(reading_->graph.operations, &OperationForm::isMatmul);
  if (isMatmul && !config.compiles()) return platform_.major() >= 8;
  return config.has(CUDNN_NUMERICAL_NOTE_TENSOR_CORE) ||
         config.has(CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS);
}

// No note tells of the atomics that add up a reduction, a fused batch norm's sums, or attention's
// dQ. On a B200, NVIDIA's frontend does not trust attention's backward pass with dropout either.
COURSE_INLINE bool PlanGuard::alwaysVaries() const {
  if (const std::optional<AttentionForm>& attention = reading_->attention) {
    const bool drops = !reading_->graph.ofKind(CUDNN_BACKEND_OPERATION_RNG_DESCRIPTOR).empty();
    return attention->accumulates || (attention->backward && drops && platform_.major() == 10);
  }
  return std::ranges::any_of(reading_->graph.operations, [](const OperationForm& operation) {
    return operation.number("reductionOp", -1) == double(CUDNN_REDUCE_TENSOR_ADD) ||
           operation.kind == CUDNN_BACKEND_OPERATION_GEN_STATS_DESCRIPTOR ||
           operation.kind == CUDNN_BACKEND_OPERATION_BN_BWD_WEIGHTS_DESCRIPTOR;
  });
}

// For attention's backward pass on a B200, NVIDIA's frontend trusts only this one. It has not run
// here.
COURSE_INLINE std::optional<PinnedEngine> PlanGuard::onlyDeterministicEngine() const {
  const std::optional<AttentionForm>& attention = reading_->attention;
  if (platform_.major() != 10 || !attention || !attention->backward || attention->accumulates)
    return std::nullopt;
  const int64_t index = platform_.capability > 103 ? 17 : 5;
#if CUDNN_VERSION >= 92300
  return PinnedEngine{index,
                      {{CUDNN_KNOB_TYPE_TILE_M, 3},
                       {CUDNN_KNOB_TYPE_TILE_N, 2},
                       {CUDNN_KNOB_TYPE_KERNEL_CFG, 2},
                       {CUDNN_KNOB_TYPE_STREAM_K, 0},
                       {CUDNN_KNOB_TYPE_TILE_CGA_M, 0},
                       {CUDNN_KNOB_TYPE_STAGES, 2}}};
#else
  return PinnedEngine{index, {{CUDNN_KNOB_TYPE_KERNEL_CFG, 31}, {CUDNN_KNOB_TYPE_STAGES, 2}}};
#endif
}

COURSE_INLINE EngineConfig inspect(const Descriptor& config, const PlanPolicy& policy) {
  const std::optional<Descriptor> graph = config.trace(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  const auto formOfLoadedPlan = [&] {
    const Descriptor plan = config.trace(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR).value();
    return formOfPlan(plan.settings().at(CUDNN_ATTR_EXECUTION_PLAN_JSON_REPRESENTATION).bytes);
  };
  PlanGuard guard(graph ? formOf(*graph) : formOfLoadedPlan(),
                  platformFor(config.trace(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR)), policy);
  std::optional<EngineConfig> admitted = guard.admit(config);
  if (!admitted) guard.refuseIfToBlame();
  return std::move(admitted).value();
}

}  // namespace course
