// The patterns of fused attention, forward and backward.
#pragma once

#include "forms.h"

namespace course::patterns {

// Makes a pattern of one that asks only about the attention in a graph.
template <bool (*kPattern)(const AttentionForm&)>
bool ofAttention(const GraphReading& reading) {
  return reading.attention && kPattern(*reading.attention);
}

inline bool stridedRows(const AttentionForm& attention) {
  return any_of(attention.operands, [](const auto& each) { return each.layout.strides[3] != 1; });
}

// The kernels load 16 bytes at a time along the last dimension.
inline bool underAlignedRows(const AttentionForm& attention) {
  const int64_t inSixteenBytes = attention.inFp8() ? 16 : 8;
  return any_of(attention.operands, [&](const TensorForm& operand) {
    for (size_t axis = 0; axis < 3; ++axis) {
      if (operand.dims()[axis] > 1 && operand.layout.strides[axis] % inSixteenBytes != 0)
        return true;
    }
    return isUnderAligned(operand);
  });
}

inline bool mixedTypes(const AttentionForm& attention) {
  const auto isUnlikeQ = [&](const TensorForm& each) { return each.type != attention.q().type; };
  return !attention.inFp8() && any_of(attention.operands, isUnlikeQ);
}

inline bool narrowStatistics(const AttentionForm& attention) {
  return !attention.backward && attention.stats && attention.stats->type != CUDNN_DATA_FLOAT;
}

inline bool statisticsWithGaps(const AttentionForm& attention) {
  const bool packedOrBackward = attention.q().ragged || attention.backward;
  return packedOrBackward && attention.stats && !attention.stats->ragged &&
         hasGaps(*attention.stats);
}

inline bool backwardWithOtherStatistics(const AttentionForm& attention) {
  const std::optional<TensorForm>& stats = attention.stats;
  return attention.backward && stats &&
         (stats->type != CUDNN_DATA_FLOAT || !liesAs(*stats, packed(stats->dims())));
}

inline bool has(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

// The kernels take some comparisons for a causal, window or padding mask that they only resemble.
inline bool isReadRightly(const std::string& comparison, const AttentionForm& attention) {
  constexpr std::string_view kOfTheLibrary[] = {
      "query >= key", "query + constant - constant >= key", "query + length - length >= key",
      "key + real > query", "key + constant - length + length > query"};
  if (std::ranges::count(kOfTheLibrary, comparison)) return true;
  if (comparison == "query < length" || comparison == "key < length") return attention.padded;
  if (has(comparison, "length") || has(comparison, "real")) return false;
  if (attention.backward) return comparison == "query != key" || comparison == "query <= key";
  if (has(comparison, "tensor")) return true;
  if (has(comparison, " == ") || has(comparison, " != ") || has(comparison, " <= ")) return true;
  return has(comparison, "constant") && !comparison.ends_with(" < query");
}

inline bool unusualComparison(const AttentionForm& attention) {
  return !all_of(attention.comparisons,
                 [&](const std::string& each) { return isReadRightly(each, attention); });
}

inline bool operandForEachSequence(const GraphReading& reading) {
  if (!reading.attention) return false;
  const Dims scores = reading.attention->shape.scores();
  return any_of(pointwiseOperands(reading.graph), [&](const Part& operand) {
    const TensorForm& tensor = operand.tensor;
    const bool isLength = tensor.type == CUDNN_DATA_INT32 && operand.is({"B111"});
    if (operand.whole != scores || isLength || !operand.is({"B111", "BH11", "1H11"})) return false;
    return hasGaps(tensor) || (tensor.dims()[0] > 1 && scores[2] > 1);
  });
}

inline bool partlyEmptyLastTile(const AttentionForm& attention) {
  return attention.backward && attention.shape.keys % 128 != 0 && !attention.padded;
}

inline bool halfEmptyLastTile(const AttentionForm& attention) {
  const bool isMasked = attention.padded || attention.shape.causal != Causal::kNone;
  return attention.accumulates && attention.shape.keys % 128 == 64 && !isMasked;
}

inline bool backwardWithBiasForEachKey(const AttentionForm& attention) {
  if (!attention.backward || !attention.bias) return false;
  return attention.bias->dims()[2] == 1 || attention.bias->layout.strides[2] == 0;
}

inline bool operandWithStridedKeys(const GraphReading& reading) {
  return reading.attention && any_of(pointwiseOperands(reading.graph), [](const Part& operand) {
           return operand.tensor.dims()[3] > 1 && operand.tensor.layout.strides[3] != 1;
         });
}

inline bool pastTheGrid(const AttentionForm& attention) {
  constexpr int64_t kMostBlocks = 65535;  // of a CUDA grid, in y and in z
  return std::max(attention.shape.batch, attention.shape.heads) > kMostBlocks;
}

inline bool oneQuery(const AttentionForm& attention) { return attention.shape.queries == 1; }

inline bool longWindowWithoutCausalMask(const AttentionForm& attention) {
  return attention.windowed && attention.shape.causal == Causal::kNone &&
         attention.shape.keys > 1024;
}

}  // namespace course::patterns
