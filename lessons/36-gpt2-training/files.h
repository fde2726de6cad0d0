// The reader's files: what --text may hold, and where --save may write.
#pragma once

#include "../../common/gpt2/checkpoint.h"
#include "../../common/run/verdict.h"

namespace course::gpt2 {

// Without a byte-order mark or carriage returns, so that where it was saved does not matter.
inline std::string textIn(const fs::path& path) {
  const std::string what = "--text: " + path.string();
  if (!fs::is_regular_file(path)) throw Invalid(what + " is not a file");
  if (fs::file_size(path) > 1U << 28) throw Invalid(what + " is past the limit of 256 MiB");
  std::string text = readFile(path);
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
    throw Invalid(what + " is in UTF-16: save it as UTF-8");
  if (text.find('\0') != std::string::npos) {
    throw Invalid(what +
                  " has zero bytes, so it is no plain text: unpack it if it is compressed, " +
                  "and save it as UTF-8");
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  std::erase(text, '\r');
  if (text.empty()) throw Invalid(what + " is empty");
  return text;
}

// Now, and not after the training.
inline void requireSavable(const fs::path& path, const fs::path& resumed) {
  const std::string what = "--save: " + path.string();
  if (fs::exists(path) && !looksLikeCheckpoint(path))
    throw Invalid(what + " exists and is no checkpoint, so it is left alone");
  if (fs::exists(path) && (resumed.empty() || !fs::equivalent(path, resumed))) {
    throw Invalid(what +
                  " holds an earlier run, so it is left alone. To go on with that run, add " +
                  "--resume " + path.string() + "; to start anew, choose another name");
  }
  const fs::path folder = fs::absolute(path).parent_path();
  if (!fs::is_directory(folder) || access(folder.c_str(), W_OK) != 0)
    throw Invalid(what + " is not in a folder that can be written to");
}

}  // namespace course::gpt2
