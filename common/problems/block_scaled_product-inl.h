// The definitions for block_scaled_product.h.
#pragma once

#include "../cases/relative_error.h"
#include "../cudnn/core/inline.h"
#include "../cudnn/core/scale_tiles.h"
#include "block_scaled_product.h"

namespace course {

COURSE_INLINE MatmulShape blockScaledFlags(Flags& flags) {
  const MatmulShape shape = matmulFlags(flags, {.m = 128, .n = 256, .k = 512});
  if (shape.m % 128 != 0 || shape.n % 128 != 0 || shape.k % 128 != 0) {
    throw Invalid("--mnk: each size must be a multiple of 128, for whole blocks and whole tiles");
  }
  requireMemory("the sizes in --mnk", double((shape.m + 2 * shape.n) * shape.k + shape.m * shape.n),
                128);
  return shape;
}

// Of two values of four bits, the first takes the low half of the byte.
inline DeviceTensor storedBits(Lesson& lesson, const std::string& name,
                               const std::vector<Coded>& numbers, int64_t bits) {
  std::vector<uint8_t> bytes(numbers.size() * bits / 8);
  for (size_t i = 0; i < numbers.size(); ++i) {
    const size_t byte = i * bits / 8;
    bytes[byte] |= uint8_t(numbers[i].bits << (i * bits % 8));
    if (bits == 16) bytes[byte + 1] = uint8_t(numbers[i].bits >> 8);
  }
  Array values({std::ssize(bytes)});
  for (int64_t i = 0; i < values.size(); ++i) values[i] = int8_t(bytes[i]);
  return lesson.input(name, CUDNN_DATA_INT8, packed(values.dims), values);
}

inline std::vector<Coded> inTiles(const std::vector<Coded>& scales, int64_t blocksPerRow) {
  std::vector<Coded> tiled(scales.size());
  for (int64_t i = 0; i < std::ssize(scales); ++i) {
    tiled[tiledPosition(i / blocksPerRow, i % blocksPerRow, blocksPerRow)] = scales[i];
  }
  return tiled;
}

COURSE_INLINE BlockScaled::BlockScaled(Lesson& lesson, const std::string& name, const Array& rows,
                                       const BlockFormat& format, Scales scales, bool asColumns)
    : format(format),
      numbers(quantized(rows, format, scales)),
      layout(packed(rows.dims)),
      scaleLayout(packed({rows.dims[0], rows.dims[1], rows.dims[2] / format.block})),
      valueBytes(storedBits(lesson, name, numbers.values, bitsOf(format.values))),
      scaleBytes(
          storedBits(lesson, "scales of " + name,
                     format.tiled ? inTiles(numbers.scales, scaleLayout.dims[2]) : numbers.scales,
                     bitsOf(format.scales))) {
  if (!asColumns) return;
  layout = transposed(layout, 1, 2);
  scaleLayout = transposed(scaleLayout, 1, 2);
}

inline Array weightsWithOutliers(const Dims& dims) {
  Array weights = uniform(dims, kWeightSeed);
  Lcg generator(1);
  for (double& weight : weights.values) weight *= generator.below(1000) == 0 ? 20 : 1;
  return weights;
}

COURSE_INLINE BlockScaledProduct::BlockScaledProduct(Lesson& lesson, const MatmulShape& shape,
                                                     const BlockFormat& format, Scales scales,
                                                     int64_t experts)
    : realW_(weightsWithOutliers({experts, shape.n, shape.k})),
      name(format.name + (scales == Scales::kOneForAll ? ", one scale" : "") +
           (experts > 1 ? ", grouped" : "")),
      x(lesson.input("x", CUDNN_DATA_HALF, packed({1, shape.m, shape.k}),
                     uniform({1, shape.m, shape.k}, kInputSeed))),
      w(lesson, "w in " + name, realW_, format, scales, true),
      y(lesson.output("y", format.tiled ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_HALF,
                      packed({1, shape.m, shape.n}))) {
  if (format.tiled) narrowX.emplace(lesson, "x in " + name, x.read(), format, scales, false);

  Array starts({experts, 1, 1});
  for (int64_t expert = 0; expert < experts; ++expert) {
    starts[expert] = double(rows_.size());
    const int64_t end = expert + 1 == experts ? shape.m : (expert + 1) * shape.m / (experts + 1);
    for (int64_t row = std::ssize(rows_); row < end; ++row) rows_.push_back({row, expert});
  }
  if (experts > 1)
    firstRows = lesson.input("first rows", CUDNN_DATA_INT32, packed(starts.dims), starts);
}

COURSE_INLINE Expected BlockScaledProduct::expected() const {
  const DotProducts sums = groupedMatmulReference(quantizedX(), transposed(w.numbers.real), rows_);
  Expected bound = withinBound(sums, x.type(), {});
  if (w.format.wide == CUDNN_DATA_FLOAT) return bound;  // which holds a value times a scale exactly
  const double roundoff = numberType(w.format.wide).roundoff;
  for (size_t i = 0; i < bound.elements.size(); ++i)
    bound.elements[i].error += roundoff * sums.magnitudes[i];
  bound.derivation.emplace_back("each weight times its scale is rounded to fp16: a += u·S");
  return bound;
}

inline Array valuesOf(const std::vector<Coded>& numbers, const Dims& dims) {
  Array values(dims);
  for (int64_t i = 0; i < values.size(); ++i) values[i] = numbers[i].value;
  return values;
}

COURSE_INLINE void BlockScaledProduct::dump(Lesson& lesson, const Checked& checked) const {
  const Dims& dims = realW_.dims;
  Array experts({std::ssize(rows_), 1});
  for (const auto& [row, expert] : rows_) experts[row] = double(expert);
  lesson.dump("block_scaled_matmul", {},
              {{"x", quantizedX()},
               {"w", valuesOf(w.numbers.values, dims)},
               {"scales", valuesOf(w.numbers.scales, {dims[0], dims[1], dims[2] / w.format.block})},
               {"choices", experts}},
              {{"y", checked}});
}

COURSE_INLINE std::string BlockScaledProduct::percentLost(const Lesson& lesson) const {
  const DotProducts truth = groupedMatmulReference(x.read(), transposed(realW_), rows_);
  return percentOff(lesson, y.read(), withinBound(truth, x.type(), {}));
}

}  // namespace course
