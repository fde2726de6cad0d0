// Prints what becomes of each line of standard input: as JSON, shortened to N bytes, or, with
// "reasons", those of cuDNN's reasons that are worth showing.

#include <iostream>

#include "../../common/explain/reasons.h"

using namespace course;

int main(int /*argc*/, char** argv) {
  const std::string how = argv[1];
  std::vector<std::string> lines;
  for (std::string line; std::getline(std::cin, line);) lines.push_back(line);
  if (how == "reasons") {
    std::puts(joined(informative(lines), "\n").c_str());
    return 0;
  }
  for (const std::string& line : lines)
    std::puts((how == "json" ? jsonString(line) : shortened(line, std::stoul(how))).c_str());
  return 0;
}
