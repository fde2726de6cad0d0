// NumPy's .npy format, and the checksum that a dump keeps for each file.
#pragma once

#include <algorithm>
#include <cstring>
#include <string_view>

#include "../cudnn/core/array.h"

namespace course {

// The same CRC-32 as Python's zlib.crc32.
uint32_t crc32(std::string_view bytes);

template <class Stored>
std::string npyBytesAs(const std::string& typeCode, const Array& array) {
  std::string header = "{'descr': '<";
  header += typeCode;
  header += "', 'fortran_order': False, 'shape': (";
  for (const int64_t size : array.dims) header += std::to_string(size) + ",";
  header += ")}";
  const std::string magic("\x93NUMPY\x01\x00", 8);
  header.append(63 - (magic.size() + 2 + header.size()) % 64, ' ');  // data starts 64-aligned
  header += '\n';

  std::string bytes = magic + char(header.size() & 0xFF) + char(header.size() >> 8) + header;
  size_t at = bytes.size();
  bytes.resize(at + array.values.size() * sizeof(Stored));
  for (const double value : array.values) {
    const auto stored = Stored(value);
    std::memcpy(&bytes[at], &stored, sizeof stored);
    at += sizeof stored;
  }
  return bytes;
}

// float32 when that loses nothing, as for every 8-, 16- and 32-bit float type; else float64.
std::string npyBytes(const Array& array);

}  // namespace course

#ifndef COURSE_COMPILED
#include "npy-inl.h"
#endif
