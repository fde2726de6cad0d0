// The layers that most networks share, as steps. Each is described in a form that cuDNN gets right.
#pragma once

#include "core/attention_shape.h"
#include "core/convolution_shape.h"
#include "step.h"

namespace course {

// y = activation(product + bias + residual). Both addends are repeated along their axes of size 1.
// Their UIDs are 'b' and 'r'.
struct Epilogue {
  std::optional<DeviceTensor> bias = {};
  std::optional<DeviceTensor> residual = {};
  std::optional<cudnnPointwiseMode_t> activation = {};
  std::optional<DeviceTensor> beforeActivation = {};  // an output, 'p', for a backward pass
};

// x·w, for x of (rows, K) or (B, rows, K), and w of (K, N) or (B or 1, K, N). Weights that are
// stored as (N, K) are w.transposed(). The UIDs are 'x', 'w' and 'y'. Lesson 11 has the graph.
Step linear(const std::string& name, const DeviceTensor& x, const DeviceTensor& w,
            const DeviceTensor& y, const Epilogue& epilogue = {});

// Of any rank, with the UIDs 'x', 'w' and 'y'. Lesson 05 has the graph. It is one step, unless
// cuDNN would misread an addend, such as (N, K, 1, 1): then y must be channels last, and more steps
// follow.
Steps convolution(const std::string& name, const ConvolutionShape& shape, const DeviceTensor& x,
                  const DeviceTensor& w, const DeviceTensor& y, const Epilogue& epilogue = {});

// What training keeps of a norm: an fp32 number for each row. An RMS norm has no mean.
struct NormStatistics {
  std::optional<DeviceTensor> mean;  // 'm'
  DeviceTensor invStd;               // 'i'
};

struct RowNorm {
  DeviceTensor scale;                     // 'g'
  std::optional<DeviceTensor> bias = {};  // 'b'
  float epsilon = 1e-5F;                  // 'e'
  std::optional<NormStatistics> statistics = {};
};

// Over the last axis of packed tensors, 'x' and 'y'. Lesson 14 has the graphs.
Step layerNorm(const std::string& name, const DeviceTensor& x, const DeviceTensor& y,
               const RowNorm& norm);
Step rmsNorm(const std::string& name, const DeviceTensor& x, const DeviceTensor& y,
             const RowNorm& norm);

// The view of a packed tensor that those norms want: (rows, columns, 1, 1).
DeviceTensor asNormRows(const DeviceTensor& tensor);

// (B, H, S, D), in any order of B, H and S. The step's 'k' is the transposed view.
struct AttentionOperands {
  DeviceTensor q, k, v, o;
  std::optional<DeviceTensor> stats = {};  // 'l': an output, fp32 (B, H, Sq, 1), for training
  std::optional<DeviceTensor> bias = {};   // 'b'

  // 'm' and 'n': each sequence's real lengths, int32 (B, 1, 1, 1). Give both or neither.
  std::optional<DeviceTensor> queryLengths = {}, keyLengths = {};
};

// softmax(scale·Q·Kᵀ + bias)·V under the shape's masks. Lesson 17 has the graph.
Step attention(const std::string& name, const AttentionShape& shape,
               const AttentionOperands& operands);

}  // namespace course

#ifndef COURSE_COMPILED
#include "layers-inl.h"
#endif
