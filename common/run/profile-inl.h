// The definitions for profile.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "profile.h"

namespace course {

COURSE_INLINE std::string profileField(const std::string& json, const std::string& key) {
  try {
    return JsonObject(json).text(key);
  } catch (const BadJson&) {
    return "";
  }
}

COURSE_INLINE std::string readProfile(const fs::path& path) {
  if (fs::file_size(path) > kMaxProfileBytes) {
    throw Invalid("--gpu: " + path.string() + " is past 64 KiB");
  }
  std::string json = readFile(path);
  try {
    const GpuProfile checked(json);
  } catch (const BadJson& error) {
    throw Invalid("--gpu: " + path.string() + " is not a whole GPU profile: " + error.what());
  }
  return json;
}

COURSE_INLINE std::string findProfile(const std::string& wanted) {
  std::map<std::string, std::string> builtIn = {COURSE_BUILT_IN_PROFILES};
  std::map<std::string, fs::path> files;
  fs::path folder = programFolder();
  while (folder.has_relative_path() && !fs::is_directory(folder / "gpus")) {
    folder = folder.parent_path();
  }
  std::error_code noFolder;
  for (const auto& entry : fs::directory_iterator(folder / "gpus", noFolder)) {
    if (entry.path().extension() == ".json") files[lowercase(entry.path().stem())] = entry.path();
  }

  const std::string name = lowercase(wanted);
  if (builtIn.contains(name)) return builtIn[name];
  if (files.contains(name)) return readProfile(files[name]);
  std::error_code notAPath;
  if (fs::is_regular_file(wanted, notAPath)) return readProfile(wanted);
  std::string names;
  for (const auto& entry : builtIn) names += entry.first + ", ";
  for (const auto& entry : files) names += builtIn.contains(entry.first) ? "" : entry.first + ", ";
  throw Invalid("--gpu: no profile '" + shortened(wanted, 200) + "'; choose " + names +
                "or the path of a saved profile");
}

}  // namespace course
