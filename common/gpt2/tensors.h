// GPT-2's tensors: its matrices, attention's views of them, and copies to and from the host.
#pragma once

#include "../cudnn/layers.h"
#include "../run/lesson.h"
#include "model.h"

namespace course::gpt2 {

inline constexpr cudnnDataType_t kType = CUDNN_DATA_BFLOAT16;

// Activations, like weights, are (1, rows, columns), with a row for each token.
inline DeviceTensor matrix(Lesson& lesson, const std::string& name, int64_t rows, int64_t columns,
                           cudnnDataType_t type = kType) {
  return lesson.output(name, type, packed({1, rows, columns}));
}

inline int64_t rowsOf(const DeviceTensor& matrix) { return matrix.dims()[1]; }
inline int64_t columnsOf(const DeviceTensor& matrix) { return matrix.dims()[2]; }

// ---- Attention ----

inline AttentionShape causalShape(const Shape& model, int64_t batch, int64_t length) {
  return {.batch = batch,
          .heads = model.heads,
          .queries = length,
          .keys = length,
          .dim = model.width / model.heads,
          .causal = Causal::kTopLeft};
}

// A row of the projection holds a token's Q, then its K, then its V.
enum Part : int64_t { kQ, kK, kV };

// One part of each row as (B, H, S, D). Nothing is copied. For rows of one part, `part` stays kQ.
inline DeviceTensor headsOf(const DeviceTensor& rows, const Dims& dims, Part part = kQ) {
  const int64_t width = dims[1] * dims[3], token = rows.layout().strides[1];
  return rows.view(rows.name(), {dims, {dims[2] * token, dims[3], token, 1}}, part * width);
}

// Q, K and V where the projection left them, and O where the next one reads it.
inline AttentionOperands operandsIn(const AttentionShape& shape, const DeviceTensor& qkv,
                                    const DeviceTensor& attended,
                                    const std::optional<DeviceTensor>& stats = {}) {
  return {.q = headsOf(qkv, shape.q(), kQ),
          .k = headsOf(qkv, shape.kv(), kK),
          .v = headsOf(qkv, shape.kv(), kV),
          .o = headsOf(attended, shape.q()),
          .stats = stats};
}

// ---- Copies with no detour through float64. Each waits for the stream ----

inline void copyBytes(void* to, const void* from, size_t bytes, Buffer::Stream stream) {
  if (stream) {
    COURSE_CHECK(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, *stream));
    COURSE_CHECK(cudaStreamSynchronize(*stream));
  } else {
    std::memcpy(to, from, bytes);
  }
}

template <class Number>
void upload(const DeviceTensor& to, const std::vector<Number>& values) {
  if (int64_t(values.size() * sizeof(Number)) != to.bytes())
    throw std::invalid_argument("the values do not fit " + to.name());
  copyBytes(to.data(), values.data(), size_t(to.bytes()), to.buffer().stream());
}

template <class Number>
std::vector<Number> download(const DeviceTensor& from) {
  std::vector<Number> values(size_t(from.bytes()) / sizeof(Number));
  copyBytes(values.data(), from.data(), size_t(from.bytes()), from.buffer().stream());
  return values;
}

}  // namespace course::gpt2
