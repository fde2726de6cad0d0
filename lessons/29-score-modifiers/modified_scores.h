// Attention with a soft cap, ALiBi and sinks in float64.
// docs/tolerances/attention-variants.md derives the bounds.
#pragma once

#include <optional>

#include "../../common/reference/attention.h"

namespace course {

struct ScoreModifiers {
  std::optional<float> cap = {};
  std::optional<Array> slopes = {}, sinks = {};  // (1, H, 1, 1)
};

// Every query must see a key.
AttentionExpected modifiedAttentionReference(const AttentionShape& shape, const AttentionInputs& in,
                                             const ScoreModifiers& modifiers, cudnnDataType_t type);

}  // namespace course

#ifndef COURSE_COMPILED
#include "modified_scores-inl.h"
#endif
