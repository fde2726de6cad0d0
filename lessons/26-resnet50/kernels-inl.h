// The definitions for kernels.h.
#pragma once

#include <cuda_fp16.h>

#include "../../common/cudnn/core/inline.h"
#include "../../common/run/own_kernels.h"
#include "kernels.h"

namespace course::resnet {

// The result has kRows × kColumns blocks of kHigh × kWide pixels. A thread writes one pixel's 8
// bytes.
template <int kHigh, int kBorder, int kRows, int kWide = kHigh, int kColumns = kRows>
struct PackPixels {
  static constexpr int kThreadsPerImage = kRows * kColumns * kHigh * kWide;
  const uint16_t* x;  // bits are only moved
  ushort4* y;

  __host__ __device__ void operator()(int i) const {
    const int block = i / (kHigh * kWide);
    const int h = block / kColumns % kRows * kHigh + i / kWide % kHigh - kBorder;
    const int w = block % kColumns * kWide + i % kWide - kBorder;
    ushort4 pixel = {};
    if (h >= 0 && h < kSide && w >= 0 && w < kSide) {
      const int first = ((i / kThreadsPerImage * kSide + h) * kSide + w) * 3;
      pixel = {x[first], x[first + 1], x[first + 2], 0};
    }
    y[i] = pixel;
  }
};

template <int kWide>
using FoldPixels = PackPixels<2, 4, kBlockRows, kWide, blockColumns(kWide)>;

// A thread takes eight channels, as one 16-byte load for each tap.
struct MaxPool {
  static constexpr int kIn = kSide / 2, kOut = kSide / 4, kVectors = 64 / 8;
  static constexpr int kThreadsPerImage = kOut * kOut * kVectors;
  const uint4* x;
  uint4* y;

  __host__ __device__ static unsigned larger(unsigned a, unsigned b) {
    const auto pair = [](unsigned bits) {
      return __half2(__half2_raw{uint16_t(bits), uint16_t(bits >> 16)});
    };
    const __half2_raw result = __hmax2(pair(a), pair(b));
    return result.x | unsigned(result.y) << 16;
  }

  __host__ __device__ void operator()(int i) const {
    const int image = i / kThreadsPerImage, p = i / kVectors / kOut % kOut, q = i / kVectors % kOut;
    // A tap in the padding takes its neighbour again, which cannot change a maximum.
    const auto load = [&](int tap) {
      const int h = 2 * p + tap / 3 - 1, w = 2 * q + tap % 3 - 1;
      return x[((image * kIn + (h < 0 ? 0 : h)) * kIn + (w < 0 ? 0 : w)) * kVectors + i % kVectors];
    };
    uint4 best = load(0);
    for (int tap = 1; tap < 9; ++tap) {
      const uint4 next = load(tap);
      best = {larger(best.x, next.x), larger(best.y, next.y), larger(best.z, next.z),
              larger(best.w, next.w)};
    }
    y[i] = best;
  }
};

// A thread takes two channels.
struct AveragePool {
  static constexpr int kPixels = 7 * 7, kThreadsPerImage = 2048 / 2;
  const __half2* x;
  __half2* y;

  __host__ __device__ void operator()(int i) const {
    const int first = i / kThreadsPerImage * kPixels * kThreadsPerImage + i % kThreadsPerImage;
    float2 sum = {};
    for (int pixel = 0; pixel < kPixels; ++pixel) {
      const float2 pair = __half22float2(x[first + pixel * kThreadsPerImage]);
      sum = {sum.x + pair.x, sum.y + pair.y};
    }
    y[i] = __floats2half2_rn(sum.x / kPixels, sum.y / kPixels);
  }
};

// A thread moves eight channels.
struct CopyToPlanes {
  const uint4* x;
  uint4* y;
  int planes;
  int pixels;   // in a plane, over all its images
  int side;     // of one of those images
  int vectors;  // in one of those pixels

  __host__ __device__ void operator()(int i) const {
    const int vector = i % vectors, plane = i / vectors % planes, pixel = i / vectors / planes;
    const int row = pixel / side, column = pixel % side;  // rows run on from image to image
    const int from = 2 * row * (2 * side) + 2 * column;
    y[(plane * pixels + pixel) * vectors + vector] = x[(from * planes + plane) * vectors + vector];
  }
};

template <class Body>
Step overImages(const std::string& name, const DeviceTensor& x, const DeviceTensor& y) {
  const Body body = {static_cast<decltype(Body::x)>(x.data()),
                     static_cast<decltype(Body::y)>(y.data())};
  return {name, inThreads(x.dims()[0] * Body::kThreadsPerImage, body), {x}, {y}};
}

COURSE_INLINE Step maxPool(const std::string& name, const DeviceTensor& x, const DeviceTensor& y) {
  return overImages<MaxPool>(name, x, y);
}

COURSE_INLINE Step averagePool(const std::string& name, const DeviceTensor& x,
                               const DeviceTensor& y) {
  return overImages<AveragePool>(name, x, y);
}

COURSE_INLINE Step packPixels(const std::string& name, const DeviceTensor& x,
                              const DeviceTensor& y) {
  const int64_t channels = y.dims()[1];
  if (channels == 16) return overImages<FoldPixels<2>>(name, x, y);
  if (channels == 32) return overImages<FoldPixels<4>>(name, x, y);
  if (channels == 64) return overImages<FoldPixels<8>>(name, x, y);
  return overImages<PackPixels<1, 0, kSide>>(name, x, y);
}

COURSE_INLINE Step copyToPlanes(const std::string& name, const DeviceTensor& x,
                                const DeviceTensor& y) {
  const int side = int(y.dims()[2]);
  const CopyToPlanes body = {.x = static_cast<const uint4*>(x.data()),
                             .y = static_cast<uint4*>(y.data()),
                             .planes = int(x.dims()[1] / y.dims()[1]),
                             .pixels = int(x.dims()[0]) * side * side,
                             .side = side,
                             .vectors = int(y.dims()[1] / 8)};
  return {name, inThreads(int64_t{body.planes} * body.pixels * body.vectors, body), {x}, {y}};
}

}  // namespace course::resnet
