// A GPU profile: the JSON from which cuDNN can plan for a card that is not there. cuDNN's own
// reader names neither the key nor the mistake, so a profile is checked here first.
#pragma once

#include <algorithm>
#include <charconv>
#include <cstdint>
#include <limits>

#include "json_object.h"

namespace course {

// A whole profile, completed so that every cuDNN from 9.8 on takes it. Throws BadJson.
class GpuProfile {
 public:
  explicit GpuProfile(std::string json);

  const std::string& json() const { return json_; }
  const JsonObject& fields() const { return fields_; }
  int capability() const { return std::stoi(fields_.spelling("deviceVer")) / 10; }  // 90 is Hopper
  bool assumesBusWidth() const { return assumesBusWidth_; }

 private:
  static constexpr int64_t kMostInt32 = std::numeric_limits<int32_t>::max();

  static std::string withoutMark(std::string json);

  void add(const std::string& key, const std::string& value);

  void check() const;

  static bool isWithin(std::string_view digits, int64_t least, int64_t most);

  void requireNumber(const std::string& key, int64_t least, int64_t most = kMostInt32) const;

  void requireThreeSizes(const std::string& key) const;

  [[noreturn]] void refuse(const std::string& key, const std::string& wanted) const;

  std::string json_;
  JsonObject fields_;
  bool assumesBusWidth_ = false;
};

}  // namespace course

#ifndef COURSE_COMPILED
#include "gpu_profile-inl.h"
#endif
