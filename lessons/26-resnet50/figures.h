// What the lesson reports besides its results and its time: floors and memory.
#pragma once

#include "../../common/run/gpu.h"
#include "layer.h"

namespace course::resnet {

struct Ceilings {
  int64_t teraflops, gigabytesPerSecond;
};

// The longer of the arithmetic and of moving each operand once. A layer whose operands stay in the
// L2 cache can beat it.
inline double floorMicroseconds(const Layer& layer, int64_t batch, const Ceilings& ceilings) {
  const ConvolutionShape& shape = layer.shape;
  const int64_t written = elementCount(shape.y());
  const int64_t read = std::min(elementCount(shape.x),  // a strided 1×1 skips most pixels
                                written / shape.w[0] * shape.x[1] * shape.w[2] * shape.w[3]);
  const int64_t bytes = 2 * (batch * (read + written * (layer.z ? 2 : 1)) + layer.weightCount());
  return std::max(double(batch) * shape.flops() / double(ceilings.teraflops) / 1e6,
                  double(bytes) / double(ceilings.gigabytesPerSecond) / 1e3);
}

// The most that the GPU's free memory has fallen, at the moments when it was sampled. That counts
// cuDNN's own allocations and kernels, and any other process's, but not the CUDA context.
class MemoryWatch {
 public:
  explicit MemoryWatch(const Gpu& gpu) : onGpu_(gpu.present()), atStart_(freeBytes()) {}

  void sample() { peak_ = std::max(peak_, atStart_ - freeBytes()); }

  std::optional<double> peakMegabytes() const {
    return onGpu_ ? std::optional(double(peak_) / 1e6) : std::nullopt;
  }

 private:
  int64_t freeBytes() const {
    size_t free = 0, total = 0;
    if (onGpu_) COURSE_CHECK(cudaMemGetInfo(&free, &total));
    return int64_t(free);
  }

  bool onGpu_;
  int64_t atStart_, peak_ = 0;
};

}  // namespace course::resnet
