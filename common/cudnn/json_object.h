// Reads the JSON that the library meets: a GPU's profile, and the graph in a serialized plan.
#pragma once

#include <map>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace course {

struct BadJson : std::runtime_error {
  using std::runtime_error::runtime_error;
};

// Values keep their spelling. Throws BadJson with the key at which the text goes wrong.
class JsonObject {
 public:
  explicit JsonObject(std::string_view text);

  bool has(const std::string& key) const { return values_.contains('"' + key + '"'); }

  // A string comes with its quotes, and a list without blanks.
  const std::string& spelling(const std::string& key) const;

  // A string without its quotes, a number as it is, or "" if the key is not there.
  std::string text(const std::string& key) const;

  JsonObject object(const std::string& key) const { return JsonObject(spelling(key)); }

  // Of a list of objects.
  std::vector<JsonObject> objects(const std::string& key) const;

 private:
  JsonObject() = default;

  void skipBlanks() { takeUpTo(rest_.find_first_not_of(" \t\r\n")); }

  std::string takeUpTo(size_t end);

  bool startsWith(char wanted);

  bool take(char wanted);

  std::string takeString(const std::string& what);

  std::string takeScalar(const std::string& key);

  std::string takeObject(const std::string& key);

  std::string takeValue(const std::string& key);

  static constexpr int kMostDepth = 16;

  std::string_view rest_;
  int depth_ = 0;                              // of the lists that are open
  std::map<std::string, std::string> values_;  // by key, with its quotes
};

}  // namespace course

#ifndef COURSE_COMPILED
#include "json_object-inl.h"
#endif
