// The definitions for embedding.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "eights.h"
#include "embedding.h"

namespace course::gpt2 {

// A team for each row of x. With `lengths`, a row is a sequence; otherwise it is a place.
struct Embed {
  const int32_t *tokens, *lengths;
  const PackedEight *ofTokens, *ofPositions;
  PackedEight* x;
  int capacity, eights;

  __host__ __device__ void operator()(const Team& team) const {
    const int place = lengths ? team.index * capacity + lengths[team.index] - 1 : team.index;
    const PackedEight* token = ofTokens + tokens[place] * eights;
    const PackedEight* position = ofPositions + place % capacity * eights;
    for (int i = team.rank; i < eights; i += team.size)
      x[team.index * eights + i] = packedFrom(unpacked(token[i]) + unpacked(position[i]));
  }
};

COURSE_INLINE Step embedding(const DeviceTensor& tokens, const Model<DeviceTensor>& model,
                             const DeviceTensor& x, const std::optional<DeviceTensor>& lengths) {
  const Embed kernel = {.tokens = elementsOf<int32_t>(tokens),
                        .lengths = lengths ? elementsOf<int32_t>(*lengths) : nullptr,
                        .ofTokens = elementsOf(model.tokens),
                        .ofPositions = elementsOf(model.positions),
                        .x = elementsOf(x),
                        .capacity = int(columnsOf(tokens)),
                        .eights = eightsInRow(x)};
  return kernelStep("embedding", rowsOf(x), kernel.eights, kernel,
                    {tokens, model.tokens, model.positions}, {x});
}

}  // namespace course::gpt2
