// The definitions for shape_flags.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "shape_flags.h"

namespace course {

COURSE_INLINE void requireFits(const std::string& what, const Dims& dims) {
  double count = 1;  // a double cannot overflow here
  for (const int64_t size : dims) count *= double(size);
  if (count <= double(kMaxElements)) return;
  throw Invalid(what + " " + toString(dims) + " is past the limit of 2^27 elements a tensor");
}

COURSE_INLINE void requireAffordable(const std::string& flags, double flops) {
  if (flops <= kMaxFlops) return;
  throw Invalid(formatted("%s ask for %.3g FLOP, past the limit of 2^39", flags.c_str(), flops));
}

COURSE_INLINE void requireMemory(const std::string& flags, double elements,
                                 double bytesPerElement) {
  constexpr double kAtRest = 1.5e9, kMostBytes = 8e9;  // PyTorch and cuDNN take the first, idle
  const double bytes = kAtRest + elements * bytesPerElement;
  if (bytes <= kMostBytes) return;
  throw Invalid(formatted("%s would take about %.1f GB of host memory, past the limit of 8 GB",
                          flags.c_str(), bytes / 1e9));
}

COURSE_INLINE Dims shapeFlag(Flags& flags, const std::string& name, const Dims& fallback,
                             const std::string& help, size_t leastRank, size_t mostRank) {
  if (mostRank == 0) leastRank = mostRank = fallback.size();
  Dims dims = flags.integers(name, fallback, 1, kMaxElements, help);
  if (dims.size() < leastRank || dims.size() > mostRank) {
    const std::string upTo = leastRank < mostRank ? formatted(" to %zu", mostRank) : "";
    throw Invalid(formatted("--%s takes %zu%s sizes (%s), not %zu", name.c_str(), leastRank,
                            upTo.c_str(), help.c_str(), dims.size()));
  }
  requireFits("--" + name, dims);
  return dims;
}

COURSE_INLINE Dims spatialFlag(Flags& flags, const std::string& name, const Dims& fallback,
                               size_t rank, int64_t least, const std::string& help) {
  Dims values = flags.integers(name, fallback, least, 1 << 16, help);
  if (values.size() == 1 || !flags.has(name)) values.resize(rank, values.back());
  if (values.size() != rank) {
    throw Invalid(formatted("--%s takes one number, or one for each of the %zu spatial dimensions",
                            name.c_str(), rank));
  }
  return values;
}

COURSE_INLINE void requireValid(const ConvolutionShape& shape) {
  if (shape.x[1] % shape.w[1] != 0) {
    throw Invalid(formatted("--x has %ld input channels, no multiple of the %ld in --w", shape.x[1],
                            shape.w[1]));
  }
  if (shape.w[0] % shape.groups() != 0) {
    throw Invalid(formatted("--w has %ld filters, no multiple of the %ld groups that --x implies",
                            shape.w[0], shape.groups()));
  }
  for (size_t axis = 0; axis < shape.spatialRank(); ++axis) {
    if (shape.filterReach(axis) <= shape.paddedSize(axis)) continue;
    throw Invalid(formatted("--w: the filter (%ld) is larger than the padded input (%ld)",
                            shape.filterReach(axis), shape.paddedSize(axis)));
  }
  requireFits("--x and --w: the output", shape.y());
  requireAffordable("--x and --w", shape.flops());

  Dims padded = shape.x;  // PyTorch stores the zeros
  for (size_t axis = 0; axis < shape.spatialRank(); ++axis)
    padded[axis + 2] = shape.paddedSize(axis);
  requireFits("--x and --pad: the padded input", padded);
  const int64_t elements = elementCount(padded) + elementCount(shape.w) + elementCount(shape.y());
  requireMemory("--x and --w", double(elements), 80);
}

COURSE_INLINE ConvolutionShape convolutionFlags(Flags& flags, const ConvolutionShape& fallback) {
  ConvolutionShape shape = {
      .x = shapeFlag(flags, "x", fallback.x, "input N,C,H,W"),
      .w = shapeFlag(flags, "w", fallback.w, "filters K,C,R,S"),
      .prePad = spatialFlag(flags, "pad", fallback.prePad, 2, 0, "zeros around the input"),
      .stride = spatialFlag(flags, "stride", fallback.stride, 2, 1, "the filter's step")};
  requireValid(shape);
  return shape;
}

COURSE_INLINE MatmulShape matmulFlags(Flags& flags, const MatmulShape& fallback, int64_t batch) {
  const Dims sizes = flags.integers("mnk", {fallback.m, fallback.n, fallback.k}, 1, kMaxElements,
                                    "rows M, columns N, and products K in each sum");
  if (sizes.size() != 3) throw Invalid("--mnk takes 3 sizes: M,N,K");
  const MatmulShape shape = {sizes[0], sizes[1], sizes[2]};
  requireFits("--mnk: the first operand", {batch, shape.m, shape.k});
  requireFits("--mnk: the second operand", {batch, shape.k, shape.n});
  requireFits("--mnk: the output", {batch, shape.m, shape.n});
  requireAffordable("the sizes in --mnk", 2 * double(batch * shape.m * shape.n) * double(shape.k));
  return shape;
}

}  // namespace course
