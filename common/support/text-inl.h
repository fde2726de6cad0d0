// The definitions for text.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "text.h"

namespace course {

namespace text_detail {

inline bool continuesCharacter(char byte) { return (byte & 0xC0) == 0x80; }

// The bytes of the UTF-8 character that starts at `at`; 0 if none does.
inline size_t characterSize(const std::string& text, size_t at) {
  const auto lead = static_cast<unsigned char>(text[at]);
  if (lead < 0x80) return 1;
  const size_t size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  if (lead < 0xC0 || lead >= 0xF8 || at + size > text.size()) return 0;
  char32_t code = lead & (0x7F >> size);
  for (size_t i = 1; i < size; ++i) {
    if (!continuesCharacter(text[at + i])) return 0;
    code = code << 6 | (text[at + i] & 0x3F);
  }
  const char32_t least = size == 2 ? 0x80 : size == 3 ? 0x800 : 0x10000;  // less would fit in fewer
  const bool surrogate = 0xD800 <= code && code <= 0xDFFF;
  return least <= code && code <= 0x10FFFF && !surrogate ? size : 0;
}

// Each byte that belongs to no character becomes U+FFFD, the replacement character.
inline std::string validUtf8(const std::string& text) {
  std::string valid;
  for (size_t at = 0; at < text.size();) {
    const size_t size = characterSize(text, at);
    valid += size > 0 ? text.substr(at, size) : "\uFFFD";
    at += size > 0 ? size : 1;
  }
  return valid;
}

inline std::string escapedForJson(char c) {
  if (c == '\n') return "\\n";
  if (c == '"' || c == '\\') return {'\\', c};
  return static_cast<unsigned char>(c) < ' ' ? formatted("\\u%04x", c) : std::string(1, c);
}

}  // namespace text_detail

COURSE_INLINE std::string formatted(const char* pattern, ...) {
  va_list arguments;
  va_start(arguments, pattern);
  std::string text(size_t(std::vsnprintf(nullptr, 0, pattern, arguments)), '\0');
  va_end(arguments);
  va_start(arguments, pattern);
  std::vsnprintf(text.data(), text.size() + 1, pattern, arguments);
  va_end(arguments);
  return text;
}

COURSE_INLINE std::string lowercase(std::string text) {
  for (char& c : text) c = char(std::tolower(static_cast<unsigned char>(c)));
  return text;
}

COURSE_INLINE std::string oneLine(const std::string& text) {
  std::string line;
  for (const char c : text_detail::validUtf8(text)) {
    const bool blank = static_cast<unsigned char>(c) <= ' ';
    if (!blank) {
      line += c;
    } else if (!line.empty() && line.back() != ' ') {
      line += ' ';
    }
  }
  if (line.ends_with(' ')) line.pop_back();
  return line;
}

COURSE_INLINE std::string shortened(const std::string& text, size_t limit) {
  std::string valid = text_detail::validUtf8(text);
  if (valid.size() <= limit) return valid;
  while (text_detail::continuesCharacter(valid[limit])) --limit;
  return valid.substr(0, limit) + "...";
}

COURSE_INLINE std::string joined(const std::vector<std::string>& parts,
                                 const std::string& separator) {
  std::string text;
  for (size_t i = 0; i < parts.size(); ++i) text += (i > 0 ? separator : "") + parts[i];
  return text;
}

COURSE_INLINE std::string jsonString(const std::string& text) {
  std::string quoted = "\"";
  for (const char c : text_detail::validUtf8(text)) quoted += text_detail::escapedForJson(c);
  return quoted + "\"";
}

}  // namespace course
