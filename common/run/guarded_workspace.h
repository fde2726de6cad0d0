// A shared workspace whose memory has guards, like every other buffer of a lesson.
#pragma once

#include "../cudnn/shared_workspace.h"
#include "lesson.h"

namespace course {

inline SharedWorkspace guardedWorkspace(Lesson& lesson) {
  return SharedWorkspace([&lesson](int64_t bytes) {
    const std::shared_ptr<Buffer> guarded = lesson.buffer("workspace", bytes);
    return std::shared_ptr<void>(guarded, guarded->data());
  });
}

}  // namespace course
