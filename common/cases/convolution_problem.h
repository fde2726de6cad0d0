// A convolution of any geometry with its type and layout, from the flags of lessons 07 and 08.
#pragma once

#include "shape_flags.h"

namespace course {

struct ConvolutionProblem {
  ConvolutionShape shape;
  cudnnDataType_t type;
  Flags::LayoutMaker layout;
};

inline bool hasGeometryFlags(const Flags& flags) {
  return std::ranges::any_of(
      std::array{"x", "w", "pad", "post-pad", "stride", "dilation", "groups"},
      [&](const char* name) { return flags.has(name); });
}

// One to three spatial dimensions, as --x decides.
inline ConvolutionShape geometryFlags(Flags& flags, const ConvolutionShape& fallback) {
  ConvolutionShape shape = {
      .x = shapeFlag(flags, "x", fallback.x, "input N,C,[[D,]H,]W", 3, 5),
      .w = shapeFlag(flags, "w", fallback.w, "filters K,C/groups,[[T,]R,]S", 3, 5)};
  if (shape.w.size() != shape.x.size()) {
    throw Invalid(formatted("--w needs as many sizes as --x, which has %zu", shape.x.size()));
  }
  const size_t rank = shape.spatialRank();
  shape.prePad = spatialFlag(flags, "pad", fallback.prePad, rank, 0, "zeros around the input");
  shape.postPad = spatialFlag(flags, "post-pad", shape.prePad, rank, 0, "zeros after, if unequal");
  shape.stride = spatialFlag(flags, "stride", fallback.stride, rank, 1, "the filter's step");
  shape.dilation = spatialFlag(flags, "dilation", fallback.dilation, rank, 1, "the taps' spacing");
  const int64_t groups =
      flags.integer("groups", 1, 1, kMaxElements, "implied by --x and --w; checked if given");
  if (flags.has("groups") && groups * shape.w[1] != shape.x[1]) {
    throw Invalid(
        formatted("--groups: %ld groups of the filter's %ld channels are not the %ld of --x",
                  groups, shape.w[1], shape.x[1]));
  }
  requireValid(shape);

  Dims padded = shape.x;  // which the cross-check builds, however few outputs a stride leaves
  for (size_t axis = 0; axis < rank; ++axis) padded[axis + 2] = shape.paddedSize(axis);
  requireFits("--x and --pad: the padded input", padded);
  return shape;
}

inline ConvolutionProblem problemFlags(Flags& flags, const ConvolutionShape& fallback) {
  return {geometryFlags(flags, fallback),
          flags.dataType({CUDNN_DATA_HALF, CUDNN_DATA_BFLOAT16, CUDNN_DATA_FLOAT}),
          flags.layout(nhwc)};
}

}  // namespace course
