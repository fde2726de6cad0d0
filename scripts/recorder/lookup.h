// A program that opens cuDNN by itself and looks its functions up would go past what is preloaded,
// as many bindings for other languages do. So dlsym is replaced too.
#pragma once

#include <cstring>

#include "forward.h"

namespace recorder {

using Lookup = void*(void* library, const char* name) noexcept;  // or dlsym could not jump to it

inline Lookup* realDlsym() {
#ifdef __aarch64__
  constexpr const char* kOldestVersion = "GLIBC_2.17";
#else
  constexpr const char* kOldestVersion = "GLIBC_2.2.5";
#endif
  static void* const real = dlvsym(RTLD_NEXT, "dlsym", kOldestVersion);
  return reinterpret_cast<Lookup*>(real);
}

inline const char* fileOf(const void* function) {
  Dl_info place{};
  return dladdr(function, &place) != 0 ? place.dli_fname : "";
}

// Only in place of libcudnn.so.9's. That looks the same names up in its sub-libraries, and must get
// theirs.
inline void* oursIfAny(void* library, const char* name) noexcept {
  void* found = realDlsym()(library, name);
  if (!std::strstr(fileOf(found), "libcudnn.so")) return found;
  static void* const self =
      dlopen(fileOf(reinterpret_cast<void*>(&fileOf)), RTLD_LAZY | RTLD_NOLOAD);
  void* ours = realDlsym()(self, name);
  dlerror();  // having none of that name is no error of the program's
  return ours ? ours : found;
}

[[gnu::noinline]] inline Lookup* lookupFor(void* library, const char* name) {
  const bool isNamed = library != RTLD_NEXT && library != RTLD_DEFAULT;
  const bool isCudnns = std::string_view(name).starts_with("cudnn");
  return isNamed && isCudnns && !Unrecorded::now() ? oursIfAny : realDlsym();
}

}  // namespace recorder
