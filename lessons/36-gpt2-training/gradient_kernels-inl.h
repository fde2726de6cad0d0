// The definitions for gradient_kernels.h.
#pragma once

#include <cfloat>

#include "../../common/cudnn/core/inline.h"
#include "../../common/gpt2/eights.h"
#include "gradient_kernels.h"

namespace course::gpt2 {

// A thread that waits for each load before it asks for the next leaves the memory bus idle. This
// asks for several at once, `stride` apart. Those from `end` on are zeros.
template <int kCount>
struct ReadAhead {
  PackedEight bits[kCount] = {};

  __host__ __device__ ReadAhead(const PackedEight* from, int first, int stride, int end) {
    for (int k = 0; k < kCount; ++k) {
      if (first + k * stride < end) bits[k] = from[first + k * stride];
    }
  }
  __host__ __device__ Eight operator[](int k) const { return unpacked(bits[k]); }
};

// ---- The loss ----

// The loss waits for arithmetic as much as for memory. So it works with powers of 2, for which the
// GPU has one instruction, and e^x becomes 2^(x·log₂e).
inline constexpr float kLog2OfE = 1.44269504F;

// Unlike exp2f, it spends no instructions on results below 2^-126, which become 0.
__host__ __device__ inline float fastExp2(float x) {
#ifdef __CUDA_ARCH__
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
#else
  return exp2f(x);
#endif
}

// A team for each row. The second pass finds the row in the L2 cache, so the logits cross the
// memory bus once each way, and the probabilities are never stored.
struct CrossEntropy {
  static constexpr int kTeam = 512;  // two fit on a multiprocessor: one reads, the other writes
  static constexpr int kAhead = 7;   // as many as the registers hold

  PackedEight* logits;
  const int32_t* targets;
  float* losses;
  int vocabulary, eights;
  float share;

  // The padding beyond the vocabulary reads as −∞.
  __host__ __device__ Eight masked(Eight numbers, int i) const {
    if (8 * i + 8 <= vocabulary) return numbers;
    for (int j = 0; j < 8; ++j) {
      if (8 * i + j >= vocabulary) numbers[j] = -INFINITY;
    }
    return numbers;
  }

  // Calls use(i, numbers) for this thread's eights of the row.
  template <class Use>
  __host__ __device__ void forOwnEights(const Team& team, const PackedEight* row, Use use) const {
    for (int first = team.rank; first < eights; first += kAhead * team.size) {
      const ReadAhead<kAhead> ahead(row, first, team.size, eights);
      for (int k = 0; k < kAhead; ++k) {
        const int i = first + k * team.size;
        if (i < eights) use(i, masked(ahead[k], i));
      }
    }
  }

  // log₂ Σ e^logit, in one pass: the sum is rescaled whenever the maximum grows.
  __host__ __device__ float log2OfSum(const Team& team, const PackedEight* row) const {
    float top = -FLT_MAX, sum = 0;
    forOwnEights(team, row, [&](int /*i*/, const Eight& numbers) {
      float largest = numbers[0];
      for (int j = 1; j < 8; ++j) largest = fmaxf(largest, numbers[j]);
      const float before = top;
      top = fmaxf(top, kLog2OfE * largest);
      sum *= fastExp2(before - top);
      for (int j = 0; j < 8; ++j) sum += fastExp2(kLog2OfE * numbers[j] - top);
    });
    const float rowTop = team.max(top);
    return rowTop + log2f(team.sum(sum * fastExp2(top - rowTop)));
  }

  // The gradient is weight·probability, and for the target weight·(probability − 1).
  __host__ __device__ void operator()(const Team& team) const {
    PackedEight* row = logits + int64_t{team.index} * eights;
    const auto* single = reinterpret_cast<const __nv_bfloat16*>(row);
    const int target = targets[team.index];
    const float weight = target < 0 ? 0 : share;
    const float ofTarget = target < 0 ? 0 : float(single[target]);  // before any is overwritten
    const float total = log2OfSum(team, row), offset = total - log2f(weight);
    if (team.rank == 0) losses[team.index] = weight * (total / kLog2OfE - ofTarget);
    forOwnEights(team, row, [&](int i, Eight numbers) {
      for (int j = 0; j < 8; ++j) numbers[j] = fastExp2(kLog2OfE * numbers[j] - offset);
      row[i] = packedFrom(numbers);
    });
    if (target < 0 || target / 8 % team.size != team.rank) return;

    // Only the thread that has just written the target's eight comes here. It rewrites all eight,
    // since nvcc 13.0 gets the low byte wrong in a memcpy of one freshly rounded bf16.
    const float own = fastExp2(kLog2OfE * ofTarget - offset) - weight;
    Eight numbers = unpacked(row[target / 8]);
    for (int j = 0; j < 8; ++j) numbers[j] = j == target % 8 ? own : numbers[j];
    row[target / 8] = packedFrom(numbers);
  }
};

COURSE_INLINE Step crossEntropy(const DeviceTensor& logits, int64_t vocabulary, const Batch& batch,
                                int64_t counted, const DeviceTensor& losses) {
  const CrossEntropy kernel = {.logits = elementsOf(logits),
                               .targets = elementsOf<int32_t>(batch.targets),
                               .losses = elementsOf<float>(losses),
                               .vocabulary = int(vocabulary),
                               .eights = eightsInRow(logits),
                               .share = 1 / float(counted)};
  const int work = std::min(kernel.eights, CrossEntropy::kTeam);
  return kernelStep("cross-entropy", rowsOf(logits), work, kernel, {logits, batch.targets},
                    {logits, losses});
}

// ---- The join. Two kernels and no atomics, so the order of the sum is fixed ----

inline constexpr int kSlabRows = 16;

// A thread for eight columns of a slab of rows.
struct AddSlab {
  static constexpr int kAhead = 4;

