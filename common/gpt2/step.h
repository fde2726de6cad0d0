// One entry in a model's list of layers: a cuDNN graph, or a kernel of the course's own.
#pragma once

#include "../cudnn/core/notes.h"
#include "../run/wiring.h"
#include "model.h"

namespace course::gpt2 {

inline constexpr cudnnDataType_t kType = CUDNN_DATA_BFLOAT16;

using Parameters = Layer<DeviceTensor>;

// What a step's output should be, given the inputs that it really had.
struct Verification {
  DeviceTensor output;
  Expected expected;

  // For the cross-check, whose operation calls the output `outputName`. None if there is none.
  std::string operation = {}, outputName = "y";
  Attributes attributes = {};
  std::vector<std::pair<std::string, Array>> inputs = {};
};

struct Step {
  std::string name;  // the same in every block; with the tensors, it tells one graph from another
  Wiring wiring = {};
  std::vector<Descriptor> operations = {};
  std::vector<std::shared_ptr<void>> constants = {};  // what the wiring's scalars point to

  // For a matmul: the same work as cuDNN's cuBLASLt engine wants it spelled. Tuning tries that too.
  std::vector<Descriptor> forCublasLt = {};
  std::vector<Binding> cublasLtScalars = {};

  std::function<void(const Gpu&)> kernel = {};  // in place of `operations`
  bool advances = false;                        // a second run would not give the same result

  double flops = 0;
  double bytes = 0;  // for a kernel; a graph's follow from its wiring

  std::function<Verification(const NumericalNotes&)> verify = {};
};
using Steps = std::vector<Step>;

inline Steps& operator+=(Steps& steps, const Steps& more) {
  steps.insert(steps.end(), more.begin(), more.end());
  return steps;
}

// Activations, like weights, are (1, rows, columns), with a row for each token.
inline int64_t rowsOf(const DeviceTensor& matrix) { return matrix.dims()[1]; }
inline int64_t columnsOf(const DeviceTensor& matrix) { return matrix.dims()[2]; }

// Of c = a·b.
inline double productFlops(const DeviceTensor& a, const DeviceTensor& c) {
  return 2 * double(elementCount(c.dims()) * columnsOf(a));
}

// The same memory, by other strides.
inline DeviceTensor transposedView(const DeviceTensor& matrix) {
  return matrix.view(matrix.name(), transposed(matrix.layout(), 1, 2));
}

inline Descriptor describeTransposed(int64_t uid, const DeviceTensor& matrix) {
  return tensor(uid, matrix.type(), transposedView(matrix).layout());
}

// A row of the projection holds a token's Q, then its K, then its V.
enum Part : int64_t { kQ, kK, kV };

// One part of each row as (B, H, S, D). Nothing is copied. For rows of one part, `part` stays kQ.
inline DeviceTensor headsOf(const DeviceTensor& rows, const Dims& dims, Part part = kQ) {
  const int64_t width = dims[1] * dims[3], token = rows.layout().strides[1];
  return rows.view(rows.name(), {dims, {dims[2] * token, dims[3], token, 1}}, part * width);
}

}  // namespace course::gpt2
