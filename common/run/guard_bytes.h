// Memory between two stretches of NaN: a stray write shows there, and a stray read in the result.
#pragma once

#include "../cudnn/buffer.h"

namespace course {

inline constexpr int64_t kGuardBytes = 4096;

// Room for that many bytes, and a guard at each end.
inline std::shared_ptr<Buffer> withGuards(const std::string& name, int64_t bytes,
                                          Buffer::Stream stream) {
  auto whole = std::make_shared<Buffer>(name, bytes + 2 * kGuardBytes, stream);
  whole->fill(Buffer::kNanByte, 0, kGuardBytes);
  whole->fill(Buffer::kNanByte, kGuardBytes + bytes, kGuardBytes);
  return whole;
}

inline Buffer betweenGuards(const std::shared_ptr<Buffer>& whole) {
  const std::shared_ptr<void> inside(whole, whole->data(kGuardBytes));
  return {whole->name(), inside, whole->bytes() - 2 * kGuardBytes, whole->stream()};
}

inline bool guardsIntact(const Buffer& whole) {
  const std::vector<std::byte> intact(kGuardBytes, Buffer::kNanByte);
  return whole.read(0, kGuardBytes) == intact &&
         whole.read(whole.bytes() - kGuardBytes, kGuardBytes) == intact;
}

}  // namespace course
