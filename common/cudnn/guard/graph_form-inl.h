// The definitions for graph_form.h's questions.
#pragma once

#include <algorithm>

#include "../core/inline.h"
#include "graph_form.h"

namespace course {

COURSE_INLINE const TensorForm& OperationForm::operator[](std::string_view role) const {
  const auto output = outputs.find(role);
  return output != outputs.end() ? output->second : inputs.at(std::string(role));
}

COURSE_INLINE double OperationForm::number(std::string_view name, double otherwise) const {
  const auto found = numbers.find(name);
  return found == numbers.end() ? otherwise : found->second.at(0);
}

COURSE_INLINE Dims OperationForm::sizes(std::string_view name) const {
  const auto found = numbers.find(name);
  return found == numbers.end() ? Dims() : Dims(found->second.begin(), found->second.end());
}

COURSE_INLINE bool OperationForm::isConvolution() const {
  return kind == CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR ||
         kind == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR ||
         kind == CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR;
}

COURSE_INLINE std::vector<TensorForm> OperationForm::factors() const {
  const OperationForm& self = *this;
  if (isMatmul()) return {self["matA"], self["matB"]};
  if (has("weight")) return {self["token"], self["weight"]};
  if (isConvolution()) return {inputs.begin()->second, inputs.rbegin()->second};
  return {};
}

COURSE_INLINE std::vector<const OperationForm*> GraphForm::ofKind(
    cudnnBackendDescriptorType_t kind) const {
  std::vector<const OperationForm*> found;
  for (const OperationForm& operation : operations) {
    if (operation.kind == kind) found.push_back(&operation);
  }
  return found;
}

COURSE_INLINE const OperationForm* GraphForm::writerOf(const TensorForm& tensor) const {
  for (const OperationForm& operation : operations) {
    for (const auto& [role, output] : operation.outputs) {
      if (output.uid == tensor.uid) return &operation;
    }
  }
  return nullptr;
}

COURSE_INLINE std::vector<const OperationForm*> GraphForm::readersOf(
    const TensorForm& tensor) const {
  const auto isIt = [&](const auto& input) { return input.second.uid == tensor.uid; };
  std::vector<const OperationForm*> found;
  for (const OperationForm& operation : operations) {
    if (std::ranges::any_of(operation.inputs, isIt)) found.push_back(&operation);
  }
  return found;
}

}  // namespace course
