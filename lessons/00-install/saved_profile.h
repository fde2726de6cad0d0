// Stores cuDNN's description of the GPU as a profile, for --gpu.
#pragma once

#include "../../common/cudnn/core/status.h"
#include "../../common/run/profile.h"

namespace course {

// Adds what a profile needs besides cuDNN's `json`. Replaces no file but another profile.
inline void writeProfile(const fs::path& path, std::string json) {
  if (fs::exists(path) && (!fs::is_regular_file(path) || fs::file_size(path) > kMaxProfileBytes ||
                           profileField(readFile(path), "deviceVer").empty())) {
    throw Invalid("--save-profile would replace " + path.string() + ", which is no profile");
  }
  json.insert(1, R"("origin":"recorded on the card",)");
  if (profileField(json, "memoryBusWidth").empty()) {  // cuDNN 9.27 and newer need it, and write it
    int bits = 0;
    COURSE_CHECK(cudaDeviceGetAttribute(&bits, cudaDevAttrGlobalMemoryBusWidth, 0));
    json.insert(json.rfind('}'), formatted(R"(,"memoryBusWidth":%d)", bits));
  }
  replaceFile(path, json + "\n");
}

}  // namespace course
