// Shapes from the command line, refused before anything is allocated if they are bad or too large.
#pragma once

#include "../cudnn/core/convolution_shape.h"
#include "../run/flags.h"

namespace course {

// The harness keeps each tensor in float64 on the host, and the cross-check repeats all the
// arithmetic on the CPU. These limits hold a run to a few GB and about a minute.
inline constexpr int64_t kMaxElements = int64_t{1} << 27;
inline constexpr double kMaxFlops = 0x1p39;

void requireFits(const std::string& what, const Dims& dims);

void requireAffordable(const std::string& flags, double flops);

// Refuses a run that would take more than 8 GB of host memory, with its replay and cross-check.
// `bytesPerElement` is the lesson's measured peak for each of the `elements` that it grows with.
void requireMemory(const std::string& flags, double elements, double bytesPerElement);

// A tensor's dimensions: as many as the default has, unless a range of ranks is given.
Dims shapeFlag(Flags& flags, const std::string& name, const Dims& fallback, const std::string& help,
               size_t leastRank = 0, size_t mostRank = 0);

// One number for all spatial dimensions, or one for each.
Dims spatialFlag(Flags& flags, const std::string& name, const Dims& fallback, size_t rank,
                 int64_t least, const std::string& help);

void requireValid(const ConvolutionShape& shape);

// --x, --w, --pad and --stride of a 2-D convolution.
ConvolutionShape convolutionFlags(Flags& flags, const ConvolutionShape& fallback);

// The sizes of a matrix multiplication, from the command line.

// (M, K) by (K, N)
struct MatmulShape {
  int64_t m, n, k;
};

// --mnk, for `batch` such products.
MatmulShape matmulFlags(Flags& flags, const MatmulShape& fallback, int64_t batch = 1);

// Returns `shape`, unless x, w and y at so many bytes an element would not fit in host memory.
inline ConvolutionShape withinMemory(ConvolutionShape shape, double bytesPerElement) {
  const int64_t elements = elementCount(shape.x) + elementCount(shape.w) + elementCount(shape.y());
  requireMemory("--x and --w", double(elements), bytesPerElement);
  return shape;
}

}  // namespace course

#ifndef COURSE_COMPILED
#include "shape_flags-inl.h"
#endif
