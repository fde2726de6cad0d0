// The fields of a call's line of JSON. Each starts with its comma.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

#include "preloading.h"

namespace recorder {

inline std::string field(const char* name, int64_t value) {
  return std::string(",\"") + name + "\":" + std::to_string(value);
}

inline std::string field(const char* name, const void* address) {
  return field(name, reinterpret_cast<int64_t>(address));
}

inline std::string bytesField(const void* bytes, size_t count) {
  std::string text = R"(,"bytes":")";
  for (size_t i = 0; bytes && i < count; ++i) {
    const unsigned byte = static_cast<const unsigned char*>(bytes)[i];
    text += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
  }
  return text + '"';
}

inline std::string hashField(cudnnBackendAttributeType_t type, size_t count, const void* values) {
  if (type != CUDNN_TYPE_CHAR || !values) return "";
  const std::string_view text(static_cast<const char*>(values), count);
  return field("hash", int64_t(std::hash<std::string_view>()(text)));
}

inline std::string attributeFields(cudnnBackendDescriptor_t descriptor,
                                   cudnnBackendAttributeName_t name,
                                   cudnnBackendAttributeType_t type, int64_t count,
                                   const void* values, bool withText = false) {
  const auto elements = size_t(std::max<int64_t>(count, 0));
  // Text can be a whole plan, so as a rule only its length and hash are kept.
  const size_t bytes = type == CUDNN_TYPE_CHAR && !withText ? 0 : elements * elementBytes(type);
  return field("descriptor", descriptor) + field("attribute", name) + field("type", type) +
         field("count", count) + bytesField(values, bytes) + hashField(type, elements, values);
}

}  // namespace recorder
