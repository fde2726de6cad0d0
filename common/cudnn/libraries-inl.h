// The definitions for libraries.h.
#pragma once

#include "core/inline.h"
#include "libraries.h"

namespace course {

COURSE_INLINE bool isJitOnly() {
  const char* configuration = std::getenv("CUDNN_LIB_CONFIG");
  return configuration && std::string_view(configuration) == "GRAPH_JIT_ONLY";
}

COURSE_INLINE std::filesystem::path cudnnFolder() {
  Dl_info dispatcher{};
  const void* symbol = dlsym(dlopen("libcudnn.so.9", RTLD_LAZY), "cudnnGetVersion");
  if (dladdr(symbol, &dispatcher) == 0) return {};
  return std::filesystem::path(dispatcher.dli_fname).parent_path();
}

COURSE_INLINE std::set<std::string> fileNamesIn(const std::filesystem::path& folder) {
  std::set<std::string> names;
  std::error_code noFolder;
  for (const auto& entry : std::filesystem::directory_iterator(folder, noFolder)) {
    names.insert(entry.path().filename());
  }
  return names;
}

COURSE_INLINE std::vector<std::string> subLibraryNames() {
  std::vector<std::string> names(kSubLibraries.begin(), kSubLibraries.end());
  for (const std::string& name : fileNamesIn(cudnnFolder())) {
    const bool part = name.starts_with("libcudnn_") && name.ends_with(".so.9");
    if (part && std::ranges::count(names, name) == 0) names.push_back(name);
  }
  return names;
}

COURSE_INLINE void loadNvrtcOfWheel() {
  for (const char* inWheel : {"../../cu13/lib", "../../cuda_nvrtc/lib"}) {
    const std::filesystem::path folder = cudnnFolder() / inWheel;
    for (const std::string& name : fileNamesIn(folder)) {
      if (name.starts_with("libnvrtc.so") || name.starts_with("libnvrtc-builtins.so")) {
        dlopen((folder / name).c_str(), RTLD_LAZY);
      }
    }
  }
}

COURSE_INLINE void loadSubLibraries() {
  const std::filesystem::path folder = cudnnFolder();
  for (const std::string& name : subLibraryNames()) {
    if (isJitOnly() && std::ranges::count(kJitSubLibraries, name) == 0) continue;
    const bool preloaded = dlopen(name.c_str(), RTLD_LAZY | RTLD_NOLOAD) != nullptr;
    if (!preloaded) dlopen((folder / name).c_str(), RTLD_LAZY);
  }
  loadNvrtcOfWheel();
}

COURSE_INLINE std::vector<std::filesystem::path> standInDrivers() {
  const char* toolkit = std::getenv("CUDA_HOME");
  return {
#ifdef COURSE_STAND_IN_DRIVER
      COURSE_STAND_IN_DRIVER,
#endif
      std::filesystem::read_symlink("/proc/self/exe").parent_path() / "stand-in/libcuda.so.1",
      std::filesystem::path(toolkit ? toolkit : "/usr/local/cuda") / "lib64/stubs/libcuda.so"};
}

COURSE_INLINE void loadDriverOrStandIn() {
  for (const std::filesystem::path& standIn : standInDrivers()) {
    if (!driverLoads()) dlopen(standIn.c_str(), RTLD_LAZY);
  }
}

COURSE_INLINE std::string missingDriverNote() {
  if (driverLoads()) return "";
  return "; no libcuda.so.1 loads, so cuDNN offers no runtime-compiled engine: set CUDA_HOME to a "
         "toolkit that has lib64/stubs/libcuda.so, or copy the course's build/stand-in/ beside "
         "this program";
}

}  // namespace course
