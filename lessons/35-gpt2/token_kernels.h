// What cuDNN lacks for writing text: moving rows, and choosing the next token.
#pragma once

#include "../../common/gpt2/tensors.h"

namespace course::gpt2 {

// A batch of sequences in device memory, as int32. Steps read and advance it without the host.
struct Text {
  DeviceTensor tokens;   // (1, B, capacity)
  DeviceTensor lengths;  // (B, 1, 1, 1), as attention wants them
};

// `all` has a row for every place, and `newest` gets the row of each sequence's newest token.
Step takeNewest(const Text& text, const DeviceTensor& all, const DeviceTensor& newest);

// In every block at once, copies each sequence's slot 0 to its first free slot. See BlockCache.
Step keepNewest(const Text& text, const DeviceTensor& caches);

struct Sampling {
  int64_t topK;  // 1 is greedy
  uint64_t seed;
};

// Draws one of the `topK` likeliest tokens, each by its probability, and adds it to the text.
// `logits` is fp32, with a row for each sequence.
Step sample(const DeviceTensor& logits, int64_t vocabulary, const Sampling& sampling,
            const Text& text);

}  // namespace course::gpt2

#ifndef COURSE_COMPILED
#include "token_kernels-inl.h"
#endif
