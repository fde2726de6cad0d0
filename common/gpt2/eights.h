// GPT-2's own kernels work on eight bf16 numbers at once.
#pragma once

#include "../run/own_kernels.h"
#include "tensors.h"

namespace course::gpt2 {

__host__ __device__ inline Eight unpacked(PackedEight bits) {
  const unsigned words[] = {bits.x, bits.y, bits.z, bits.w};
  Eight numbers;
  for (int i = 0; i < 8; ++i) {  // a bf16 is the upper half of an fp32
    const unsigned widened = i % 2 == 0 ? words[i / 2] << 16 : words[i / 2] & 0xFFFF0000;
    memcpy(&numbers[i], &widened, sizeof widened);
  }
  return numbers;
}

__host__ __device__ inline PackedEight packedFrom(const Eight& numbers) {
  unsigned words[4] = {};
  for (int i = 0; i < 4; ++i) {
    const __nv_bfloat162_raw pair = __floats2bfloat162_rn(numbers[2 * i], numbers[2 * i + 1]);
    words[i] = pair.x | unsigned(pair.y) << 16;
  }
  return {words[0], words[1], words[2], words[3]};
}

inline int eightsInRow(const DeviceTensor& matrix) { return int(columnsOf(matrix) / 8); }

}  // namespace course::gpt2
