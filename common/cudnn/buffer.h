// Bytes in the GPU's memory or, for a profile, in the host's, where the replay works on them.
#pragma once

#include <cstdlib>
#include <cstring>
#include <memory>
#include <optional>
#include <vector>

#include "core/status.h"

namespace course {

class Buffer {
 public:
  // The stream that orders copies and fills on the GPU. Host memory has none.
  using Stream = std::optional<cudaStream_t>;

  // All bits set is NaN in every floating-point type.
  static constexpr std::byte kNanByte{0xFF};

  // New memory, with any contents.
  Buffer(const std::string& name, int64_t bytes, Stream stream)
      : Buffer(name, allocate(name, size_t(bytes), stream.has_value()), bytes, stream) {}

  // Memory from an allocator of one's own.
  Buffer(std::string name, std::shared_ptr<void> memory, int64_t bytes, Stream stream)
      : name_(std::move(name)), memory_(std::move(memory)), bytes_(bytes), stream_(stream) {}

  const std::string& name() const { return name_; }
  int64_t bytes() const { return bytes_; }
  Stream stream() const { return stream_; }
  void* data(int64_t offset = 0) const { return static_cast<std::byte*>(memory_.get()) + offset; }

  void fill(std::byte value, int64_t offset, int64_t count) const {
    if (stream_) {
      COURSE_CHECK(cudaMemsetAsync(data(offset), int(value), size_t(count), *stream_));
    } else {
      std::memset(data(offset), int(value), size_t(count));
    }
  }

  void fillWithNan() const { fill(kNanByte, 0, bytes_); }

  // These two wait for the stream.
  void write(int64_t offset, const std::vector<std::byte>& from) const {
    copy(data(offset), from.data(), from.size());
  }

  std::vector<std::byte> read(int64_t offset, int64_t count) const {
    std::vector<std::byte> to(static_cast<size_t>(count));
    copy(to.data(), data(offset), to.size());
    return to;
  }

 private:
  static std::shared_ptr<void> allocate(const std::string& name, size_t bytes, bool onGpu) {
    void* start = nullptr;
    if (onGpu) {
      COURSE_CHECK(cudaMalloc(&start, bytes));
      return {start, Release<cudaFree>()};
    }
    if (posix_memalign(&start, 256, bytes) != 0) {  // aligned, and failing, as cudaMalloc does
      throw CudaError(cudaErrorMemoryAllocation, "posix_memalign for " + name, CallSite::here());
    }
    return {start, std::free};
  }

  void copy(void* to, const void* from, size_t count) const {
    if (stream_) {
      COURSE_CHECK(cudaMemcpyAsync(to, from, count, cudaMemcpyDefault, *stream_));
      COURSE_CHECK(cudaStreamSynchronize(*stream_));
    } else {
      std::memcpy(to, from, count);
    }
  }

  std::string name_;
  std::shared_ptr<void> memory_;
  int64_t bytes_;
  Stream stream_;
};

}  // namespace course
