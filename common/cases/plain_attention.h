// The peer that lessons 16 and 17 compare cuDNN with: a plain CUDA kernel. It has flash
// attention's running softmax, but no tiles, no shared memory and no tensor cores.
#pragma once

#include "attention_problem.h"

namespace course {

// Runs, checks and times the kernel, for 16-bit BHSD tensors with no mask or a top-left causal one.
// Returns nothing if it could not run.
std::optional<double> runPlainAttention(Lesson& lesson, const AttentionJudge& judge);

}  // namespace course

#ifndef COURSE_COMPILED
#include "plain_attention-inl.h"
#endif
