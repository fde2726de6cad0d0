// The definitions for files.h.
#pragma once

#include <atomic>
#include <csignal>
#include <map>
#include <memory>

#include "../cudnn/core/inline.h"
#include "files.h"

namespace course {

COURSE_INLINE fs::path programFolder() { return fs::read_symlink("/proc/self/exe").parent_path(); }

COURSE_INLINE std::string readFile(const fs::path& path) {
  std::ifstream file(path, std::ios::binary);
  std::string bytes(fs::file_size(path), '\0');
  if (!file.read(bytes.data(), std::streamsize(bytes.size()))) {
    throw std::runtime_error("cannot read " + path.string() + ": " + std::strerror(errno));
  }
  return bytes;
}

namespace files {

inline fs::path partialPrefixOf(const fs::path& path) { return path.string() + ".partial-"; }

// Sets errno if it fails. A folder is flushed for the names in it.
inline bool flushed(const fs::path& path) {
  const std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "r"), std::fclose);
  return file && fsync(fileno(file.get())) == 0;
}

inline void replace(const fs::path& path, std::string_view bytes, bool durably) {
  const fs::path partial = partialPrefixOf(path).string() + std::to_string(getpid());
  std::ofstream file(partial, std::ios::binary);
  file.write(bytes.data(), std::streamsize(bytes.size()));
  file.close();
  if (file && (!durably || flushed(partial)) && std::rename(partial.c_str(), path.c_str()) == 0)
    return;
  const std::string reason = std::strerror(errno);
  std::error_code ignored;
  fs::remove(partial, ignored);
  throw std::runtime_error("cannot write " + path.string() + ": " + reason);
}

inline void removeLeftovers(const fs::path& path) {
  const std::string prefix = partialPrefixOf(path.filename());
  for (const fs::path& each : fs::directory_iterator(path.parent_path())) {
    const std::string name = each.filename();
    if (!name.starts_with(prefix)) continue;
    const std::string process = name.substr(prefix.size());
    const bool isOurs = process.find_first_not_of("0123456789") == std::string::npos;
    if (isOurs && !fs::exists("/proc/" + process)) fs::remove(each);
  }
}

// While one lives, a signal that would end the process waits.
class DeferredSignals {
 public:
  DeferredSignals() {
    for (auto& [number, handler] : handlers_)
      handler = std::signal(number, [](int received) { pending_ = received; });
  }
  DeferredSignals(const DeferredSignals&) = delete;
  DeferredSignals& operator=(const DeferredSignals&) = delete;

  ~DeferredSignals() {
    for (const auto& [number, handler] : handlers_) std::signal(number, handler);
    if (const int received = pending_.exchange(0)) std::raise(received);
  }

 private:
  static inline std::atomic<int> pending_ = 0;
  std::map<int, void (*)(int)> handlers_ = {{SIGINT, {}}, {SIGTERM, {}}, {SIGHUP, {}}};
};

}  // namespace files

COURSE_INLINE void replaceFile(const fs::path& path, std::string_view bytes) {
  files::replace(path, bytes, false);
}

COURSE_INLINE void replaceDurably(const fs::path& path, std::string_view bytes) {
  const files::DeferredSignals deferred;
  const fs::path absolute = fs::absolute(path);
  files::removeLeftovers(absolute);
  files::replace(path, bytes, true);
  if (!files::flushed(absolute.parent_path()))
    throw std::runtime_error("cannot flush the folder of " + path.string());
}

}  // namespace course
