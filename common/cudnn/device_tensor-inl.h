// The definitions for device_tensor.h.
#pragma once

#include "core/inline.h"
#include "device_tensor.h"

namespace course {

COURSE_INLINE DeviceTensor::DeviceTensor(const Target& target, const std::string& name,
                                         cudnnDataType_t type, const Layout& layout)
    : DeviceTensor(name, target.allocate(name, layout.span() * numberType(type).bytes), type,
                   layout) {
  buffer_->fill(std::byte{0}, 0, bytes());
}

COURSE_INLINE DeviceTensor::DeviceTensor(const std::string& name, std::shared_ptr<Buffer> buffer,
                                         cudnnDataType_t type, const Layout& layout,
                                         int64_t firstByte)
    : name_(name),
      buffer_(std::move(buffer)),
      type_(&numberType(type)),
      layout_(layout),
      firstByte_(firstByte) {
  if (firstByte < 0 || firstByte + bytes() > buffer_->bytes()) {
    throw std::invalid_argument(name + " does not fit in the buffer of " + buffer_->name());
  }
}

COURSE_INLINE DeviceTensor DeviceTensor::view(const std::string& name, const Layout& layout,
                                              int64_t offset) const {
  return {name, buffer_, type(), layout, firstByte_ + offset * type_->bytes};
}

COURSE_INLINE DeviceTensor DeviceTensor::transposed() const {
  const size_t rank = dims().size();
  if (rank < 2) throw std::invalid_argument(name_ + " has no two axes to exchange");
  return view(name_, course::transposed(layout_, rank - 2, rank - 1));
}

COURSE_INLINE DeviceTensor DeviceTensor::reshaped(const Dims& other) const {
  if (!sameOrder(layout_, packed(dims())) || elementCount(other) != elementCount(dims())) {
    throw std::invalid_argument(name_ + " is not a packed tensor with the elements of " +
                                toString(other));
  }
  return view(name_, packed(other));
}

COURSE_INLINE DeviceTensor DeviceTensor::another(const std::string& name) const {
  const auto memory = std::make_shared<Buffer>(name, bytes(), buffer_->stream());
  memory->fill(std::byte{0}, 0, bytes());
  return {name, memory, type(), layout_};
}

COURSE_INLINE void DeviceTensor::write(const Array& values) const {
  if (values.dims != dims()) {
    throw std::invalid_argument(name_ + " cannot hold values " + toString(values.dims));
  }
  std::vector<std::byte> stored =
      hasGaps() ? buffer_->read(firstByte_, bytes()) : std::vector<std::byte>(size_t(bytes()));
  forEachElement([&](int64_t position, int64_t byte) {
    type_->store(values[position], &stored[size_t(byte)]);
  });
  buffer_->write(firstByte_, stored);
}

COURSE_INLINE Array DeviceTensor::read() const {
  const std::vector<std::byte> stored = buffer_->read(firstByte_, bytes());
  Array values(dims());
  forEachElement([&](int64_t position, int64_t byte) {
    values[position] = type_->load(&stored[size_t(byte)]);
  });
  return values;
}

COURSE_INLINE void DeviceTensor::fillWithNan() const {
  if (hasGaps()) {
    write(Array(dims(), std::nan("")));
  } else {
    buffer_->fill(Buffer::kNanByte, firstByte_, bytes());
  }
}

}  // namespace course
