// A tensor's values on the host: float64, row-major in logical order, whatever its real layout.
#pragma once

#include <array>

#include "layout.h"

namespace course {

using Index = std::array<int64_t, 8>;  // cuDNN's tensors have at most 8 dimensions

// The coordinates of the element at a row-major position.
inline Index indexOf(int64_t position, const Dims& dims) {
  Index index{};
  for (size_t axis = dims.size(); axis-- > 0;) {
    index[axis] = position % dims[axis];
    position /= dims[axis];
  }
  return index;
}

// Calls visit(position, offset) for the row-major positions [begin, end) of a layout.
template <class Visit>
void forEachOffset(const Layout& layout, int64_t begin, int64_t end, const Visit& visit) {
  Index index = indexOf(begin, layout.dims);
  int64_t offset = 0;
  for (size_t axis = 0; axis < layout.dims.size(); ++axis) {
    offset += index[axis] * layout.strides[axis];
  }
  for (int64_t position = begin; position < end; ++position) {
    visit(position, offset);
    for (size_t axis = layout.dims.size(); axis-- > 0;) {  // count up like an odometer
      offset += layout.strides[axis];
      if (++index[axis] < layout.dims[axis]) break;
      offset -= layout.dims[axis] * layout.strides[axis];
      index[axis] = 0;
    }
  }
}

struct Array {
  Array() = default;
  explicit Array(const Dims& dims, double fill = 0)
      : dims(dims), values(size_t(elementCount(dims)), fill) {}

  int64_t size() const { return int64_t(values.size()); }
  double& operator[](int64_t position) { return values[size_t(position)]; }
  const double& operator[](int64_t position) const { return values[size_t(position)]; }

  // Broadcasts: a dimension of size 1 ignores its coordinate.
  double at(const Index& index) const {
    int64_t position = 0;
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      position = position * dims[axis] + (dims[axis] == 1 ? 0 : index[axis]);
    }
    return (*this)[position];
  }

  Dims dims;
  std::vector<double> values;
};

}  // namespace course
