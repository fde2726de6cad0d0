// The definitions for kernels.h. An index counts eights of channels, in a tensor that has its
// channels last.
#pragma once

#include "../../common/cudnn/core/inline.h"
#include "channel_sums.h"
#include "kernels.h"
#include "optimizer.h"

namespace course::training {

struct Stored {
  const PackedEight* x;

  __host__ __device__ Eight operator()(int i) const { return unpacked(x[i]); }
};

// norm(x), computed as it is read.
struct Normed {
  explicit Normed(const FusedNorm& norm)
      : x(elementsOf(norm.x)),
        gains(elementsOf(norm.gain)),
        shifts(elementsOf(norm.shift)),
        eightsInPixel(eightsIn(norm.gain)) {}

  const PackedEight *x, *gains, *shifts;
  int eightsInPixel;

  __host__ __device__ Eight operator()(int i) const {
    const Eight gain = unpacked(gains[i % eightsInPixel]);
    const Eight shift = unpacked(shifts[i % eightsInPixel]);
    Eight values = unpacked(x[i]);
    for (int j = 0; j < 8; ++j) values[j] = fmaf(gain[j], values[j], shift[j]);
    return values;
  }
};

COURSE_INLINE Step channelSums(const FusedNorm& norm, const DeviceTensor& partialSums) {
  const StoreSums store = {elementsOf<float>(norm.sum), elementsOf<float>(norm.squares)};
  const Kernel kernel = summing(Stored{elementsOf(norm.x)}, norm.x, partialSums, store);
  return {"stem's sums", kernel, {norm.x}, {norm.sum, norm.squares}};
}

COURSE_INLINE Step gradientSums(const DeviceTensor& d, const FusedNorm& norm,
                                const DeviceTensor& partialSums) {
  const Kernel kernel = summing(Stored{elementsOf(d)}, norm.x, partialSums, StoreGradients(norm));
  return {"projection's sums", kernel, {d, norm.x}};
}

// ---- The join ----

template <class Shortcut>
struct Join {
  Normed branch;
  Shortcut shortcut;
  PackedEight* y;
  uint8_t* gates;

  __host__ __device__ void operator()(int i) const {
    Eight sum = branch(i) + shortcut(i);
    unsigned open = 0;
    for (int j = 0; j < 8; ++j) {
      open |= unsigned(sum[j] > 0) << j;
      if (sum[j] < 0) sum[j] = 0;  // not fmaxf, which would hide a NaN
    }
    y[i] = packedFrom(sum);
    gates[i] = uint8_t(open);
  }
};

COURSE_INLINE Step join(const FusedNorm& norm, const LayerInput& shortcut, const DeviceTensor& y,
                        const DeviceTensor& gates) {
  const auto stepWith = [&](auto source, const DeviceTensor& input) -> Step {
    const Join<decltype(source)> body = {Normed(norm), source, elementsOf(y),
                                         elementsOf<uint8_t>(gates)};
    return {"join", inThreads(eightsIn(y), body), {norm.x, input}, {y, gates}};
  };
  if (const auto* other = std::get_if<FusedNorm>(&shortcut))
    return stepWith(Normed(*other), other->x);
  const auto& stored = std::get<DeviceTensor>(shortcut);
  return stepWith(Stored{elementsOf(stored)}, stored);
}

struct BackThroughJoin {
  PackedEight* d;
  const PackedEight* dBranch;
  const uint8_t* gates;

  __host__ __device__ Eight operator()(int i) const {
    const unsigned open = gates[i];
    Eight sum = unpacked(d[i]) + unpacked(dBranch[i]);
    for (int j = 0; j < 8; ++j) sum[j] = (open >> j & 1) != 0 ? sum[j] : 0;
    d[i] = packedFrom(sum);
    return sum;
  }
};

COURSE_INLINE Step joinGradient(const DeviceTensor& d, const DeviceTensor& dBranch,
                                const DeviceTensor& gates, const FusedNorm& norm,
                                const DeviceTensor& partialSums) {
  const BackThroughJoin source = {elementsOf(d), elementsOf(dBranch), elementsOf<uint8_t>(gates)};
  const Kernel kernel = summing(source, norm.x, partialSums, StoreGradients(norm));
  return {"join's gradient", kernel, {d, dBranch, gates, norm.x}, {d}};
}

// ---- The stem's pooling, from square pictures of an even side ----

struct Place {
  int picture, row, column, eight;
};

struct Grid {
  explicit Grid(const DeviceTensor& x) : side(int(x.dims()[2])), eights(int(x.dims()[1] / 8)) {}

  int side, eights;

  __host__ __device__ Place placeOf(int i) const {
    const int pixel = i / eights, row = pixel / side;
    return {row / side, row % side, pixel % side, i % eights};
  }

  __host__ __device__ int indexOf(const Place& at) const {
    return ((at.picture * side + at.row) * side + at.column) * eights + at.eight;
  }
};

struct alignas(8) EightWinners {
  uint8_t taps[8];
};

struct NormAndPool {
  static constexpr uint8_t kNoWinner = 9;
  Normed normed;
  Grid large, small;
  PackedEight* pooled;
  EightWinners* winners;

