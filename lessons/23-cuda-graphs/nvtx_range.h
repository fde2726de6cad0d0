// Names a stretch of host time on a profiler's timeline. With no profiler it does nothing.
#pragma once

// NVTX 3 is only headers, but an nvcc put together from wheels may lack them.
#if __has_include(<nvtx3/nvToolsExt.h>)
#include <nvtx3/nvToolsExt.h>
#define COURSE_HAS_NVTX 1
#else
#define COURSE_HAS_NVTX 0
#endif

namespace course {

class NvtxRange {
 public:
  static constexpr bool kAvailable = COURSE_HAS_NVTX;

#if COURSE_HAS_NVTX
  explicit NvtxRange(const char* name) { nvtxRangePushA(name); }
  ~NvtxRange() { nvtxRangePop(); }
#else
  explicit NvtxRange(const char* /*name*/) {}
#endif
  NvtxRange(const NvtxRange&) = delete;
  NvtxRange& operator=(const NvtxRange&) = delete;
};

}  // namespace course
