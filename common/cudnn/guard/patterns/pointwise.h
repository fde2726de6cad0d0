// The patterns of pointwise operations and reductions, alone or fused to anything but attention.
#pragma once

#include "forms.h"

namespace course::patterns {

// Its rank if the graph has no heavier operation, and else 0.
inline size_t elementwiseRank(const GraphForm& graph) {
  const bool isLight = all_of(graph.operations, [](const OperationForm& each) {
    return each.isPointwise() || each.isReduction() ||
           each.kind == CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR;
  });
  return isLight ? graph.tensors.begin()->second.rank() : 0;
}

inline bool pointwiseOfRank2(const GraphReading& reading) {
  return elementwiseRank(reading.graph) == 2 &&
         any_of(pointwiseOperands(reading.graph),
                [](const Part& operand) { return operand.whole[0] > 1; });
}

inline bool broadcastOfRank3(const GraphReading& reading) {
  if (elementwiseRank(reading.graph) != 3) return false;
  return any_of(pointwiseOperands(reading.graph), [](const Part& operand) {
    if (operand.whole[0] == 1 || operand.is({"111", "BSC"})) return false;
    return operand.is({"B11"}) || !operand.is({"1SC", "B1C", "BS1"});
  });
}

inline bool broadcastWithGaps(const GraphReading& reading) {
  return !reading.attention && any_of(pointwiseOperands(reading.graph), [](const Part& operand) {
    return repeatsElements(operand.tensor) || (!operand.isWhole() && hasGaps(operand.tensor));
  });
}

// Attention and matmuls have patterns of their own.
inline bool unusualIndex(const GraphReading& reading) {
  const GraphForm& graph = reading.graph;
  if (reading.attention || first(graph, CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)) return false;
  const size_t rank = elementwiseRank(graph);
  return rank != 4 && any_of(graph.operations, [&](const OperationForm& each) {
           return each.is(CUDNN_POINTWISE_GEN_INDEX) && (rank != 3 || each.number("axis", 0) != 2);
         });
}

// A kernel fills up its last tile with zeros, and applies the prologue to those too.
inline bool prologueWithPoleAtZero(const GraphReading& reading) {
  const auto hasPole = [](const OperationForm& each) {
    const bool divides = each.is(CUDNN_POINTWISE_DIV) || each.is(CUDNN_POINTWISE_MOD);
    return (divides && elementCount(each["B"].dims()) > 1) || each.is(CUDNN_POINTWISE_LOG) ||
           each.is(CUDNN_POINTWISE_RECIPROCAL) || each.is(CUDNN_POINTWISE_RSQRT) ||
           each.is(CUDNN_POINTWISE_POW);
  };
  const GraphForm& graph = reading.graph;
  if (reading.attention) return false;
  for (const OperationForm& product : graph.operations) {
    for (const OperationForm& step : graph.operations) {
      if (!product.factors().empty() && hasPole(step) && follows(graph, product, step)) return true;
    }
  }
  return false;
}

inline bool reductionOfRank3(const GraphReading& reading) {
  if (elementwiseRank(reading.graph) != 3) return false;
  return any_of(reductionResults(reading.graph), [](const Part& result) {
    return (*result.operation)["X"].layout.strides[1] == 1 && result.whole[1] > 1;
  });
}

inline bool reductionOfSomePixels(const GraphReading& reading) {
  return !reading.attention && any_of(reductionResults(reading.graph), [](const Part& result) {
    return result.whole.size() > 3 && !result.is({"111", "1C1", "N11", "NC1", "N1S", "1CS", "NCS"});
  });
}

inline bool reductionWithGaps(const GraphReading& reading) {
  return !reading.attention && any_of(reductionResults(reading.graph),
                                      [](const Part& result) { return hasGaps(result.tensor); });
}

}  // namespace course::patterns
