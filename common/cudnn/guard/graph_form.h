// A graph as plain values, which is what the library's rules and its table of faults read.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "../core/layout.h"
#include "../descriptor.h"

namespace course {

struct TensorForm {
  int64_t uid;
  cudnnDataType_t type;
  Layout layout;
  int64_t alignment;
  bool isVirtual, byValue, ragged;

  const Dims& dims() const { return layout.dims; }
  size_t rank() const { return layout.dims.size(); }
  bool inMemory() const { return !isVirtual && !byValue; }
};

// Tensors and numbers go by the names that cuDNN's own JSON gives them: "X", "matA", "pad_lower".
struct OperationForm {
  cudnnBackendDescriptorType_t kind;
  std::map<std::string, TensorForm, std::less<>> inputs = {}, outputs = {};
  std::map<std::string, std::vector<double>, std::less<>> numbers = {};  // enums too

  bool has(std::string_view role) const { return inputs.contains(role) || outputs.contains(role); }
  const TensorForm& operator[](std::string_view role) const;

  double number(std::string_view name, double otherwise) const;

  // Empty if it was not set. A fraction is two numbers.
  Dims sizes(std::string_view name) const;

  // Whether this is a pointwise operation in that mode.
  bool is(cudnnPointwiseMode_t mode) const { return number("pointwiseMode", -1) == double(mode); }

  bool isConvolution() const;
  bool isMatmul() const { return kind == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR; }
  bool isPointwise() const { return kind == CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR; }
  bool isReduction() const { return kind == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR; }

  // The two tensors that it multiplies, or none if it is no product.
  std::vector<TensorForm> factors() const;
};

struct GraphForm {
  std::vector<OperationForm> operations = {};
  std::map<int64_t, TensorForm> tensors = {};  // by UID, with the offsets of ragged ones

  std::vector<const OperationForm*> ofKind(cudnnBackendDescriptorType_t kind) const;

  // Null for an input of the graph.
  const OperationForm* writerOf(const TensorForm& tensor) const;

  std::vector<const OperationForm*> readersOf(const TensorForm& tensor) const;
};

GraphForm formOf(const Descriptor& graph);

// Of the graph that a serialized plan was built for. Throws BadJson.
GraphForm formOfPlan(const std::string& json);

}  // namespace course

#ifndef COURSE_COMPILED
#include "graph_form-inl.h"
#include "graph_readers-inl.h"
#endif
