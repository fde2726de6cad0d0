// Which engine a plan has, as fields. The calls that made the plan do not say: as a rule, the
// heuristics filled its configuration in.
#pragma once

#include <memory>
#include <stdexcept>
#include <vector>

#include "forward.h"

namespace recorder {

using Owned = std::unique_ptr<void, decltype(&cudnnBackendDestroyDescriptor)>;

inline void require(cudnnStatus_t status) {
  if (status != CUDNN_STATUS_SUCCESS) throw std::runtime_error("cuDNN does not describe the plan");
}

template <class Value>
std::vector<Value> valuesOf(void* owner, cudnnBackendAttributeName_t name,
                            cudnnBackendAttributeType_t type, size_t most = 1) {
  std::vector<Value> values(most);
  int64_t count = 0;
  require(cudnnBackendGetAttribute(owner, name, type, int64_t(most), &count, values.data()));
  values.resize(size_t(count));
  return values;
}

inline std::vector<Owned> partsOf(void* owner, cudnnBackendAttributeName_t name,
                                  cudnnBackendDescriptorType_t kind, size_t most = 1) {
  std::vector<Owned> parts;
  std::vector<void*> empty(most);
  for (void*& each : empty) {
    require(cudnnBackendCreateDescriptor(kind, &each));
    parts.emplace_back(each, cudnnBackendDestroyDescriptor);
  }
  int64_t count = 0;
  require(cudnnBackendGetAttribute(owner, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, int64_t(most),
                                   &count, empty.data()));
  parts.erase(parts.begin() + count, parts.end());
  return parts;
}

template <class Number>
std::string listField(const char* name, const std::vector<Number>& numbers) {
  std::string list;
  for (const Number number : numbers) list += (list.empty() ? "" : ",") + std::to_string(number);
  return std::string(",\"") + name + "\":[" + list + "]";
}

inline std::string knobFields(void* config) {
  std::vector<int> types;
  std::vector<int64_t> values;
  for (const Owned& knob : partsOf(config, CUDNN_ATTR_ENGINECFG_KNOB_CHOICES,
                                   CUDNN_BACKEND_KNOB_CHOICE_DESCRIPTOR, CUDNN_KNOB_TYPE_COUNTS)) {
    types.push_back(
        valuesOf<int>(knob.get(), CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_TYPE_KNOB_TYPE).at(0));
    values.push_back(
        valuesOf<int64_t>(knob.get(), CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, CUDNN_TYPE_INT64).at(0));
  }
  return listField("knobs", types) + listField("values", values);
}

inline std::string fieldsOfEngine(void* engine) {
  const auto index = valuesOf<int64_t>(engine, CUDNN_ATTR_ENGINE_GLOBAL_INDEX, CUDNN_TYPE_INT64);
  const auto notes = valuesOf<int>(engine, CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                   CUDNN_TYPE_NUMERICAL_NOTE, CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  const auto behavior = valuesOf<int>(engine, CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE,
                                      CUDNN_TYPE_BEHAVIOR_NOTE, CUDNN_BEHAVIOR_NOTE_TYPE_COUNT);
  return field("index", index.at(0)) + listField("notes", notes) + listField("behavior", behavior);
}

// Nothing, if cuDNN does not tell.
inline std::string engineFields(void* plan) {
  const Unrecorded ours;
  static const auto version = reinterpret_cast<size_t (*)()>(functionInCudnn("cudnnGetVersion"));
  try {
    const auto config =
        partsOf(plan, CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
    const auto engine =
        partsOf(config.at(0).get(), CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
    return fieldsOfEngine(engine.at(0).get()) + knobFields(config.at(0).get()) +
           field("release", int64_t(version()));
  } catch (const std::exception&) {
    return "";
  }
}

}  // namespace recorder
