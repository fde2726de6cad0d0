// Finds fused attention in a graph, whether it is the one SDPA operation or spelled out.
#pragma once

#include "../core/attention_shape.h"
#include "graph_form.h"

namespace course {

struct AttentionForm {
  AttentionShape shape;  // its sizes and its causal mask; windows and lengths are data
  int64_t valueDim;

  // Q, K, V and O and, in the backward pass, dO and the gradients. Each is (B, H, S, D), whichever
  // way the graph describes it; of a paged cache, K and V are the pools.
  std::vector<TensorForm> operands = {};
  std::optional<TensorForm> stats = {}, bias = {};

  // Each comparison that the masks make, as in "query + constant - constant >= key". A term is
  // query, key, constant (an int32 passed by value), real (any other value), length (one for each
  // sequence) or tensor.
  std::vector<std::string> comparisons = {};

  bool backward = false;
  bool accumulates = false;  // dQ, with atomics
  bool windowed = false, padded = false, paged = false;

  const TensorForm& q() const { return operands.front(); }
  bool inFp8() const { return q().type == CUDNN_DATA_FP8_E4M3 || q().type == CUDNN_DATA_FP8_E5M2; }
};

std::optional<AttentionForm> attentionIn(const GraphForm& graph);

}  // namespace course

#ifndef COURSE_COMPILED
#include "attention_form-inl.h"
#endif
