// The definitions for gpu.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "../cudnn/replay.h"
#include "gpu.h"

namespace course {

COURSE_INLINE Gpu::Gpu(const std::string& profileName) {
  if (!profileName.empty()) {
    describe(findProfile(profileName), "not used");
  } else if (const std::string json = profileOfCheck(); !json.empty()) {
    describe(json, "not used");
  } else if (const std::string why = whyNoGpu(); !why.empty()) {
    describe(findProfile(kDefaultProfile), why);
  } else {
    open();
  }
  loadSubLibraries();
}

COURSE_INLINE std::string Gpu::whyNoGpu() {
  int count = 0;
  const cudaError_t status = cudaGetDeviceCount(&count);
  if (status == cudaSuccess) return "";
  int driver = 0;
  if (status == cudaErrorInsufficientDriver && cudaDriverGetVersion(&driver) == cudaSuccess &&
      driver > 0) {
    return formatted("unusable (the driver is for CUDA %d, this build for CUDA %d)", driver / 1000,
                     CUDART_VERSION / 1000);
  }
  const bool absent = status == cudaErrorNoDevice || status == cudaErrorInsufficientDriver ||
                      status == cudaErrorStubLibrary;
  return absent ? "none" : formatted("unusable (%s)", cudaGetErrorString(status));
}

COURSE_INLINE void Gpu::open() {
  cudaDeviceProp properties{};
  COURSE_CHECK(cudaGetDeviceProperties(&properties, 0));
  capability_ = properties.major * 10 + properties.minor;
  summary_ = formatted("%s, compute capability %d.%d", properties.name, properties.major,
                       properties.minor);
  cudaStream_t created = nullptr;
  COURSE_CHECK(cudaStreamCreate(&created));
  stream_.reset(created);
}

COURSE_INLINE void Gpu::describe(const std::string& json, const std::string& whyNotTheGpu) {
  const GpuProfile profile(json);
  profileJson_ = profile.json();
  capability_ = profile.capability();
  summary_ = oneLine(whyNotTheGpu + "; planning for " + profile.fields().text("deviceName") +
                     " from a profile " + profile.fields().text("origin"));
  if (profile.assumesBusWidth()) {
    summary_ += ", with an assumed memoryBusWidth of " + profile.fields().text("memoryBusWidth");
  }
  loadDriverOrStandIn();
}

}  // namespace course
