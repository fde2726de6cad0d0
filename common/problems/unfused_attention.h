// Attention where no fused kernel takes it: five graphs, with three Sq × Skv matrices for each head
// in memory between them. Lesson 16 falls back on this.
#pragma once

#include "../cases/attention_limits.h"
#include "../cases/attention_problem.h"
#include "../cudnn/matmul.h"
#include "../cudnn/scalar.h"
#include "../cudnn/softmax.h"
#include "../run/bound_plan.h"

namespace course {

// Packed BHSD as a batch of B·H matrices.
Layout headMatrices(const Dims& dims);

// S = scale·Q·Kᵀ: (B·H, Sq, D) by (B·H, D, Skv), kept in fp32.
Descriptor scoresGraph(const Target& target, const AttentionShape& shape, cudnnDataType_t type);

// O = P·V: (B·H, Sq, Skv) by (B·H, Skv, D).
Descriptor valuesGraph(const Target& target, const AttentionShape& shape, cudnnDataType_t type);

// Throws Invalid if the scores are too many to store.
void requireRoomForScores(const AttentionShape& shape);

// Graphs to run one after the other. The scale must outlive them.
std::vector<BoundPlan> unfusedAttention(Lesson& lesson, const Target& target,
                                        const AttentionTensors& layer, float& scale);

// Runs, checks and times those graphs on packed BHSD tensors.
std::optional<double> runUnfusedAttention(Lesson& lesson, const Target& target,
                                          const std::string& label, const AttentionJudge& judge);

}  // namespace course

#ifndef COURSE_COMPILED
#include "unfused_attention-inl.h"
#endif
