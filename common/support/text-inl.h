// The definitions for text.h.
#pragma once

#include <iconv.h>

#include <cstdint>
#include <memory>
#include <stdexcept>

#include "../cudnn/core/inline.h"
#include "text.h"

namespace course {

namespace text_detail {

inline bool continuesCharacter(char byte) { return (byte & 0xC0) == 0x80; }

// iconv stops at each byte that belongs to no character. It becomes U+FFFD, the replacement mark.
inline std::string validUtf8(std::string text) {
  iconv_t opened = iconv_open("UTF-32LE", "UTF-8");
  if (reinterpret_cast<intptr_t>(opened) == -1) throw std::runtime_error("iconv lacks UTF-8");
  const std::unique_ptr<void, int (*)(iconv_t)> decoder(opened, iconv_close);

  std::string decoded(text.size() * sizeof(char32_t), '\0');  // only the stops matter
  char* in = text.data();
  char* out = decoded.data();
  size_t unread = text.size();
  size_t room = decoded.size();
  std::string valid;
  while (true) {
    char* start = in;
    const bool finished = iconv(decoder.get(), &in, &unread, &out, &room) == 0;
    valid.append(start, in);
    if (finished) return valid;
    valid += "\uFFFD";
    ++in;
    --unread;
  }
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
