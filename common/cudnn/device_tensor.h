// Memory read and written as a tensor of some type and layout. It knows nothing of descriptors.
#pragma once

#include "core/array.h"
#include "core/number_type.h"
#include "core/parallel.h"
#include "target.h"

namespace course {

// Copies share the memory.
class DeviceTensor {
 public:
  // New memory, full of zeros.
  DeviceTensor(const Target& target, const std::string& name, cudnnDataType_t type,
               const Layout& layout);

  DeviceTensor(const std::string& name, std::shared_ptr<Buffer> buffer, cudnnDataType_t type,
               const Layout& layout, int64_t firstByte = 0);

  const std::string& name() const { return name_; }
  cudnnDataType_t type() const { return type_->id; }
  const Layout& layout() const { return layout_; }
  const Dims& dims() const { return layout_.dims; }
  int64_t bytes() const { return layout_.span() * type_->bytes; }
  void* data() const { return buffer_->data(firstByte_); }
  const Buffer& buffer() const { return *buffer_; }

  // Another tensor over the same memory, starting `offset` elements in.
  DeviceTensor view(const std::string& name, const Layout& layout, int64_t offset = 0) const;

  // A view with the last two axes exchanged.
  DeviceTensor transposed() const;

  // A view of a packed tensor with other sizes, and as many elements.
  DeviceTensor reshaped(const Dims& other) const;

  // New memory in the same place, with the same type and layout.
  DeviceTensor another(const std::string& name) const;

  // Rounds the values to the storage type. Gaps in the layout keep their contents.
  void write(const Array& values) const;

  // What is really stored. References start from this, so input rounding is no part of the error.
  Array read() const;

  // Call before every execution: otherwise an earlier right answer hides a kernel that did nothing.
  void fillWithNan() const;

 private:
  bool hasGaps() const { return layout_.span() > elementCount(dims()); }

  template <class Visit>
  void forEachElement(const Visit& visit) const {
    parallelRanges(elementCount(dims()), [&](int64_t begin, int64_t end) {
      forEachOffset(layout_, begin, end, [&](int64_t position, int64_t offset) {
        visit(position, offset * type_->bytes);
      });
    });
  }

  std::string name_;
  std::shared_ptr<Buffer> buffer_;
  const NumberType* type_;
  Layout layout_;
  int64_t firstByte_;
};

}  // namespace course

#ifndef COURSE_COMPILED
#include "device_tensor-inl.h"
#endif
