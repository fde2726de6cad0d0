// The tensors of an attention layer: packed BHSD, with random inputs.
#pragma once

#include "attention_problem.h"

namespace course {

// With statistics.
AttentionTensors randomLayer(Lesson& lesson, const AttentionShape& shape, cudnnDataType_t type);

}  // namespace course

#ifndef COURSE_COMPILED
#include "random_attention-inl.h"
#endif
