// The definitions for plain_attention.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "../run/kernel_launch.h"
#include "plain_attention.h"

namespace course {

inline constexpr int kWarpLanes = 32;
inline constexpr int kPlainMaxDim = 256;

struct PlainShape {
  int64_t batch, heads, queries, keys, dim;
  float scale;
  bool causal;
};

// One warp for each query. Lane l holds elements l, l + 32, ... of its rows of Q and O.
template <class T>
__global__ void plainAttentionKernel(PlainShape shape, const T* q, const T* k, const T* v, T* o) {
  constexpr int kPerLane = kPlainMaxDim / kWarpLanes;
  const int64_t row = (int64_t(blockIdx.x) * blockDim.x + threadIdx.x) / kWarpLanes;
  if (row >= shape.batch * shape.heads * shape.queries) return;  // the whole warp leaves together
  const int lane = int(threadIdx.x % kWarpLanes), dim = int(shape.dim);
  const int64_t head = row / shape.queries, query = row % shape.queries;
  const int64_t keys = shape.causal && query < shape.keys ? query + 1 : shape.keys;

  float own[kPerLane] = {}, weighted[kPerLane] = {};
  const auto forOwnElements = [&](auto visit) {
#pragma unroll
    for (int slot = 0; slot < kPerLane; ++slot) {
      if (const int i = lane + slot * kWarpLanes; i < dim) visit(slot, i);
    }
  };
  forOwnElements([&](int slot, int i) { own[slot] = float(q[row * dim + i]); });

  float top = -INFINITY, sum = 0;
  for (int64_t key = 0; key < keys; ++key) {
    const int64_t token = (head * shape.keys + key) * dim;
    float score = 0;
    forOwnElements([&](int slot, int i) { score += own[slot] * float(k[token + i]); });
    for (int step = kWarpLanes / 2; step > 0; step /= 2) score += __shfl_xor_sync(~0U, score, step);
    score *= shape.scale;

    // A new maximum shrinks all that has been summed so far.
    const float newTop = fmaxf(top, score);
    const float shrink = expf(top - newTop), weight = expf(score - newTop);
    top = newTop;
    sum = sum * shrink + weight;
    forOwnElements([&](int slot, int i) {
      weighted[slot] = weighted[slot] * shrink + weight * float(v[token + i]);
    });
  }
  forOwnElements([&](int slot, int i) { o[row * dim + i] = T(weighted[slot] / sum); });
}

template <class T>
void launchPlainAttention(cudaStream_t stream, const AttentionTensors& tensors) {
  const AttentionShape& s = tensors.shape;
  const PlainShape shape = {
      s.batch, s.heads, s.queries, s.keys, s.dim, s.scale(), s.causal == Causal::kTopLeft};
  const auto data = [](const DeviceTensor& tensor) { return static_cast<T*>(tensor.data()); };
  launchThreads(stream, elementCount(s.stats()) * kWarpLanes, plainAttentionKernel<T>, shape,
                data(tensors.q), data(tensors.k), data(tensors.v), data(tensors.o));
}

COURSE_INLINE std::optional<double> runPlainAttention(Lesson& lesson, const AttentionJudge& judge) {
  const AttentionTensors& tensors = judge.tensors;
  if (tensors.shape.dim > kPlainMaxDim) {
    std::printf("plain kernel: skipped, since its head dimension ends at %d\n", kPlainMaxDim);
    return std::nullopt;
  }
  if (!lesson.gpu().present()) {
    std::puts("plain kernel: skipped, since it needs a GPU");
    return std::nullopt;
  }
  const auto launcher = tensors.q.type() == CUDNN_DATA_HALF ? launchPlainAttention<__half>
                                                            : launchPlainAttention<__nv_bfloat16>;
  const Launch launch = [&] { launcher(lesson.gpu().stream(), tensors); };
  tensors.o.fillWithNan();
  launch();
  // Quietly, so that the lines which `make reproduce` compares are the same without a GPU.
  const Checked o = lesson.checkQuietly("plain kernel", tensors.o, judge.expected.o);
  if (o.comparison.held()) std::puts(checkLine(o).c_str());
  judge.dump(lesson, {{"o", o}});
  return lesson.time("plain kernel", launch);
}

}  // namespace course
