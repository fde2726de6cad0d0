// The definitions for json_object.h.
#pragma once

#include "core/inline.h"
#include "json_object.h"

namespace course {

COURSE_INLINE JsonObject::JsonObject(std::string_view text) : rest_(text) {
  if (!take('{')) throw BadJson("it does not start with {");
  std::string key;
  do {
    if (!startsWith('"')) {
      throw BadJson(key.empty() ? "it has no key in double quotes"
                                : "no key in double quotes follows the comma after " + key);
    }
    key = takeString("a key");
    if (!take(':')) throw BadJson("no colon follows " + key);
    if (!values_.emplace(key, takeValue(key)).second) throw BadJson(key + " stands twice");
  } while (take(','));
  if (!take('}')) throw BadJson("neither a comma nor } follows the value of " + key);
  skipBlanks();
  if (!rest_.empty()) throw BadJson("text follows the closing }");
}

COURSE_INLINE const std::string& JsonObject::spelling(const std::string& key) const {
  if (!has(key)) throw BadJson("it has no \"" + key + '"');
  return values_.at('"' + key + '"');
}

COURSE_INLINE std::string JsonObject::text(const std::string& key) const {
  const std::string value = has(key) ? spelling(key) : "";
  return value.starts_with('"') ? value.substr(1, value.size() - 2) : value;
}

COURSE_INLINE std::vector<JsonObject> JsonObject::objects(const std::string& key) const {
  JsonObject list;
  list.rest_ = spelling(key);
  std::vector<JsonObject> found;
  while (list.take('[') || list.take(',')) found.emplace_back(list.takeObject(key));
  return found;
}

COURSE_INLINE std::string JsonObject::takeUpTo(size_t end) {
  std::string taken(rest_.substr(0, end));
  rest_.remove_prefix(taken.size());
  return taken;
}

COURSE_INLINE bool JsonObject::startsWith(char wanted) {
  skipBlanks();
  return rest_.starts_with(wanted);
}

COURSE_INLINE bool JsonObject::take(char wanted) {
  if (!startsWith(wanted)) return false;
  rest_.remove_prefix(1);
  return true;
}

COURSE_INLINE std::string JsonObject::takeString(const std::string& what) {
  for (size_t i = 1; i < rest_.size() && rest_[i] != '\n'; i += rest_[i] == '\\' ? 2 : 1) {
    if (rest_[i] == '"') return takeUpTo(i + 1);
  }
  throw BadJson(what + " lacks its closing quote");
}

COURSE_INLINE std::string JsonObject::takeScalar(const std::string& key) {
  if (startsWith('"')) return takeString("the value of " + key);
  std::string word = takeUpTo(rest_.find_first_of(",[]{}\" \t\r\n"));
  if (word.empty()) throw BadJson("a value of " + key + " is missing");
  return word;
}

// Its text is only matched for braces here, and read when it is asked for.
COURSE_INLINE std::string JsonObject::takeObject(const std::string& key) {
  std::string text;
  for (int depth = 0; depth > 0 || text.empty();) {
    text += takeUpTo(rest_.find_first_of("{}\""));
    if (rest_.empty()) throw BadJson("the value of " + key + " lacks its }");
    depth += int(rest_[0] == '{') - int(rest_[0] == '}');
    text += rest_[0] == '"' ? takeString("a text in " + key) : takeUpTo(1);
  }
  return text;
}

COURSE_INLINE std::string JsonObject::takeValue(const std::string& key) {
  if (startsWith('{')) return takeObject(key);
  if (!take('[')) return takeScalar(key);
  if (take(']')) return "[]";
  if (++depth_ > kMostDepth) throw BadJson("the lists of " + key + " are nested too deeply");
  std::string list = "[" + takeValue(key);
  while (take(',')) list += "," + takeValue(key);
  if (!take(']')) throw BadJson("the list of " + key + " lacks its ]");
  --depth_;
  return list + "]";
}

}  // namespace course
