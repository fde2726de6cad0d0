// The lesson's own kernels work on eight fp16 channels at once.
#pragma once

#include <cuda_fp16.h>

#include "../../common/run/own_kernels.h"

namespace course::training {

__host__ __device__ inline Eight unpacked(PackedEight bits) {
  const unsigned words[] = {bits.x, bits.y, bits.z, bits.w};
  Eight numbers;
  for (int i = 0; i < 8; ++i)
    numbers[i] = __half2float(__half_raw{uint16_t(words[i / 2] >> (i % 2 * 16))});
  return numbers;
}

__host__ __device__ inline PackedEight packedFrom(const Eight& numbers) {
  unsigned words[4] = {};
  for (int i = 0; i < 4; ++i) {
    const __half2_raw pair = __floats2half2_rn(numbers[2 * i], numbers[2 * i + 1]);
    words[i] = pair.x | unsigned(pair.y) << 16;
  }
  return {words[0], words[1], words[2], words[3]};
}

inline int eightsIn(const DeviceTensor& tensor) { return int(elementCount(tensor.dims()) / 8); }

}  // namespace course::training
