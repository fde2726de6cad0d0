// A target's GPU as the JSON of a profile. Lesson 00 writes out how to get it.
#pragma once

#include "target.h"

namespace course {

inline std::string profileOf(const Target& target) {
  Descriptor properties =
      target.profile().value_or(Descriptor(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR));
  if (target.handle()) {
    properties.set(CUDNN_ATTR_DEVICEPROP_HANDLE, target.handle());
    properties.finalize();
  }
  const Descriptor::Name name = CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION;
  std::vector<char> json = properties.get<char>(name, properties.count(name, CUDNN_TYPE_CHAR));
  std::erase(json, '\0');
  return GpuProfile({json.begin(), json.end()}).json();
}

// One string or number of a profile, however the JSON is spaced. Throws if it is not there.
inline std::string propertyOf(const std::string& profile, const std::string& name) {
  return JsonObject(profile).spelling(name);
}

}  // namespace course
