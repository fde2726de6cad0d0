// The card that a lesson works for: the one in this machine, or a profile of one.
#pragma once

#include <cstdlib>
#include <memory>

#include "../cudnn/core/status.h"
#include "../cudnn/libraries.h"
#include "profile.h"

namespace course {

// Compute capabilities, as major·10 + minor.
inline constexpr int kTuring = 75;
inline constexpr int kAmpere = 80;
inline constexpr int kAda = 89;
inline constexpr int kHopper = 90;
inline constexpr int kBlackwell = 100;

class Gpu {
 public:
  // With no profile named: the GPU if there is one, else the default profile.
  explicit Gpu(const std::string& profileName);

  bool present() const { return profileJson_.empty(); }
  const std::string& profileJson() const { return profileJson_; }
  const std::string& summary() const { return summary_; }
  int capability() const { return capability_; }
  cudaStream_t stream() const { return stream_.get(); }

 private:
  static std::string whyNoGpu();

  void open();

  void describe(const std::string& json, const std::string& whyNotTheGpu);

  std::string profileJson_;
  std::string summary_;
  int capability_ = 0;
  std::unique_ptr<CUstream_st, Release<cudaStreamDestroy>> stream_;
};

}  // namespace course

#ifndef COURSE_COMPILED
#include "gpu-inl.h"
#endif
