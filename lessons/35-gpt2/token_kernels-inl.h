// The definitions for token_kernels.h.
#pragma once

#include "../../common/cudnn/core/inline.h"
#include "../../common/gpt2/eights.h"
#include "../../common/gpt2/noise.h"
#include "token_kernels.h"

namespace course::gpt2 {

// A team for each sequence.
struct TakeNewest {
  const int32_t* lengths;
  const PackedEight* all;
  PackedEight* newest;
  int capacity, eights;

  __host__ __device__ void operator()(const Team& team) const {
    const PackedEight* row = all + (team.index * capacity + lengths[team.index] - 1) * eights;
    for (int i = team.rank; i < eights; i += team.size) newest[team.index * eights + i] = row[i];
  }
};

COURSE_INLINE Step takeNewest(const Text& text, const DeviceTensor& all,
                              const DeviceTensor& newest) {
  const TakeNewest kernel = {elementsOf<int32_t>(text.lengths), elementsOf(all), elementsOf(newest),
                             int(columnsOf(text.tokens)), eightsInRow(newest)};
  return kernelStep("take the newest rows", rowsOf(newest), kernel.eights, kernel, {text.lengths},
                    {newest});
}

// A team for each sequence of each block.
struct KeepNewest {
  const int32_t* lengths;
  PackedEight* caches;
  int batch, capacity, rowsOfBlock, eights;

  __host__ __device__ void operator()(const Team& team) const {
    const int64_t block = team.index / batch, sequence = team.index % batch;
    const int length = lengths[sequence];
    if (length == capacity) return;  // no token can follow
    PackedEight* slots = caches + (block * rowsOfBlock + sequence * capacity) * eights;
    for (int i = team.rank; i < eights; i += team.size) slots[length * eights + i] = slots[i];
  }
};

COURSE_INLINE Step keepNewest(const Text& text, const DeviceTensor& caches) {
  const KeepNewest kernel = {.lengths = elementsOf<int32_t>(text.lengths),
                             .caches = elementsOf(caches),
                             .batch = int(rowsOf(text.tokens)),
                             .capacity = int(columnsOf(text.tokens)),
                             .rowsOfBlock = int(rowsOf(caches)),
                             .eights = eightsInRow(caches)};
  return kernelStep("keep the newest", caches.dims()[0] * kernel.batch, kernel.eights, kernel,
                    {text.lengths}, {});
}

// A team for each sequence. It finds the likeliest tokens one after another, adds Gumbel noise to
// each one's logit, and keeps the largest sum: that is a draw from their softmax.
struct SampleToken {
  using Key = unsigned long long;

  const float* logits;
  int32_t *tokens, *lengths;
  int vocabulary, stride, capacity, topK;
  uint64_t seed;

  // Keys are in the order of the logits. Of equal logits, the lower token has the larger key.
  __host__ __device__ static Key keyOf(float logit, int token) {
    unsigned bits = 0;
    memcpy(&bits, &logit, sizeof bits);
    const unsigned ordered = bits >> 31 ? ~bits : bits | 1U << 31;
    return Key{ordered} << 32 | ~unsigned(token);
  }

  __host__ __device__ void operator()(const Team& team) const {
    const float* row = logits + team.index * stride;
    const int length = lengths[team.index];
    const uint64_t draw = noise(noise(seed, team.index), length);
    Key previous = ~Key{0};
    int chosen = 0;
    float best = -INFINITY;
    for (int found = 0; found < topK; ++found) {
      Key next = 0;
      for (int token = team.rank; token < vocabulary; token += team.size) {
        const Key key = keyOf(row[token], token);
        if (key < previous && key > next) next = key;
      }
      previous = team.max(next);
      const int token = int(~unsigned(previous));
      const float score = row[token] - logf(-logf(unitNoise(draw, token)));
      if (score > best) {
        best = score;
        chosen = token;
      }
    }
    if (team.rank != 0) return;
    tokens[team.index * capacity + length] = chosen;
    lengths[team.index] = length + 1;
  }
};

COURSE_INLINE Step sample(const DeviceTensor& logits, int64_t vocabulary, const Sampling& sampling,
                          const Text& text) {
  const SampleToken kernel = {.logits = elementsOf<float>(logits),
                              .tokens = elementsOf<int32_t>(text.tokens),
                              .lengths = elementsOf<int32_t>(text.lengths),
                              .vocabulary = int(vocabulary),
                              .stride = int(columnsOf(logits)),
                              .capacity = int(columnsOf(text.tokens)),
                              .topK = int(std::min(sampling.topK, vocabulary)),
                              .seed = sampling.seed};
  Step step = kernelStep("sampling", rowsOf(logits), vocabulary, kernel, {logits, text.lengths},
                         {text.lengths});
  step.advances = true;
  return step;
}

}  // namespace course::gpt2
