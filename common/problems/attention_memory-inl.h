// The definitions for attention_memory.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "attention_memory.h"

namespace course {

COURSE_INLINE void showAttentionMemory(Lesson& lesson, const Target& target) {
  Table table("Memory for 16 heads of 128 in fp16, MiB",
              {"length", "Q, K, V and O", "workspace", "scores, if stored in fp32"});
  std::vector<double> perToken;
  for (const int64_t length : {1024, 2048, 4096, 8192, 10240}) {
    const AttentionShape shape = {1, 16, length, length, 128};
    const auto described = [&](int64_t uid) {
      return tensor(uid, CUDNN_DATA_HALF, packed(shape.q()));
    };
    const Descriptor graph =
        operationGraph(target, {sdpaForward({described('q'), described('k'), described('v'),
                                             described('o'), scalarTensor('a', 4)})});
    const std::vector<EngineConfig> configs = rankedConfigs(target, graph, CUDNN_HEUR_MODE_A);
    if (configs.empty()) throw NoEngine(lastCudnnError());
    const int64_t tensors = 4 * 2 * elementCount(shape.q()), workspace = workspaceOf(configs[0]);
    const auto mebibytes = [](int64_t bytes) { return cell(double(bytes) / 0x1p20); };
    table.add({std::to_string(length), mebibytes(tensors), mebibytes(workspace),
               mebibytes(4 * elementCount(shape.scores()))});
    perToken.push_back(double(tensors + workspace) / double(length));
  }
  table.print();
  lesson.require(std::ranges::max(perToken) <= perToken.front(),
                 "memory for each token does not grow with the length");
}

}  // namespace course
