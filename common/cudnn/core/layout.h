// Dimensions and strides. cuDNN has no layout flag: NCHW and NHWC differ only in their strides.
#pragma once

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

namespace course {

using Dims = std::vector<int64_t>;

inline int64_t elementCount(const Dims& dims) {
  int64_t count = 1;
  for (const int64_t size : dims) count *= size;
  return count;
}

inline std::string toString(const Dims& dims) {
  std::string text;
  for (const int64_t size : dims) text += (text.empty() ? "" : ",") + std::to_string(size);
  return "[" + text + "]";
}

struct Layout {
  Dims dims;     // always in logical order: N, C, H, W
  Dims strides;  // in elements, not bytes

  // Elements from the first to the last, gaps included.
  int64_t span() const {
    int64_t last = 0;
    for (size_t axis = 0; axis < dims.size(); ++axis) last += (dims[axis] - 1) * strides[axis];
    return last + 1;
  }

  bool operator==(const Layout&) const = default;
};

// Whether each element lies at the same offset in both. The stride of an axis of size 1 is unused.
inline bool sameOrder(const Layout& a, const Layout& b) {
  if (a.dims != b.dims) return false;
  for (size_t axis = 0; axis < a.dims.size(); ++axis) {
    if (a.dims[axis] > 1 && a.strides[axis] != b.strides[axis]) return false;
  }
  return true;
}

// Row-major with no gaps. For four dimensions this is NCHW.
inline Layout packed(const Dims& dims) {
  Dims strides(dims.size(), 1);
  for (size_t axis = dims.size(); axis > 1; --axis) {
    strides[axis - 2] = strides[axis - 1] * dims[axis - 1];
  }
  return {dims, strides};
}

// Channels last, for any number of spatial dimensions. Lesson 02 explains it.
inline Layout nhwc(const Dims& dims) {
  Dims strides(dims.size(), 1);
  int64_t step = dims[1];
  for (size_t axis = dims.size() - 1; axis > 1; --axis) {
    strides[axis] = step;
    step *= dims[axis];
  }
  strides[0] = step;
  return {dims, strides};
}

// The same memory with two axes exchanged.
inline Layout transposed(Layout layout, size_t first, size_t second) {
  std::swap(layout.dims[first], layout.dims[second]);
  std::swap(layout.strides[first], layout.strides[second]);
  return layout;
}

}  // namespace course
