// Passes a call on to cuDNN, and records it.
#pragma once

#include "connection.h"
#include "fields.h"

namespace recorder {

// While one exists, this thread's calls are not the program's, but cuDNN's or the recorder's own.
class Unrecorded {
 public:
  Unrecorded() { ++depth; }
  Unrecorded(const Unrecorded&) = delete;
  ~Unrecorded() { --depth; }

  static bool now() { return depth > 0; }

 private:
  static inline thread_local int depth = 0;
};

inline bool isRecorded() { return !Unrecorded::now() && connection().isWanted(); }
inline bool isChecking() { return !Unrecorded::now() && connection().isOfCheck(); }

inline void record(const char* call, const std::string& fields) {
  const std::lock_guard lock(connection().mutex);
  connection().sendLine(call, fields);
}

// Calls the real function of that name, then records it with the fields that describe() returns.
// Each caller's lambda has a type of its own, and so its own `real`.
template <class Describe, class... Arguments>
cudnnStatus_t forward(const char* name, const Describe& describe, Arguments... arguments) {
  cudnnStatus_t status = CUDNN_STATUS_SUCCESS;
  {
    const Unrecorded inside;
    static void* const real = functionInCudnn(name);
    status = reinterpret_cast<cudnnStatus_t (*)(Arguments...)>(real)(arguments...);
  }
  if (isRecorded())
    record(name, describe(status == CUDNN_STATUS_SUCCESS) + field("status", status));
  return status;
}

}  // namespace recorder
