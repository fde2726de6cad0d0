// The parts of a typed problem's graph that have many forms, from the steps of lessons 05 to 17.
// Lesson 25 puts them together.
#pragma once

#include "graph_calls.h"

namespace course {

// The type of what the chain's step number `number` reads.
cudnnDataType_t edgeType(const Problem& problem, size_t number);

// Lesson 10's descriptor, for any rank, type and padding.
Descriptor poolingMathOf(const Problem& problem);

// Each of these adds operations that write `out`, and the scalars that they read.
void addAttention(Step& step, const Problem& problem, const TensorsByUid& tensors,
                  const Descriptor& out);
void addNorm(Step& step, const Problem& problem, const TensorsByUid& tensors,
             const Descriptor& out);
void addChainStep(Step& step, const Problem& problem, const TensorsByUid& tensors, size_t number,
                  const Descriptor& in, const Descriptor& out);

}  // namespace course

#ifndef COURSE_COMPILED
#include "problem_graph-inl.h"
#endif
