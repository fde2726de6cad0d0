// The definitions for gradient_kernels.h.
#pragma once

#include <cfloat>

#include "../../common/cudnn/core/inline.h"
#include "../../common/gpt2/eights.h"
#include "gradient_kernels.h"

namespace course::gpt2 {

// ---- The loss ----

// A team for each row. The second pass finds the row in the L2 cache, so the logits cross the
// memory bus once each way, and the probabilities are never stored.
struct CrossEntropy {
  PackedEight* logits;
  const int32_t* targets;
  float* losses;
  int vocabulary, eights;
  float share;

  // The padding beyond the vocabulary reads as −∞.
  __host__ __device__ Eight load(const PackedEight* row, int i) const {
    Eight numbers = unpacked(row[i]);
    if (8 * i + 8 <= vocabulary) return numbers;
    for (int j = 0; j < 8; ++j) {
      if (8 * i + j >= vocabulary) numbers[j] = -INFINITY;
    }
    return numbers;
  }

  // In one pass: the sum is rescaled whenever the maximum grows.
  __host__ __device__ float logSumExp(const Team& team, const PackedEight* row) const {
    float top = -FLT_MAX, sum = 0;
    for (int i = team.rank; i < eights; i += team.size) {
      const Eight numbers = load(row, i);
      const float before = top;
      for (int j = 0; j < 8; ++j) top = fmaxf(top, numbers[j]);
      sum *= fastExp(before - top);
      for (int j = 0; j < 8; ++j) sum += fastExp(numbers[j] - top);
    }
    const float rowTop = team.max(top);
    return rowTop + logf(team.sum(sum * fastExp(top - rowTop)));
  }

  __host__ __device__ void operator()(const Team& team) const {
    PackedEight* row = logits + int64_t{team.index} * eights;
    const int target = targets[team.index];
    const float weight = target < 0 ? 0 : share;
    const auto* single = reinterpret_cast<const __nv_bfloat16*>(row);
    const float ofTarget = target < 0 ? 0 : float(single[target]);  // before any is overwritten
    const float total = logSumExp(team, row);
    if (team.rank == 0) losses[team.index] = weight * (total - ofTarget);
    for (int i = team.rank; i < eights; i += team.size) {
      Eight numbers = load(row, i);
      for (int j = 0; j < 8; ++j)
        numbers[j] = weight * (fastExp(numbers[j] - total) - float(8 * i + j == target));
      row[i] = packedFrom(numbers);
    }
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
  return kernelStep("cross-entropy", rowsOf(logits), kernel.eights, kernel, {logits, batch.targets},
                    {logits, losses});
}

// ---- Bias gradients. Two kernels and no atomics, so the order of the sum is fixed ----

inline constexpr int kSlabRows = 16;

// A team for each slab of rows, and a thread for eight of its columns.
template <bool kAdds>
struct SumSlab {
  PackedEight* dy;
  const PackedEight* addend;
  Eight* partial;
  int rows, eights;

  __host__ __device__ void operator()(const Team& team) const {
    const int first = team.index * kSlabRows;
    const int end = first + kSlabRows < rows ? first + kSlabRows : rows;
    for (int i = team.rank; i < eights; i += team.size) {
      Eight sums;
      for (int row = first; row < end; ++row) {
        const int at = row * eights + i;
        Eight numbers = unpacked(dy[at]);
        if constexpr (kAdds) {
          numbers = numbers + unpacked(addend[at]);
          dy[at] = packedFrom(numbers);
        }
        sums = sums + numbers;
      }
      partial[team.index * eights + i] = sums;
    }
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

template <bool kAdds>
Step columnSums(const std::string& name, const DeviceTensor& dy, const DeviceTensor& addend,
                const DeviceTensor& partial, const DeviceTensor& dBias) {
  const int slabs = int(rowsOf(partial)), eights = eightsInRow(dy);
  const SumSlab<kAdds> first = {elementsOf(dy), elementsOf(addend), elementsOf<Eight>(partial),
                                int(rowsOf(dy)), eights};
  const SumSlabs second = {first.partial, elementsOf(dBias), slabs, eights};
  const Kernel both =
      inTurn(inTeams(slabs, eights, first), inTeams(eights, std::min(slabs, 256), second));
  if (kAdds) return {name, both, {dy, addend}, {dy, dBias}};
  return {name, both, {dy}, {dBias}};
}

COURSE_INLINE BiasSums::BiasSums(Lesson& lesson, int64_t rows, int64_t columns)
    : partial_(lesson.output("partial sums", CUDNN_DATA_FLOAT,
                             packed({1, (rows + kSlabRows - 1) / kSlabRows, columns}))) {}

COURSE_INLINE Step BiasSums::sum(const DeviceTensor& dy, const DeviceTensor& dBias) const {
  return columnSums<false>("bias gradient", dy, dy, partial_, dBias);
}

COURSE_INLINE Step BiasSums::addAndSum(const DeviceTensor& stream, const DeviceTensor& branch,
                                       const DeviceTensor& dBias) const {
  return columnSums<true>("join the stream, bias gradient", stream, branch, partial_, dBias);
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
