// For libraries that are preloaded in front of cuDNN, and define functions of the same names.
#pragma once

#include <cudnn.h>
#include <dlfcn.h>

#include <cstddef>

inline void* functionIn(const char* library, const char* name) {
  if (void* next = dlsym(RTLD_NEXT, name)) return next;
  return dlsym(dlopen(library, RTLD_LAZY), name);  // PyTorch loads its libraries privately
}

inline void* functionInCudnn(const char* name) { return functionIn("libcudnn.so.9", name); }

inline size_t elementBytes(cudnnBackendAttributeType_t type) {
  switch (type) {
    case CUDNN_TYPE_CHAR:
    case CUDNN_TYPE_BOOLEAN:
      return 1;
    case CUDNN_TYPE_HANDLE:
    case CUDNN_TYPE_INT64:
    case CUDNN_TYPE_DOUBLE:
    case CUDNN_TYPE_VOID_PTR:
    case CUDNN_TYPE_BACKEND_DESCRIPTOR:
      return 8;
    case CUDNN_TYPE_FRACTION:
      return 16;
    default:
      return 4;
  }
}