  PackedEight* stream;
  const PackedEight* branch;
  Eight* partial;
  int rows, eights;

  __host__ __device__ void operator()(int thread) const {
    const int top = thread / eights * kSlabRows, end = rows * eights;
    Eight sums;
    for (int row = top; row < top + kSlabRows; row += kAhead) {
      const int first = row * eights + thread % eights;
      const ReadAhead<kAhead> around(stream, first, eights, end);
      const ReadAhead<kAhead> through(branch, first, eights, end);
      for (int k = 0; k < kAhead; ++k) {
        const Eight numbers = around[k] + through[k];
        if (row + k < rows) stream[first + k * eights] = packedFrom(numbers);
        sums = sums + numbers;
      }
    }
    partial[thread] = sums;
  }
};

// A team for eight columns.
struct SumSlabs {
  const Eight* partial;
  PackedEight* dBias;
  int slabs, eights;

  __host__ __device__ void operator()(const Team& team) const {
    Eight sums;
    for (int slab = team.rank; slab < slabs; slab += team.size)
      sums = sums + partial[slab * eights + team.index];
    for (int j = 0; j < 8; ++j) sums[j] = team.sum(sums[j]);
    if (team.rank == 0) dBias[team.index] = packedFrom(sums);
  }
};

COURSE_INLINE StreamJoin::StreamJoin(Lesson& lesson, int64_t rows, int64_t columns)
    : partial_(lesson.output("partial sums", CUDNN_DATA_FLOAT,
                             packed({1, (rows + kSlabRows - 1) / kSlabRows, columns}))) {}

COURSE_INLINE Step StreamJoin::addAndSum(const DeviceTensor& stream, const DeviceTensor& branch,
                                         const DeviceTensor& dBias) const {
  const int slabs = int(rowsOf(partial_)), eights = eightsInRow(stream);
  const AddSlab first = {elementsOf(stream), elementsOf(branch), elementsOf<Eight>(partial_),
                         int(rowsOf(stream)), eights};
  const SumSlabs second = {first.partial, elementsOf(dBias), slabs, eights};
  const Kernel both = inTurn(inThreads(int64_t{slabs} * eights, first),
                             inTeams(eights, std::min(slabs, 256), second));
  return {"join the stream, bias gradient", both, {stream, branch}, {stream, dBias}};
}

// ---- The embeddings ----

// A team for each place in sorted order. The first team of a token adds up all that token's
// places, and the others do nothing: so no two write one row, and there are no atomics.
struct TokenGradient {
  const int32_t *tokens, *byToken;
  const PackedEight *stream, *branch;
  PackedEight* gradient;
  int places, eights;

  __host__ __device__ void operator()(const Team& team) const {
    const int token = tokens[byToken[team.index]];
    if (team.index > 0 && tokens[byToken[team.index - 1]] == token) return;
    for (int i = team.rank; i < eights; i += team.size) {
      Eight sums = unpacked(gradient[token * eights + i]);
      for (int next = team.index; next < places && tokens[byToken[next]] == token; ++next) {
        const int at = byToken[next] * eights + i;
        sums = sums + unpacked(stream[at]) + unpacked(branch[at]);
      }
      gradient[token * eights + i] = packedFrom(sums);
    }
  }
};

// A team for each position. A training sequence fills the context.
struct PositionGradient {
  const PackedEight *stream, *branch;
  PackedEight* gradient;
  int places, length, eights;

  __host__ __device__ void operator()(const Team& team) const {
    for (int i = team.rank; i < eights; i += team.size) {
      Eight sums;
      for (int place = team.index; place < places; place += length)
        sums = sums + unpacked(stream[place * eights + i]) + unpacked(branch[place * eights + i]);
      gradient[team.index * eights + i] = packedFrom(sums);
    }
  }
};

COURSE_INLINE Step embeddingGradient(const Batch& batch, const DeviceTensor& stream,
                                     const DeviceTensor& branch,
                                     const Model<DeviceTensor>& gradients) {
  const int places = int(rowsOf(stream)), eights = eightsInRow(stream);
  const int length = int(columnsOf(batch.tokens));
  const TokenGradient ofTokens = {elementsOf<int32_t>(batch.tokens),
                                  elementsOf<int32_t>(batch.byToken),
                                  elementsOf(stream),
                                  elementsOf(branch),
                                  elementsOf(gradients.tokens),
                                  places,
                                  eights};
  const PositionGradient ofPositions = {elementsOf(stream),
                                        elementsOf(branch),
                                        elementsOf(gradients.positions),
                                        places,
                                        length,
                                        eights};
  const Kernel both =
      inTurn(inTeams(places, eights, ofTokens), inTeams(length, eights, ofPositions));
  return {"embeddings' gradients", both, {stream, branch, stream, branch}};  // each reads both
}

}  // namespace course::gpt2
