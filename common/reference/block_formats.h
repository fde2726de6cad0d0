// Formats with one scale for each block of values, and how real values are rounded to them.
#pragma once

#include "../cudnn/core/array.h"
#include "../cudnn/core/number_type.h"

namespace course {

struct BlockFormat {
  std::string name;
  cudnnDataType_t values, scales;
  cudnnDataType_t wide;  // what the values are dequantized to
  int32_t block;
  bool tiled;  // the scales lie as CUDNN_TENSOR_REORDERING_F8_128x4 says

  double bitsPerValue() const;
};

// Needs the headers of cuDNN 9.18 or newer, and throws NeedsOtherCudnn without them.
BlockFormat int4Format();
BlockFormat mxfp8Format();
BlockFormat nvfp4Format();

int64_t bitsOf(cudnnDataType_t type);

// A number of one of those types, with its bits.
struct Coded {
  double value;
  uint16_t bits;
};

enum class Scales { kForEachBlock, kOneForAll };

// Of rows (E, R, K), with the blocks along K. Both lists are row-major.
struct Quantized {
  std::vector<Coded> values, scales;
  Array real;  // each value times its scale
};

Quantized quantized(const Array& rows, const BlockFormat& format, Scales scales);

}  // namespace course

#ifndef COURSE_COMPILED
#include "block_formats-inl.h"
#endif
