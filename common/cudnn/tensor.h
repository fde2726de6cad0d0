// Step 1 of the walk: tensor descriptors.
#pragma once

#include "core/layout.h"
#include "descriptor.h"

namespace course {

// What tensor-core engines need of an address, in bytes. cudaMalloc gives 256.
inline constexpr int64_t kVectorAlignment = 16;

// Not yet finalized, for a caller who has more to set.
inline Descriptor unfinishedTensor(int64_t uid, cudnnDataType_t type, const Layout& layout,
                                   int64_t alignment = kVectorAlignment) {
  Descriptor result(CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  result.set(CUDNN_ATTR_TENSOR_UNIQUE_ID, uid);
  result.set(CUDNN_ATTR_TENSOR_DATA_TYPE, type);
  result.set(CUDNN_ATTR_TENSOR_DIMENSIONS, layout.dims);
  result.set(CUDNN_ATTR_TENSOR_STRIDES, layout.strides);
  result.set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, alignment);
  return result;
}

// A tensor in device memory. Lesson 02 explains it.
inline Descriptor tensor(int64_t uid, cudnnDataType_t type, const Layout& layout,
                         int64_t alignment = kVectorAlignment) {
  Descriptor result = unfinishedTensor(uid, type, layout, alignment);
  result.finalize();
  return result;
}

// An edge between two operations: it has a UID but never an address.
inline Descriptor virtualTensor(int64_t uid, cudnnDataType_t type, const Layout& layout) {
  Descriptor result = unfinishedTensor(uid, type, layout);
  result.set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, true);
  result.finalize();
  return result;
}

inline int64_t uidOf(const Descriptor& tensor) {
  return tensor.settings().at(CUDNN_ATTR_TENSOR_UNIQUE_ID).as<int64_t>().at(0);
}

// For a message: 'x', or 1000.
inline std::string uidText(int64_t uid) {
  const bool isLetter = ('a' <= uid && uid <= 'z') || ('A' <= uid && uid <= 'Z');
  return isLetter ? std::string{'\'', char(uid), '\''} : std::to_string(uid);
}

}  // namespace course
