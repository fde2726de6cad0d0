// A matmul of block-scaled operands: its flags, its bytes in memory, its reference and its dump.
#pragma once

#include "../cases/shape_flags.h"
#include "../reference/block_formats.h"
#include "../reference/grouped_matmul.h"
#include "../run/lesson.h"

namespace course {

MatmulShape blockScaledFlags(Flags& flags);

// One operand, with its blocks along K.
struct BlockScaled {
  // `rows` is (E, R, K). With `asColumns` the operand is (E, K, R) over the same bytes.
  BlockScaled(Lesson& lesson, const std::string& name, const Array& rows, const BlockFormat& format,
              Scales scales, bool asColumns);

  BlockFormat format;
  Quantized numbers;
  Layout layout, scaleLayout;
  DeviceTensor valueBytes, scaleBytes;
};

// y = x·w. The weights are small, but one in a thousand is twenty times larger, as in real models.
class BlockScaledProduct {
 public:
  // With more than one expert, the first gets a third of the rows.
  BlockScaledProduct(Lesson& lesson, const MatmulShape& shape, const BlockFormat& format,
                     Scales scales, int64_t experts = 1);

  Expected expected() const;

  void dump(Lesson& lesson, const Checked& checked) const;

  // How far y is from the product of the values before they were quantized, as a table's cell.
  std::string percentLost(const Lesson& lesson) const;

 private:
  Array realW_;  // (E, N, K)
  std::vector<ExpertRow> rows_;

  Array quantizedX() const { return narrowX ? narrowX->numbers.real : x.read(); }

 public:
  std::string name;
  DeviceTensor x;                      // fp16
  std::optional<BlockScaled> narrowX;  // in its place, for the formats of Blackwell
  BlockScaled w;
  std::optional<DeviceTensor> firstRows;
  DeviceTensor y;
};

}  // namespace course

#ifndef COURSE_COMPILED
#include "block_scaled_product-inl.h"
#endif