  __host__ __device__ void operator()(int i) const {
    const auto [picture, p, q, eight] = small.placeOf(i);
    Eight best;  // from 0 on, which is the ReLU
    EightWinners winner = {};
    for (uint8_t& tap : winner.taps) tap = kNoWinner;
    for (uint8_t tap = 0; tap < 9; ++tap) {
      const int row = 2 * p + tap / 3 - 1, column = 2 * q + tap % 3 - 1;
      if (row < 0 || column < 0) continue;
      const Eight next = normed(large.indexOf({picture, row, column, eight}));
      for (int j = 0; j < 8; ++j) {
        if (next[j] <= best[j]) continue;
        best[j] = next[j];
        winner.taps[j] = tap;
      }
    }
    pooled[i] = packedFrom(best);
    winners[i] = winner;
  }
};

COURSE_INLINE Step normAndPool(const FusedNorm& norm, const DeviceTensor& pooled,
                               const DeviceTensor& winners) {
  const NormAndPool body = {Normed(norm), Grid(norm.x), Grid(pooled), elementsOf(pooled),
                            elementsOf<EightWinners>(winners)};
  return {"norm and pool", inThreads(eightsIn(pooled), body), {norm.x}, {pooled, winners}};
}

// A pixel lies in one window along an axis if its coordinate is even, and else in two.
struct BackThroughPool {
  const PackedEight *dShortcut, *dBranch;
  const EightWinners* winners;
  Grid large, small;
  PackedEight* d;

  __host__ __device__ Eight operator()(int i) const {
    const auto [picture, row, column, eight] = large.placeOf(i);
    Eight sum;
    for (int window = 0; window < 4; ++window) {
      const int p = row / 2 + window / 2, q = column / 2 + window % 2;
      const int down = row + 1 - 2 * p, across = column + 1 - 2 * q;
      if (down < 0 || across < 0 || p == small.side || q == small.side) continue;
      const int at = small.indexOf({picture, p, q, eight});
      const EightWinners winner = winners[at];
      const Eight gradient = unpacked(dShortcut[at]) + unpacked(dBranch[at]);
      for (int j = 0; j < 8; ++j) sum[j] += winner.taps[j] == 3 * down + across ? gradient[j] : 0;
    }
    d[i] = packedFrom(sum);
    return sum;
  }
};

COURSE_INLINE Step poolGradient(const DeviceTensor& dShortcut, const DeviceTensor& dBranch,
                                const DeviceTensor& winners, const DeviceTensor& d,
                                const FusedNorm& norm, const DeviceTensor& partialSums) {
  const BackThroughPool source = {.dShortcut = elementsOf(dShortcut),
                                  .dBranch = elementsOf(dBranch),
                                  .winners = elementsOf<EightWinners>(winners),
                                  .large = Grid(d),
                                  .small = Grid(winners),
                                  .d = elementsOf(d)};
  const Kernel kernel = summing(source, norm.x, partialSums, StoreGradients(norm));
  return {"pool's gradient", kernel, {dShortcut, dBranch, winners, norm.x}, {d}};
}

// ---- The loss ----

// A team for each picture.
struct CrossEntropy {
  const __half* logits;
  const float* bias;
  const int* labels;
  const LossScale* state;
  float* losses;
  __half* dLogits;
  int batch, classes;

  __host__ __device__ void operator()(const Team& team) const {
    const int first = team.index * classes, label = labels[team.index];
    const auto logit = [&](int k) { return __half2float(logits[first + k]) + bias[k]; };
    float largest = -INFINITY, sum = 0;
    for (int k = team.rank; k < classes; k += team.size) largest = fmaxf(largest, logit(k));
    largest = team.max(largest);
    for (int k = team.rank; k < classes; k += team.size) sum += expf(logit(k) - largest);
    sum = team.sum(sum);
    if (team.rank == 0) losses[team.index] = largest + logf(sum) - logit(label);

    const float share = state->scale / float(batch);
    for (int k = team.rank; k < classes; k += team.size) {
      const float probability = expf(logit(k) - largest) / sum;
      dLogits[first + k] = __float2half(share * (probability - float(k == label)));
    }
  }
};

COURSE_INLINE Step crossEntropy(const DeviceTensor& logits, const DeviceTensor& bias,
                                const DeviceTensor& labels, const DeviceTensor& scaling,
                                const DeviceTensor& losses, const DeviceTensor& dLogits) {
  const CrossEntropy body = {.logits = elementsOf<__half>(logits),
                             .bias = elementsOf<float>(bias),
                             .labels = elementsOf<int>(labels),
                             .state = elementsOf<LossScale>(scaling),
                             .losses = elementsOf<float>(losses),
                             .dLogits = elementsOf<__half>(dLogits),
                             .batch = int(logits.dims()[0]),
                             .classes = int(logits.dims()[1])};
  const Kernel kernel = inTeams(body.batch, body.classes, body);
  return {"cross-entropy", kernel, {logits, bias, labels}, {losses, dLogits}};
}

// A team for each class.
struct SumOverPictures {
  const __half* dLogits;
  float* dBias;
  int batch, classes;

  __host__ __device__ void operator()(const Team& team) const {
    float sum = 0;
    for (int n = team.rank; n < batch; n += team.size)
      sum += __half2float(dLogits[n * classes + team.index]);
    sum = team.sum(sum);
    if (team.rank == 0) dBias[team.index] = sum;
  }
};

COURSE_INLINE Step biasGradient(const DeviceTensor& dLogits, const DeviceTensor& dBias) {
  const SumOverPictures body = {elementsOf<__half>(dLogits), elementsOf<float>(dBias),
                                int(dLogits.dims()[0]), int(dLogits.dims()[1])};
  return {"bias gradient", inTeams(body.classes, body.batch, body), {dLogits}, {dBias}};
}

}  // namespace course::training
