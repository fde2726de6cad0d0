// The patterns of matmuls, plain or grouped by expert.
#pragma once

#include <limits>

#include "forms.h"

namespace course::patterns {

inline const OperationForm* matmulIn(const GraphReading& reading) {
  return reading.attention ? nullptr
                           : first(reading.graph, CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR);
}

inline int64_t batchOf(const TensorForm& matrices) {
  return elementCount({matrices.dims().begin(), matrices.dims().end() - 2});
}

inline bool byColumns(const TensorForm& matrices) {
  return matrices.layout.strides.back() != 1 && matrices.dims().back() > 1;
}

inline std::vector<TensorForm> resultsOf(const GraphForm& graph) {
  std::vector<TensorForm> found = inMemory(graph);
  std::erase_if(found, [&](const TensorForm& each) { return !graph.writerOf(each); });
  return found;
}

inline bool hasResultByColumns(const GraphForm& graph) {
  const auto isByColumns = [](const OperationForm& each) {
    return byColumns(each.outputs.begin()->second);
  };
  return any_of(resultsOf(graph), byColumns) || any_of(graph.operations, isByColumns);
}

inline bool narrowProductOfFp32(const GraphReading& reading) {
  const OperationForm* matmul = matmulIn(reading);
  if (!matmul || (*matmul)["matA"].type != CUDNN_DATA_FLOAT) return false;
  return any_of(resultsOf(reading.graph),
                [](const TensorForm& result) { return result.type != CUDNN_DATA_FLOAT; });
}

inline bool underAlignedMatmul(const GraphReading& reading) {
  return matmulIn(reading) && any_of(inMemory(reading.graph), isUnderAligned);
}

inline bool matmulWithOverride(const GraphReading& reading) {
  const OperationForm* matmul = matmulIn(reading);
  return matmul &&
         (matmul->has("mOverride") || matmul->has("nOverride") || matmul->has("kOverride"));
}

inline bool matmulWithClippedRelu(const GraphReading& reading) {
  constexpr double kNoLimit = std::numeric_limits<float>::max();
  return matmulIn(reading) && any_of(reading.graph.operations, [](const OperationForm& each) {
           return each.is(CUDNN_POINTWISE_RELU_FWD) &&
                  (each.number("lowerClip", 0) != 0 || each.number("lowerClipSlope", 0) != 0 ||
                   each.number("upperClip", kNoLimit) < kNoLimit);
         });
}

inline bool matmulByColumnsWithOperand(const GraphReading& reading) {
  return matmulIn(reading) && hasResultByColumns(reading.graph) &&
         any_of(pointwiseOperands(reading.graph),
                [](const Part& operand) { return batchOf(operand.tensor) > 1; });
}

inline bool matmulWithSharedFactor(const GraphReading& reading) {
  const OperationForm* matmul = matmulIn(reading);
  return matmul && batchOf((*matmul)["matA"]) != batchOf((*matmul)["matB"]);
}

inline bool indexAfterMatmul(const GraphReading& reading) {
  const OperationForm* matmul = matmulIn(reading);
  if (!matmul) return false;
  const TensorForm& product = (*matmul)["matC"];
  return any_of(reading.graph.operations, [&](const OperationForm& each) {
    if (!each.is(CUDNN_POINTWISE_GEN_INDEX)) return false;
    const bool countsColumns = each.number("axis", 0) == double(product.rank() - 1);
    return hasResultByColumns(reading.graph) || (batchOf(product) > 1 && !countsColumns);
  });
}

inline bool blockScalesInAnotherOrder(const GraphReading& reading) {
  return any_of(reading.graph.operations, [&](const OperationForm& each) {
    if (each.kind != CUDNN_BACKEND_OPERATION_BLOCK_SCALE_DEQUANTIZE_DESCRIPTOR) return false;
    const OperationForm* matmul = matmulIn(reading);
    const TensorForm& scales = each["scale"];
    const bool hasOneRow = matmul && scales.rank() == 3 && (*matmul)["matC"].dims()[1] == 1;
    return hasGaps(scales) ||
           (hasOneRow && has16Bits(scales) && !liesAs(scales, nhwc(scales.dims())));
  });
}

inline bool reductionOfMatmul(const GraphReading& reading) {
  return matmulIn(reading) && any_of(reductionResults(reading.graph), [&](const Part& result) {
           const bool overBatchAlone = !result.is({"11N", "1M1", "111"}) && result.is({"1MN"});
           return result.isWhole() || (overBatchAlone && hasResultByColumns(reading.graph));
         });
}

inline bool underAlignedPrologue(const GraphReading& reading) {
  const OperationForm* matmul = matmulIn(reading);
  return matmul && any_of(pointwiseOperands(reading.graph), [&](const Part& operand) {
           return isUnderAligned(operand.tensor) &&
                  follows(reading.graph, *matmul, *operand.operation);
         });
}

inline const OperationForm* expertsIn(const GraphForm& graph) {
  const auto hasExperts = [](const OperationForm& each) { return each.has("firstTokenOffset"); };
  const auto found = std::ranges::find_if(graph.operations, hasExperts);
  return found == graph.operations.end() ? nullptr : &*found;
}

inline bool narrowTokenIndex(const GraphReading& reading) {
  const OperationForm* experts = expertsIn(reading.graph);
  return experts && experts->has("tokenIndex") && (*experts)["tokenIndex"].type != CUDNN_DATA_INT64;
}

inline bool operandAfterExperts(const GraphReading& reading) {
  const OperationForm* experts = expertsIn(reading.graph);
  return experts && any_of(pointwiseOperands(reading.graph), [&](const Part& operand) {
           return !operand.is({"111"}) && follows(reading.graph, *operand.operation, *experts);
         });
}

}  // namespace course::patterns
