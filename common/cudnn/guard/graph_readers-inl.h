// The definitions for graph_form.h's two readers: of descriptors, and of a plan's JSON.
#pragma once

#include <algorithm>
#include <cstring>
#include <sstream>

#include "../core/inline.h"
#include "../json_object.h"
#include "graph_form.h"
#include "vocabulary.h"

namespace course {
namespace graph_readers {

using namespace vocabulary;

inline void place(OperationForm& operation, const Field& field, const TensorForm& tensor) {
  (field.role == kWritten ? operation.outputs : operation.inputs).emplace(field.name, tensor);
}

// ---- From descriptors ----

template <class T>
std::vector<double> widened(const Descriptor::Setting& setting) {
  const std::vector<T> values = setting.as<T>();
  return {values.begin(), values.end()};
}

inline std::vector<double> numbersIn(const Descriptor::Setting& setting) {
  switch (setting.tag) {
    case CUDNN_TYPE_INT64:
    case CUDNN_TYPE_FRACTION:
      return widened<int64_t>(setting);
    case CUDNN_TYPE_FLOAT:
      return widened<float>(setting);
    case CUDNN_TYPE_DOUBLE:
      return widened<double>(setting);
    default:
      return widened<int32_t>(setting);  // an enum
  }
}

// Also adds it to the graph's tensors.
inline TensorForm tensorOf(const Descriptor& tensor, GraphForm& graph) {
  const auto& settings = tensor.settings();
  const auto sizes = [&](Descriptor::Name name) { return settings.at(name).as<int64_t>(); };
  const auto isOn = [&](Descriptor::Name name) {
    return settings.contains(name) && settings.at(name).bytes.at(0) != 0;
  };
  const auto offsets = settings.find(CUDNN_ATTR_TENSOR_RAGGED_OFFSET_DESC);
  if (offsets != settings.end()) tensorOf(offsets->second.linked.at(0), graph);

  TensorForm form = {
      .uid = sizes(CUDNN_ATTR_TENSOR_UNIQUE_ID).at(0),
      .type = settings.at(CUDNN_ATTR_TENSOR_DATA_TYPE).as<cudnnDataType_t>().at(0),
      .layout = {sizes(CUDNN_ATTR_TENSOR_DIMENSIONS), sizes(CUDNN_ATTR_TENSOR_STRIDES)},
      .alignment = sizes(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT).at(0),
      .isVirtual = isOn(CUDNN_ATTR_TENSOR_IS_VIRTUAL),
      .byValue = isOn(CUDNN_ATTR_TENSOR_IS_BY_VALUE),
      .ragged = offsets != settings.end()};
  graph.tensors.emplace(form.uid, form);
  return form;
}

inline const Field* fieldOf(cudnnBackendDescriptorType_t type, Descriptor::Name attribute) {
  const Kind* kind = std::ranges::find(kKinds, type, &Kind::type);
  if (kind == std::end(kKinds)) return nullptr;
  const Field* field = std::ranges::find(kind->fields, attribute, &Field::attribute);
  return field == kind->fields.end() ? nullptr : field;
}

// `descriptor` is the operation's own, or that of its mathematics.
inline void readInto(OperationForm& operation, const Descriptor& descriptor, GraphForm& graph) {
  for (const auto& [attribute, setting] : descriptor.settings()) {
    const Field* field = fieldOf(operation.kind, attribute);
    if (field && setting.linked.empty()) operation.numbers.emplace(field->name, numbersIn(setting));
    for (const Descriptor& other : setting.linked) {
      if (other.type() != CUDNN_BACKEND_TENSOR_DESCRIPTOR) {
        readInto(operation, other, graph);
      } else if (const TensorForm tensor = tensorOf(other, graph); field) {
        place(operation, *field, tensor);
      }
    }
  }
}

// ---- From JSON ----

// -1 for a name that no rule asks about.
inline int enumValueOf(const std::string& name) {
  const EnumValue* found = std::ranges::find(kEnumValues, name, &EnumValue::name);
  return found == std::end(kEnumValues) ? -1 : found->value;
}

// Of an enum's name, a number, or lists of numbers.
inline std::vector<double> numbersIn(std::string text) {
  if (text.starts_with("CUDNN_")) return {double(enumValueOf(text))};
  std::ranges::replace_if(
      text, [](char c) { return std::strchr("[],", c) != nullptr; }, ' ');
  std::istringstream words(text);
  std::vector<double> numbers;
  for (double number = 0; words >> number;) numbers.push_back(number);
  return numbers;
}

inline TensorForm tensorOf(const JsonObject& tensor, GraphForm& graph) {
  const auto sizes = [&](const char* key) {
    const std::vector<double> numbers = numbersIn(tensor.spelling(key));
    return Dims(numbers.begin(), numbers.end());
  };
  const bool ragged = tensor.text("isRagged").starts_with("[{");
  if (ragged) tensorOf(tensor.objects("isRagged").at(0), graph);

  TensorForm form = {.uid = std::stoll(tensor.text("name")),
                     .type = cudnnDataType_t(enumValueOf(tensor.text("dataType"))),
                     .layout = {sizes("dim"), sizes("stride")},
                     .alignment = sizes("ptrAlignment").at(0),
                     .isVirtual = tensor.text("isVirtual") == "true",
                     .byValue = tensor.text("isByValue") == "true",
                     .ragged = ragged};
  graph.tensors.emplace(form.uid, form);
  return form;
}

inline OperationForm operationOf(const JsonObject& node, const GraphForm& graph) {
  const Kind* kind = std::ranges::find(kKinds, node.text("operation"), &Kind::name);
  if (kind == std::end(kKinds)) return {CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR};
  OperationForm operation = {kind->type};
  for (const Field& field : kind->fields) {
    const bool samePads = field.name.starts_with("pad_") && node.has("pad");
    const std::string text = node.text(samePads ? "pad" : std::string(field.name));
    if (text.empty() || text == "null") continue;
    if (field.role == kNumber) {
      operation.numbers.emplace(field.name, numbersIn(text));
    } else {
      place(operation, field, graph.tensors.at(std::stoll(text)));
    }
  }
  return operation;
}

}  // namespace graph_readers

COURSE_INLINE GraphForm formOf(const Descriptor& graph) {
  GraphForm form;
  for (const Descriptor& each : graph.settings().at(CUDNN_ATTR_OPERATIONGRAPH_OPS).linked) {
    OperationForm operation = {each.type()};
    graph_readers::readInto(operation, each, form);
    form.operations.push_back(std::move(operation));
  }
  return form;
}

COURSE_INLINE GraphForm formOfPlan(const std::string& json) {
  // cuDNN counts the zero that ends its text as a part of it.
  const JsonObject graph = JsonObject(json.c_str()).object("operationGraph");
  GraphForm form;
  for (const JsonObject& tensor : graph.objects("tensors")) graph_readers::tensorOf(tensor, form);
  for (const JsonObject& node : graph.objects("nodes"))
    form.operations.push_back(graph_readers::operationOf(node, form));
  return form;
}

}  // namespace course
