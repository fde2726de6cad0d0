// The memory for writing text: the tokens, the KV cache, and the layers' outputs.
#pragma once

#include "layers.h"
#include "token_kernels.h"
#include "weights.h"

namespace course::gpt2 {

// Every block writes to the same ones.
struct Activations {
  Activations(Lesson& lesson, int64_t rows, int64_t width);

  DeviceTensor x, normed, attended, middle, hidden;
};

// Three views of one block's cache. Each sequence has `capacity` slots, and a slot is a row of the
// projection: Q is there only because the projection writes it.
//
// A CUDA graph's addresses are fixed, so a decoding step always writes to slot 0, and token i is
// kept in slot i + 1. Attention does not mind the order of its keys.
struct BlockCache {
  DeviceTensor slots;   // all of them, sequence after sequence
  DeviceTensor places;  // the same from one row further on, for the prefill
  DeviceTensor newest;  // slot 0 of each sequence
};

struct Generation {
  // Each of `batch` sequences may grow to `capacity` tokens.
  Generation(Lesson& lesson, const Shape& shape, int64_t batch, int64_t capacity);

  void load(const TokenLists& sequences) const;
  TokenLists read() const;

  const Gpu* gpu;
  AttentionShape allQueries, newestQuery;
  Text text;
  DeviceTensor ones;  // int32 (B, 1, 1, 1): a decoding step has one query in each sequence

  DeviceTensor caches;  // (blocks, B·capacity + 1, 3·width)
  std::vector<BlockCache> cache;

  Activations all;      // a row for every place
  Activations newest;   // a row for each sequence, as have the logits
  DeviceTensor logits;  // fp32: GPT-2's are near −100, where bf16 has steps of 0.5
};

// Returns a model's list of layers.
using GenerationSteps = Steps (*)(const Weights&, const Generation&);

}  // namespace course::gpt2

#ifndef COURSE_COMPILED
#include "generation-inl.h"
#endif
