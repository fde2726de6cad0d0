// The peer that lessons 16 and 17 compare cuDNN with: the kernel of plain_attention_kernel.h.
#pragma once

#include "../cases/attention_problem.h"

namespace course {

// Runs, checks and times the kernel, for 16-bit BHSD tensors with no mask or a top-left causal one.
// Returns nothing if it could not run.
std::optional<double> runPlainAttention(Lesson& lesson, const AttentionJudge& judge);

}  // namespace course

#ifndef COURSE_COMPILED
#include "plain_attention-inl.h"
#endif
