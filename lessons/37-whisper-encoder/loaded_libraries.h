// What would have to be shipped with this program: the libraries of NVIDIA's that it has loaded.
#pragma once

#include <link.h>

#include "../../common/cudnn/libraries.h"
#include "../../common/support/files.h"
#include "../../common/support/table.h"

namespace course::whisper {

// The driver is left out: it comes with the machine.
inline std::set<fs::path> loadedLibraries() {
  std::set<fs::path> paths;
  const auto collect = [](dl_phdr_info* library, size_t /*size*/, void* found) {
    const std::string name = fs::path(library->dlpi_name).filename();
    for (const char* family : {"libcudnn", "libcublas", "libnvrtc", "libnvJitLink"}) {
      if (name.starts_with(family))
        static_cast<std::set<fs::path>*>(found)->emplace(library->dlpi_name);
    }
    return 0;
  };
  dl_iterate_phdr(collect, &paths);
  return paths;
}

inline double megabytesOf(const fs::path& file) { return double(fs::file_size(file)) / 1e6; }

// Call it after the work, since cuDNN opens some only when they are first needed.
inline void printLibraries() {
  Table table("Loaded libraries", {"library", "MB"});
  double loaded = 0, loadedOfCudnn = 0;
  for (const fs::path& file : loadedLibraries()) {
    const std::string name = file.filename();
    table.add({name, cell(megabytesOf(file))});
    loaded += megabytesOf(file);
    if (name.starts_with("libcudnn")) loadedOfCudnn += megabytesOf(file);
  }
  table.print();

  double wholeCudnn = megabytesOf(cudnnFolder() / "libcudnn.so.9");
  for (const std::string& name : subLibraryNames()) {
    if (fs::exists(cudnnFolder() / name)) wholeCudnn += megabytesOf(cudnnFolder() / name);
  }
  std::printf("libraries: %.0f MB in the %s configuration, with %.0f of cuDNN's %.0f MB\n", loaded,
              isJitOnly() ? "JIT" : "full", loadedOfCudnn, wholeCudnn);
}

}  // namespace course::whisper
