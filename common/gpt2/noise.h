// Random numbers that depend only on their arguments. So a thread needs no state, and a resumed
// run draws what the interrupted one would have.
#pragma once

#include <cuda_runtime.h>
#include <cstdint>

namespace course::gpt2 {

// SplitMix64's output number `index`, from the state `seed`.
__host__ __device__ inline uint64_t noise(uint64_t seed, uint64_t index) {
  uint64_t bits = seed + (index + 1) * 0x9E3779B97F4A7C15;
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

// Strictly between 0 and 1.
__host__ __device__ inline float unitNoise(uint64_t seed, uint64_t index) {
  return (float(noise(seed, index) >> 41) + 0.5F) * 0x1p-23F;
}

}  // namespace course::gpt2
