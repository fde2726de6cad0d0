// Reading a small file, and replacing one so that a crash leaves the old or the new, never half.
#pragma once

#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <string_view>

namespace course {

namespace fs = std::filesystem;

// Dumps and the stand-in driver live beside the binary, wherever it is run from.
fs::path programFolder();

std::string readFile(const fs::path& path);

void replaceFile(const fs::path& path, std::string_view bytes);

// For what cannot be made again. It is on the disk when this returns, Ctrl-C waits for that, and
// what a killed process left of an earlier try is removed.
void replaceDurably(const fs::path& path, std::string_view bytes);

}  // namespace course

#ifndef COURSE_COMPILED
#include "files-inl.h"
#endif
