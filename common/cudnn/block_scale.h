// Operands with one scale for each block of values. Written out in lesson 32.
#pragma once

#include "core/scale_tiles.h"
#include "descriptor.h"
#include "tensor.h"

namespace course {

// y = x·(the scale of x's block). The blocks run along the one dimension in which `scales` is
// smaller than x. y is virtual, so the wide values exist only inside the matmul that reads them.
inline Descriptor dequantize(const Descriptor& x, const Descriptor& scales, int32_t blockSize,
                             cudnnDataType_t precision, const Descriptor& y) {
  Descriptor operation(CUDNN_BACKEND_OPERATION_BLOCK_SCALE_DEQUANTIZE_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_BLOCK_SCALE_DEQUANTIZE_XDESC, x);
  operation.set(CUDNN_ATTR_OPERATION_BLOCK_SCALE_DEQUANTIZE_SCALE_DESC, scales);
  operation.set(CUDNN_ATTR_OPERATION_BLOCK_SCALE_DEQUANTIZE_BLOCK_SIZE, Int32{blockSize});
  operation.set(CUDNN_ATTR_OPERATION_BLOCK_SCALE_DEQUANTIZE_MATH_PREC, precision);
  operation.set(CUDNN_ATTR_OPERATION_BLOCK_SCALE_DEQUANTIZE_YDESC, y);
  operation.finalize();
  return operation;
}

// Blackwell's tensor cores read scales in tiles that no strides can describe. This only says that
// they lie so: putting them there is the caller's work, with tiledPosition.
inline Descriptor tiledScales(int64_t uid, cudnnDataType_t type, const Layout& layout) {
  Descriptor scales = unfinishedTensor(uid, type, layout);
  scales.set(CUDNN_ATTR_TENSOR_REORDERING_MODE, CUDNN_TENSOR_REORDERING_F8_128x4);
  scales.finalize();
  return scales;
}

}  // namespace course
