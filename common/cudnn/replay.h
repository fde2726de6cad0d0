// What stands in for cudnnBackendExecute on a profile. `make run` and `make check` preload a
// recorder of the backend's calls; asked to, it has PyTorch evaluate a graph on the host's memory.
#pragma once

#include <dlfcn.h>

#include "buffer.h"

namespace course {

// Defined in scripts/recorder/recorder.cpp. It returns why the replay failed, or "".
using Replay = const char*(void* plan, void* pack, const int64_t* ranges, int64_t count);

inline Replay* findReplay() {
  return reinterpret_cast<Replay*>(dlsym(RTLD_DEFAULT, "courseReplay"));
}

inline bool replayIsListening() { return findReplay() != nullptr; }

// The JSON of the profile that `make check` wants plans for, in place of a GPU. Otherwise nothing.
inline std::string profileOfCheck() {
  const char* json = std::getenv("COURSE_CHECK_PROFILE");
  return json && replayIsListening() ? json : "";
}

// The graph may touch only `memory`. Returns false if nothing is listening.
inline bool replayRecordedGraph(cudnnBackendDescriptor_t plan, cudnnBackendDescriptor_t pack,
                                const std::vector<Buffer>& memory) {
  Replay* replay = findReplay();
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
