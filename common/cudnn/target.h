// What to plan for: the GPU, through a handle, or a description of one. Lesson 01 explains it.
#pragma once

#include <functional>
#include <optional>

#include "buffer.h"
#include "descriptor.h"
#include "gpu_profile.h"
#include "libraries.h"
#include "replay.h"

namespace course {

// What an engine, or a test's harness, may put in the library's place. Each may be empty.
struct Hooks {
  std::function<std::shared_ptr<Buffer>(const std::string& name, int64_t bytes)> allocate = {};
  std::function<void(cudnnBackendDescriptor_t plan, cudnnBackendDescriptor_t pack)> replay = {};
  std::function<void()> beforeTuning = {};  // may wait until the GPU is quiet
};

// Copies share the handle.
class Target {
 public:
  // An empty profile means the current GPU, with kernels sent to `stream`. Where `make check` has
  // no GPU to use, it means that command's profile.
  explicit Target(cudaStream_t stream, const std::string& profileJson = "", Hooks hooks = {})
      : stream_(stream), hooks_(std::move(hooks)) {
    loadSubLibraries();
    const std::string json = profileJson.empty() ? profileOfCheck() : profileJson;
    if (json.empty()) {
      cudnnHandle_t created = nullptr;
      COURSE_CHECK(cudnnCreate(&created));
      handle_.reset(created, Release<cudnnDestroy>());
      COURSE_CHECK(cudnnSetStream(created, stream));
    } else {
      loadDriverOrStandIn();
      profile_.emplace(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR);
      profile_->set(CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, GpuProfile(json).json());
      profile_->finalize();
    }
  }

  // The same on a new stream, which can be captured as the null stream cannot. A profile gets none.
  static Target withOwnStream(const std::string& profileJson = "") {
    if (!profileJson.empty() || !profileOfCheck().empty()) return Target(nullptr, profileJson);
    cudaStream_t created = nullptr;
    COURSE_CHECK(cudaStreamCreate(&created));
    std::shared_ptr<CUstream_st> stream(created, Release<cudaStreamDestroy>());
    Target target(created);
    target.ownStream_ = std::move(stream);
    return target;
  }

  // Exactly one of the two is set.
  cudnnHandle_t handle() const { return handle_.get(); }
  const std::optional<Descriptor>& profile() const { return profile_; }

  bool isGpu() const { return handle_ != nullptr; }
  cudaStream_t stream() const { return stream_; }
  const Hooks& hooks() const { return hooks_; }

  // Where tensors and workspaces come from: the GPU's memory, or for a profile the host's.
  std::shared_ptr<Buffer> allocate(const std::string& name, int64_t bytes) const {
    if (hooks_.allocate) return hooks_.allocate(name, bytes);
    return std::make_shared<Buffer>(name, bytes, isGpu() ? Buffer::Stream(stream_) : std::nullopt);
  }

 private:
  std::shared_ptr<CUstream_st> ownStream_;  // outlives the handle
  cudaStream_t stream_;
  Hooks hooks_;
  std::shared_ptr<cudnnContext> handle_;
  std::optional<Descriptor> profile_;
};

}  // namespace course
