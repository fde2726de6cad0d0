// The reader's own tensors, as files of raw bytes in the folder that --memory names.
// scripts/course/explain/tensors.py writes UID.in, and reads UID.ENGINE.out.
#pragma once

#include "../cudnn/step.h"
#include "../run/lesson.h"
#include "../support/files.h"
#include "problem_tensors.h"

namespace course {

inline DeviceTensor loadedTensor(Lesson& lesson, const fs::path& folder, const TensorSpec& spec) {
  const std::string file = readFile(folder / formatted("%ld.in", spec.uid));
  std::vector<std::byte> bytes(file.size());
  std::memcpy(bytes.data(), file.data(), file.size());
  const std::shared_ptr<Buffer> buffer = lesson.buffer(spec.name, std::ssize(bytes));
  buffer->write(0, bytes);
  return {spec.name, buffer, spec.type, spec.layout};
}

inline void saveOutputs(const fs::path& folder, const Step& step, const std::string& engine) {
  for (const auto& [uid, output] : step.outputs()) {
    std::string bytes(size_t(output.bytes()), '\0');
    COURSE_CHECK(cudaMemcpy(bytes.data(), output.data(), bytes.size(), cudaMemcpyDefault));
    replaceFile(folder / formatted("%ld.%s.out", uid, engine.c_str()), bytes);
  }
}

}  // namespace course
