// What stands in for cudnnBackendExecute on a profile. `make run` preloads a recorder of the
// backend's calls; asked to, it has PyTorch evaluate the recorded graph on the host's memory.
#pragma once

#include <dlfcn.h>

#include "buffer.h"

namespace course {

// The graph may touch only `memory`. Returns false if nothing is recording.
inline bool replayRecordedGraph(cudnnBackendDescriptor_t plan, cudnnBackendDescriptor_t pack,
                                const std::vector<Buffer>& memory) {
  // Defined in scripts/recorder.cpp. It returns why the replay failed, or "".
  using Replay = const char*(void* plan, void* pack, const int64_t* ranges, int64_t count);
  auto* replay = reinterpret_cast<Replay*>(dlsym(RTLD_DEFAULT, "courseReplay"));
  if (!replay) return false;

  std::vector<int64_t> ranges;
  for (const Buffer& buffer : memory) {
    ranges.insert(ranges.end(), {reinterpret_cast<int64_t>(buffer.data()), buffer.bytes()});
  }
  const std::string failure = replay(plan, pack, ranges.data(), int64_t(ranges.size()));
  if (!failure.empty()) throw std::runtime_error("replay: " + failure);
  return true;
}

}  // namespace course
