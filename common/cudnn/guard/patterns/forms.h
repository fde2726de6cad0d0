// What the patterns of every kind of graph ask about tensors.
#pragma once

#include <algorithm>

#include "../faults.h"

namespace course::patterns {

using std::ranges::all_of;
using std::ranges::any_of;

// Sizes, as letters: "1C1" keeps only axis 1 of `whole`. The last letter stands for all later axes.
using Forms = std::initializer_list<std::string_view>;

inline bool hasForm(const Dims& part, const Dims& whole, Forms forms) {
  return any_of(forms, [&](std::string_view form) {
    Dims kept = whole;
    for (size_t axis = 0; axis < kept.size(); ++axis) {
      if (form[std::min(axis, form.size() - 1)] == '1') kept[axis] = 1;
    }
    return kept == part;
  });
}

inline bool hasGaps(const TensorForm& tensor) {
  return tensor.layout.span() > elementCount(tensor.dims());
}

// By strides of 0, as PyTorch's expand does.
inline bool repeatsElements(const TensorForm& tensor) {
  for (size_t axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.dims()[axis] > 1 && tensor.layout.strides[axis] == 0) return true;
  }
  return false;
}

// Whether each element is where `wanted` has it. The stride of an axis of size 1 places nothing.
inline bool liesAs(const TensorForm& tensor, const Layout& wanted) {
  for (size_t axis = 0; axis < tensor.rank(); ++axis) {
    if (tensor.dims()[axis] > 1 && tensor.layout.strides[axis] != wanted.strides[axis])
      return false;
  }
  return true;
}

inline bool isUnderAligned(const TensorForm& tensor) { return tensor.alignment < 16; }

inline bool has16Bits(const TensorForm& tensor) {
  return tensor.type == CUDNN_DATA_HALF || tensor.type == CUDNN_DATA_BFLOAT16;
}

inline std::vector<TensorForm> inMemory(const GraphForm& graph) {
  std::vector<TensorForm> found;
  for (const auto& [uid, tensor] : graph.tensors) {
    if (tensor.inMemory()) found.push_back(tensor);
  }
  return found;
}

// The graph's first operation of a kind, or null.
inline const OperationForm* first(const GraphForm& graph, cudnnBackendDescriptorType_t kind) {
  const auto found = std::ranges::find(graph.operations, kind, &OperationForm::kind);
  return found == graph.operations.end() ? nullptr : &*found;
}

// Whether `later` reads what `earlier` writes, through any number of operations.
inline bool follows(const GraphForm& graph, const OperationForm& later,
                    const OperationForm& earlier, bool pointwiseOnly = false) {
  std::vector<const OperationForm*> reached = {&earlier};
  for (size_t next = 0; next < reached.size(); ++next) {
    for (const auto& [role, result] : reached[next]->outputs) {
      for (const OperationForm* reader : graph.readersOf(result)) {
        if (reader == &later) return true;
        const bool leadsOn = reader->isPointwise() || !pointwiseOnly;
        if (leadsOn && !std::ranges::count(reached, reader)) reached.push_back(reader);
      }
    }
  }
  return false;
}

// What a pointwise operation reads from memory, or what a reduction writes there.
struct Part {
  const OperationForm* operation;
  TensorForm tensor;
  Dims whole;  // the sizes that it is broadcast to, or reduced from

  bool isWhole() const { return tensor.dims() == whole; }
  bool is(Forms forms) const { return hasForm(tensor.dims(), whole, forms); }
};

// The sizes of its result or, if later pointwise operations broadcast that, of theirs.
inline Dims reachOf(const GraphForm& graph, const OperationForm& operation) {
  Dims reach = operation.outputs.begin()->second.dims();
  for (const OperationForm& later : graph.operations) {
    if (!later.isPointwise()) continue;
    const Dims& dims = later.outputs.begin()->second.dims();
    if (elementCount(dims) > elementCount(reach) && follows(graph, later, operation, true))
      reach = dims;
  }
  return reach;
}

inline std::vector<Part> pointwiseOperands(const GraphForm& graph) {
  std::vector<Part> found;
  for (const OperationForm& operation : graph.operations) {
    if (!operation.isPointwise()) continue;
    for (const auto& [role, tensor] : operation.inputs) {
      if (tensor.inMemory()) found.push_back({&operation, tensor, reachOf(graph, operation)});
    }
  }
  return found;
}

inline std::vector<Part> reductionResults(const GraphForm& graph) {
  std::vector<Part> found;
  for (const OperationForm& operation : graph.operations) {
    if (operation.isReduction() && operation["Y"].inMemory())
      found.push_back({&operation, operation["Y"], operation["X"].dims()});
  }
  return found;
}

}  // namespace course::patterns
