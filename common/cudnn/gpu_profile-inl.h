// The definitions for gpu_profile.h.
#pragma once

#include "core/inline.h"
#include "gpu_profile.h"

namespace course {

COURSE_INLINE GpuProfile::GpuProfile(std::string json)
    : json_(withoutMark(std::move(json))), fields_(json_) {
  // cuDNN 9.8 writes neither of these, and later releases need both.
  if (!fields_.has("deviceName") && !fields_.has("maxThreadsPerBlock")) {
    add("deviceName", "\"an unnamed GPU\"");
    add("maxThreadsPerBlock", "1024");
  }
  check();
  // cuDNN 9.27 began to need this one. The data-centre cards have HBM, and the others GDDR.
  assumesBusWidth_ = !fields_.has("memoryBusWidth");
  const bool hbm = capability() == 80 || capability() / 10 == 9 || capability() / 10 == 10;
  if (assumesBusWidth_) add("memoryBusWidth", hbm ? "5120" : "384");
  requireNumber("memoryBusWidth", 1);
}

COURSE_INLINE std::string GpuProfile::withoutMark(std::string json) {
  if (json.starts_with("\xEF\xBB\xBF")) json.erase(0, 3);  // which Windows editors add
  return json;
}

COURSE_INLINE void GpuProfile::add(const std::string& key, const std::string& value) {
  json_.insert(json_.rfind('}'), ",\"" + key + "\":" + value);
  fields_ = JsonObject(json_);
}

COURSE_INLINE void GpuProfile::check() const {
  for (const char* key :
       {"regsPerBlock", "multiProcessorCount", "warpSize", "maxSharedMemoryPerBlock",
        "maxSharedMemoryPerBlockOptin", "maxRegistersPerSM", "maxCtasPerSM", "maxThreadsPerBlock",
        "maxThreadsPerSM", "smClockRateKHz", "memClockRateKHz", "l2CacheSize", "driverVer"}) {
    requireNumber(key, 1);
  }
  for (const char* key : {"reservedSharedMemoryPerBlock", "pciDeviceId", "isTccDriver",
                          "supportCoopLaunch", "cudaDeviceId"}) {
    requireNumber(key, 0);
  }
  requireNumber("deviceVer", 100);  // major·100 + minor·10
  requireNumber("totalGlobalMem", 1, std::numeric_limits<int64_t>::max());
  requireThreeSizes("maxGridSize");
  requireThreeSizes("maxBlockSize");
  if (!fields_.spelling("deviceName").starts_with('"')) refuse("deviceName", "text in quotes");
}

COURSE_INLINE bool GpuProfile::isWithin(std::string_view digits, int64_t least, int64_t most) {
  int64_t number = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
  const bool padded = digits.size() > 1 && digits.starts_with('0');  // JSON forbids it
  return error == std::errc() && end == digits.end() && !padded && least <= number &&
         number <= most;
}

COURSE_INLINE void GpuProfile::requireNumber(const std::string& key, int64_t least,
                                             int64_t most) const {
  if (isWithin(fields_.spelling(key), least, most)) return;
  refuse(key, "a whole number from " + std::to_string(least) + " to " + std::to_string(most));
}

COURSE_INLINE void GpuProfile::requireThreeSizes(const std::string& key) const {
  std::string_view rest = fields_.spelling(key);
  for (const char before : {'[', ',', ','}) {
    const size_t end = rest.find_first_of(",]", 1);
    if (!rest.starts_with(before) || !isWithin(rest.substr(1, end - 1), 1, kMostInt32)) break;
    rest.remove_prefix(end);
  }
  if (rest != "]" || std::ranges::count(fields_.spelling(key), ',') != 2) {
    refuse(key, "a list of three sizes");
  }
}

COURSE_INLINE void GpuProfile::refuse(const std::string& key, const std::string& wanted) const {
  throw BadJson('"' + key + "\" must be " + wanted + ", not " +
                fields_.spelling(key).substr(0, 60));
}

}  // namespace course
