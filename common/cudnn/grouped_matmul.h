// The grouped matmul of a mixture of experts. Written out in lesson 31.
#pragma once

#include "descriptor.h"

namespace course {

struct GroupedMatmulTensors {
  Descriptor tokens;     // (1, R, K), sorted by expert; with an index, (1, T, K) in any order
  Descriptor weights;    // (E, K, N)
  Descriptor firstRows;  // int32 (E, 1, 1). An expert's rows end where the next one's start
  Descriptor output;     // (1, R, N), sorted by expert
  std::optional<Descriptor> tokenIndex = {};  // int64 (1, R, 1): the token that each row reads
};

// output[row] = tokens[row]·weights[the row's expert]
inline Descriptor groupedMatmul([[maybe_unused]] const GroupedMatmulTensors& tensors) {
#if CUDNN_VERSION >= 91800
  const auto& [tokens, weights, firstRows, output, tokenIndex] = tensors;
  Descriptor product(CUDNN_BACKEND_OPERATION_MOE_GROUPED_MATMUL_DESCRIPTOR);
  product.set(
      CUDNN_ATTR_OPERATION_MOE_GROUPED_MATMUL_MODE,
      tokenIndex ? CUDNN_MOE_GROUPED_MATMUL_MODE_GATHER : CUDNN_MOE_GROUPED_MATMUL_MODE_NONE);
  product.set(CUDNN_ATTR_OPERATION_MOE_GROUPED_MATMUL_MATH_PREC, CUDNN_DATA_FLOAT);
  product.set(CUDNN_ATTR_OPERATION_MOE_GROUPED_MATMUL_TOKEN_DESC, tokens);
  product.set(CUDNN_ATTR_OPERATION_MOE_GROUPED_MATMUL_WEIGHT_DESC, weights);
  product.set(CUDNN_ATTR_OPERATION_MOE_GROUPED_MATMUL_FIRST_TOKEN_OFFSET_DESC, firstRows);
  product.set(CUDNN_ATTR_OPERATION_MOE_GROUPED_MATMUL_OUTPUT_DESC, output);
  if (tokenIndex)
    product.set(CUDNN_ATTR_OPERATION_MOE_GROUPED_MATMUL_TOKEN_INDEX_DESC, *tokenIndex);
  product.finalize();
  return product;
#else
  throw NeedsOtherCudnn("the grouped matmul needs cuDNN 9.18 or newer");
#endif
}

}  // namespace course
