// GPT-2's forward layers as cuDNN graphs: those of lessons 11, 14 and 17, each as a Step.
#pragma once

#include "../cudnn/attention_graph.h"
#include "step.h"

namespace course::gpt2 {

// What follows a matmul in the same kernel: the bias, and then a residual or GELU.
struct Epilogue {
  std::optional<DeviceTensor> bias = {};
  std::optional<DeviceTensor> residual = {};
  std::optional<DeviceTensor> beforeGelu = {};  // an output, which the backward pass needs
  bool gelu = false;
};

// c = a·b
Step product(const std::string& name, const DeviceTensor& a, const DeviceTensor& b,
             const DeviceTensor& c);

// y = x·wᵀ + bias, and the rest of the epilogue.
Step linear(const std::string& name, const DeviceTensor& x, const Parameters& layer,
            const DeviceTensor& y, Epilogue epilogue = {});

// fp32, (rows, 1, 1, 1).
struct NormStatistics {
  DeviceTensor mean, invStd;
};

// The view of a matrix that cuDNN's layer norm wants: (rows, columns, 1, 1).
DeviceTensor asNormRows(const DeviceTensor& matrix);

// Training keeps the statistics.
Step layerNorm(const DeviceTensor& x, const Parameters& layer, const DeviceTensor& y,
               const std::optional<NormStatistics>& statistics = {});

AttentionShape causalShape(const Shape& model, int64_t batch, int64_t length);

// The step for a graph whose stages have all been added.
Step attentionStep(const std::string& name, const AttentionGraph& graph, Wiring wiring);

// Q, K and V are read where the projection left them. Training keeps the statistics.
Step causalAttention(const AttentionShape& shape, const DeviceTensor& qkv, const DeviceTensor& o,
                     const std::optional<DeviceTensor>& stats = {});

}  // namespace course::gpt2

#ifndef COURSE_COMPILED
#include "layers-inl.h"
#endif
