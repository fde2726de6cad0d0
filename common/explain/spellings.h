// The words of a typed problem, as people write them.
#pragma once

#include "../run/verdict.h"
#include "chain_steps.h"

namespace course {

enum class Kind {
  kConv,
  kDgrad,
  kWgrad,
  kMatmul,
  kAttention,
  kLayerNorm,
  kRmsNorm,
  kBatchNorm,
  kInstanceNorm,
  kGroupNorm,
  kMaxPool,
  kAvgPool,
  kPointwise,  // a chain alone
  kGraph,      // known only by its calls; see graph_calls.h
};
enum class Order { kPacked, kChannelsLast, kBshd, kThd };  // kThd: bshd, with no padding

// Each table follows its enum's order. A row's first spelling is the one that is printed.
using Spellings = std::vector<std::vector<std::string>>;
inline const Spellings kKinds = {
    {"conv", "convolution", "fprop", "conv1d", "conv2d", "conv3d"},
    {"dgrad"},
    {"wgrad"},
    {"matmul", "gemm", "bmm"},
    {"attention", "sdpa"},
    {"layernorm"},
    {"rmsnorm"},
    {"batchnorm", "batchnorm1d", "batchnorm2d", "batchnorm3d"},
    {"instancenorm", "instancenorm1d", "instancenorm2d", "instancenorm3d"},
    {"groupnorm"},
    {"maxpool", "maxpool1d", "maxpool2d", "maxpool3d"},
    {"avgpool", "avgpool1d", "avgpool2d", "avgpool3d", "averagepool"},
    {"pointwise"},
    {"graph"}};
// To cuDNN it is a data gradient, so it has no Kind of its own.
inline const std::vector<std::string> kTransposedConvolution = {
    "convtranspose", "convtranspose1d", "convtranspose2d", "convtranspose3d", "deconv"};
inline const Spellings kOrders = {{"nchw", "ncw", "ncl", "ncdhw", "bhsd", "row-major", "contiguous",
                                   "contiguous_format", "channels_first", "channels-first"},
                                  {"nhwc", "nwc", "nlc", "ndhwc", "column-major", "channels_last",
                                   "channels-last", "channels_last_3d"},
                                  {"bshd"},
                                  {"thd", "packed-sequences", "ragged"}};

inline Spellings stepSpellings() {
  Spellings table;
  for (const StepForm& form : kStepForms) table.push_back(form.spellings);
  return table;
}
inline const Spellings kSteps = stepSpellings();

template <class Enum>
const std::string& spelled(const Spellings& table, Enum value) {
  return table.at(size_t(value)).front();
}

// More than the harness can store, since planning stores nothing. The two tables share an order.
inline const std::vector<cudnnDataType_t> kTypeIds = {
    CUDNN_DATA_HALF,     CUDNN_DATA_BFLOAT16, CUDNN_DATA_FLOAT,  CUDNN_DATA_DOUBLE,
    CUDNN_DATA_FP8_E4M3, CUDNN_DATA_FP8_E5M2, CUDNN_DATA_INT8,   CUDNN_DATA_UINT8,
    CUDNN_DATA_INT32,    CUDNN_DATA_INT64,    CUDNN_DATA_BOOLEAN};
inline const Spellings kTypeNames = {{"fp16", "float16", "half", "f16"},
                                     {"bf16", "bfloat16"},
                                     {"fp32", "float32", "float", "f32"},
                                     {"fp64", "float64", "double", "f64"},
                                     {"fp8", "e4m3", "fp8_e4m3", "float8_e4m3fn"},
                                     {"e5m2", "fp8_e5m2", "float8_e5m2"},
                                     {"int8", "s8"},
                                     {"uint8", "u8"},
                                     {"int32", "s32"},
                                     {"int64", "s64"},
                                     {"bool", "boolean"}};

inline const std::string& typeWord(cudnnDataType_t type) {
  return spelled(kTypeNames, std::ranges::find(kTypeIds, type) - kTypeIds.begin());
}

// Without what frameworks and NVIDIA put around a name: CUDNN_POINTWISE_RELU_FWD is "relu".
inline std::string bareWord(const std::string& typed) {
  std::string word = lowercase(oneLine(typed));
  for (const std::string_view prefix : {"torch.", "nn.", "np.", "jnp.", "cudnn_", "data_"}) {
    if (word.starts_with(prefix)) word.erase(0, prefix.size());
  }
  if (word.starts_with("pointwise_")) word.erase(0, word.find('_') + 1);
  std::erase_if(word, [](char c) { return c == '_' || c == '-'; });
  if (word.ends_with("fwd")) word.resize(word.rfind("fwd"));
  if (word.ends_with("backward")) word.replace(word.rfind("backward"), word.size(), "bwd");
  return word;
}

// `rule` starts the message, as in "the operation is".
inline size_t lookUp(const Spellings& table, const std::string& word, const std::string& rule) {
  std::vector<std::string> names;
  for (const auto& row : table) {
    if (std::ranges::count(row, bareWord(word), bareWord) > 0) return names.size();
    names.push_back(row.front());
  }
  throw Invalid(rule + " one of " + joined(names, ", ") + ", not '" + shortened(word, 60) + "'");
}

}  // namespace course
