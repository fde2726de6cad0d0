// The definitions for generation.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "generation.h"

namespace course::gpt2 {

COURSE_INLINE Activations::Activations(Lesson& lesson, int64_t rows, int64_t width)
    : x(matrix(lesson, "x", rows, width)),
      normed(matrix(lesson, "normed", rows, width)),
      attended(matrix(lesson, "attended", rows, width)),
      middle(matrix(lesson, "middle", rows, width)),
      hidden(matrix(lesson, "hidden", rows, 4 * width)) {}

COURSE_INLINE Generation::Generation(Lesson& lesson, const Shape& shape, int64_t batch,
                                     int64_t capacity)
    : gpu(&lesson.gpu()),
      allQueries(causalShape(shape, batch, capacity)),
      newestQuery{batch, shape.heads, 1, capacity, allQueries.dim},
      text{matrix(lesson, "tokens", batch, capacity, CUDNN_DATA_INT32),
           lesson.output("lengths", CUDNN_DATA_INT32, packed(allQueries.lengths()))},
      ones(lesson.output("ones", CUDNN_DATA_INT32, text.lengths.layout())),
      caches(lesson.output("caches", kType,
                           packed({shape.layers, batch * capacity + 1, 3 * shape.width}))),
      all(lesson, batch * capacity, shape.width),
      newest(lesson, batch, shape.width),
      logits(matrix(lesson, "logits", batch, shape.paddedVocabulary(), CUDNN_DATA_FLOAT)) {
  const int64_t slot = columnsOf(caches);
  const Layout everySlot = packed({1, batch * capacity, slot});
  const Layout firstSlots = {{1, batch, slot}, {everySlot.span(), capacity * slot, 1}};
  for (int64_t layer = 0; layer < shape.layers; ++layer) {
    const int64_t first = layer * rowsOf(caches) * slot;
    cache.push_back({.slots = caches.view("slots", everySlot, first),
                     .places = caches.view("places", everySlot, first + slot),
                     .newest = caches.view("newest", firstSlots, first)});
  }
  ones.write(Array(ones.dims(), 1));
}

// The places past a sequence's end hold token 0. The causal mask hides them from the real ones.
COURSE_INLINE void Generation::load(const TokenLists& sequences) const {
  Array tokens(text.tokens.dims()), lengths(text.lengths.dims());
  for (int64_t b = 0; b < lengths.size(); ++b) {
    std::ranges::copy(sequences[b], &tokens[b * columnsOf(text.tokens)]);
    lengths[b] = double(sequences[b].size());
  }
  text.tokens.write(tokens);
  text.lengths.write(lengths);
}

COURSE_INLINE TokenLists Generation::read() const {
  const std::vector<int32_t> tokens = download<int32_t>(*gpu, text.tokens);
  TokenLists sequences;
  for (const int32_t length : download<int32_t>(*gpu, text.lengths)) {
    const auto first = tokens.begin() + std::ssize(sequences) * columnsOf(text.tokens);
    sequences.emplace_back(first, first + length);
  }
  return sequences;
}

}  // namespace course::gpt2
