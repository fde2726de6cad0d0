// Takes the place of libcudart for NVIDIA's frontend, which asks for the card before it describes
// attention, even if it was given a profile.

#include <cuda_runtime.h>

cudaError_t cudaGetDevice(int* device) {
  *device = 0;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* prop, int /*device*/) {
  *prop = {};
  prop->major = 9;
  return cudaSuccess;
}
