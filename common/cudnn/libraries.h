// The shared libraries behind libcudnn.so.9, which is only a dispatcher that opens them on demand.
#pragma once

#include <cudnn.h>
#include <dlfcn.h>

#include <algorithm>
#include <array>
#include <cstdlib>
#include <filesystem>
#include <set>
#include <string>
#include <vector>

namespace course {

// The parts that every cuDNN 9 has, each after those that it depends on.
inline constexpr std::array kSubLibraries = {"libcudnn_graph.so.9",
                                             "libcudnn_engines_precompiled.so.9",
                                             "libcudnn_engines_runtime_compiled.so.9",
                                             "libcudnn_heuristic.so.9",
                                             "libcudnn_ops.so.9",
                                             "libcudnn_cnn.so.9",
                                             "libcudnn_adv.so.9"};

// The only ones that cuDNN's JIT configuration uses.
inline constexpr std::array kJitSubLibraries = {"libcudnn_graph.so.9",
                                                "libcudnn_engines_runtime_compiled.so.9"};

// Whether CUDNN_LIB_CONFIG asks for that configuration, in which every engine compiles its kernel.
bool isJitOnly();

// Where the dispatcher of this process came from.
std::filesystem::path cudnnFolder();

// Empty if there is no such folder.
std::set<std::string> fileNamesIn(const std::filesystem::path& folder);

// kSubLibraries, then whichever further parts this install has.
std::vector<std::string> subLibraryNames();

// NVRTC is opened by bare name, and so are its builtins. In NVIDIA's wheels nothing says where they
// are, so a search would find the system's, or none.
void loadNvrtcOfWheel();

// cuDNN looks for its parts on LD_LIBRARY_PATH before its own folder, and so can mix two installs.
// What is loaded stays loaded, so call this before any other cuDNN function. A part that is missing
// is left for cuDNN to report, or for lesson 00 to explain. Under isJitOnly, it loads no more than
// that needs.
void loadSubLibraries();

// Libraries that have the driver's name, and whose every function returns an error: the one that
// this program's build made, or the stub of a full CUDA toolkit.
std::vector<std::filesystem::path> standInDrivers();

inline bool driverLoads() { return dlopen("libcuda.so.1", RTLD_LAZY) != nullptr; }

// cuDNN offers runtime-compiled engines only if some libcuda.so.1 loads. A real driver always wins.
void loadDriverOrStandIn();

// To add to a refusal, which may have no other cause.
std::string missingDriverNote();

}  // namespace course

#ifndef COURSE_COMPILED
#include "libraries-inl.h"
#endif
