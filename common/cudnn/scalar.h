// A scalar passed by value. Written out in lesson 09.
#pragma once

#include <typeindex>

#include "tensor.h"

namespace course {

// Always fp32, with a 1 for each dimension of its peers. Bind its UID to a float on the host.
inline Descriptor scalarTensor(int64_t uid, size_t rank) {
  Descriptor result = unfinishedTensor(uid, CUDNN_DATA_FLOAT, packed(Dims(rank, 1)), sizeof(float));
  result.set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, true);
  result.finalize();
  return result;
}

// The number behind such a tensor, which cuDNN reads from the host at each execution. Copies share
// it, so its address outlasts any one of them.
class Scalar {
 public:
  template <class Number>
  Scalar(int64_t uid, Number value) : uid_(uid), type_(typeid(Number)) {
    set(value);
  }

  template <class Number>
  void set(Number value) const {
    static_assert(std::is_arithmetic_v<Number> && sizeof value <= sizeof(uint64_t));
    if (type_ != typeid(Number)) {
      throw std::invalid_argument("the scalar " + uidText(uid_) + " holds another type");
    }
    std::memcpy(bits_.get(), &value, sizeof value);
  }

  int64_t uid() const { return uid_; }
  void* address() const { return bits_.get(); }
  uint64_t bits() const { return *bits_; }

 private:
  int64_t uid_;
  std::type_index type_;
  std::shared_ptr<uint64_t> bits_ = std::make_shared<uint64_t>();
};

}  // namespace course
