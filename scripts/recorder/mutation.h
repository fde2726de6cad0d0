// Changes one value on its way to cuDNN, for `make mutate`.
#pragma once

#include <sys/mman.h>

#include <map>
#include <sstream>

#include "forward.h"

namespace recorder {

// COURSE_MUTANT is "attribute n bytes": the n-th set of that attribute gets those hexadecimal
// bytes, or with "previous" the descriptor that was last set on the same one.
class Mutation {
 public:
  Mutation() {
    const char* order = std::getenv("COURSE_MUTANT");
    std::string hexadecimal;
    std::istringstream(order ? order : "") >> attribute_ >> *setsLeft_ >> hexadecimal;
    for (size_t i = 0; hexadecimal != "previous" && i < hexadecimal.size(); i += 2) {
      bytes_ += char(std::stoi(hexadecimal.substr(i, 2), nullptr, 16));
    }
  }

  const void* applied(void* owner, int attribute, int type, const void* values) {
    if (*setsLeft_ <= 0 || !isRecorded()) return values;
    if (attribute == attribute_ && --*setsLeft_ == 0) {
      return bytes_.empty() ? static_cast<const void*>(&previous_[owner]) : bytes_.data();
    }
    if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR && values) {
      previous_[owner] = *static_cast<void* const*>(values);
    }
    return values;
  }

 private:
  int attribute_ = 0;
  // Shared with forked children, since the sets are counted over all of them.
  int* setsLeft_ = static_cast<int*>(
      mmap(nullptr, sizeof(int), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  std::string bytes_;
  std::map<void*, void*> previous_;
};

}  // namespace recorder
