// Preloaded while the tests run with no GPU, so that they compile each of cuDNN's kernels once.
//
// With no GPU, finalizing a runtime-compiled plan takes seconds and always ends the same way: the
// kernel compiles, and cannot be loaded. That ending is noted in the folder COURSE_COMPILED_PLANS,
// under a digest of every call that led to the plan, and repeated when the same calls come again.
// Anything else, such as a refusal or a kernel that does not compile, is left to cuDNN every time.

#include <cudnn.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <map>
#include <mutex>
#include <string>
#include <string_view>

#include "../scripts/recorder/preloading.h"

#define IN_CUDNN(function) reinterpret_cast<decltype(&function)>(functionInCudnn(#function))

namespace {

constexpr cudnnStatus_t kCompiledButNotLoaded = CUDNN_STATUS_EXECUTION_FAILED_CUDA_DRIVER;

std::mutex digestsMutex;
// Never destroyed, since a program's own static objects may outlive ours.
auto& digests = *new std::map<cudnnBackendDescriptor_t, size_t>;

size_t digestOf(cudnnBackendDescriptor_t descriptor) {
  const std::lock_guard lock(digestsMutex);
  return digests[descriptor];
}

void restart(cudnnBackendDescriptor_t descriptor, size_t digest) {
  const std::lock_guard lock(digestsMutex);
  digests[descriptor] = digest;
}

void extend(cudnnBackendDescriptor_t descriptor, std::string_view event) {
  const std::string history = std::to_string(digestOf(descriptor)) + " " + std::string(event);
  restart(descriptor, std::hash<std::string>()(history));
}

}  // namespace

extern "C" {

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t* created) {
  const cudnnStatus_t status = IN_CUDNN(cudnnBackendCreateDescriptor)(type, created);
  if (status == CUDNN_STATUS_SUCCESS) {
    restart(*created, IN_CUDNN(cudnnGetVersion)());
    extend(*created, std::to_string(type));
  }
  return status;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void* values) {
  const cudnnStatus_t status =
      IN_CUDNN(cudnnBackendSetAttribute)(descriptor, name, type, count, values);
  if (status != CUDNN_STATUS_SUCCESS) return status;
  extend(descriptor, std::to_string(name));
  if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
    for (int64_t i = 0; i < count; ++i) {
      extend(descriptor, std::to_string(digestOf(static_cast<void* const*>(values)[i])));
    }
  } else {
    extend(descriptor, {static_cast<const char*>(values), size_t(count) * elementBytes(type)});
  }
  return status;
}

// A descriptor that cuDNN fills in is known by where it came from: the third of seven, say.
cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t room,
                                       int64_t* filled, void* values) {
  const cudnnStatus_t status =
      IN_CUDNN(cudnnBackendGetAttribute)(descriptor, name, type, room, filled, values);
  if (status != CUDNN_STATUS_SUCCESS || type != CUDNN_TYPE_BACKEND_DESCRIPTOR) return status;
  const int64_t count = filled ? *filled : room;
  for (int64_t i = 0; i < std::min(count, room); ++i) {
    cudnnBackendDescriptor_t result = static_cast<void**>(values)[i];
    restart(result, digestOf(descriptor));
    extend(result, std::to_string(name) + " " + std::to_string(i) + "/" + std::to_string(count));
  }
  return status;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  const char* folder = std::getenv("COURSE_COMPILED_PLANS");
  if (!folder) return IN_CUDNN(cudnnBackendFinalize)(descriptor);
  const auto note = std::filesystem::path(folder) / std::to_string(digestOf(descriptor));
  if (std::filesystem::exists(note)) return kCompiledButNotLoaded;
  const cudnnStatus_t status = IN_CUDNN(cudnnBackendFinalize)(descriptor);
  if (status == kCompiledButNotLoaded) std::ofstream(note).close();
  return status;
}

}  // extern "C"
