// A reader's problem, as they stated it.
#pragma once

#include <map>

#include "../cudnn/core/attention_shape.h"
#include "../cudnn/core/convolution_shape.h"
#include "../cudnn/plan_policy.h"
#include "spellings.h"

namespace course {

// The values behind the by-value scalars.
inline constexpr float kNormEpsilon = 1e-5F;
inline constexpr float kChainFactor = 0.5F;

struct Problem {
  Kind kind = Kind::kConv;
  std::map<std::string, Dims> sizes;    // by flag: x, w, a, b, q, kv
  std::map<std::string, Dims> strides;  // likewise, and y; these overrule `order`
  Dims prePad, postPad, stride, dilation;
  bool causal = false;
  cudnnDataType_t type = CUDNN_DATA_HALF;
  Order order = Order::kPacked;
  std::vector<ChainStep> chain;
  PlanPolicy policy = kWithTf32;  // so that every engine is listed
  bool asksForTf32 = false;
  std::string gpu;  // a profile; empty for this machine's GPU

  bool isTransposed = false;  // a data gradient that was typed as a transposed convolution
  Dims window;                // pooling's, or the number of keys that a query sees
  int64_t normGroups = 1;
  bool inference = false;
  int64_t valueDim = 0;  // V's head dimension, if it is not K's
  Dims scoreBias;        // its sizes; empty for none
  double dropout = 0;
  bool backward = false;
  std::optional<cudnnDataType_t> statedOutType, statedComputeType;
  std::map<size_t, double> stepValues;  // by place in the chain, where name=number was typed
  std::vector<std::string> notes;       // on how it was read

  std::string calls;   // a file of calls that stand in for its own; see graph_calls.h
  std::string memory;  // a folder with its inputs; see given_memory.h

  bool isConvolution() const { return kind <= Kind::kWgrad; }
  bool isDotProduct() const { return kind <= Kind::kMatmul; }
  bool isNorm() const { return Kind::kLayerNorm <= kind && kind <= Kind::kGroupNorm; }
  bool isRowNorm() const { return kind == Kind::kLayerNorm || kind == Kind::kRmsNorm; }
  bool isFp8() const { return type == CUDNN_DATA_FP8_E4M3 || type == CUDNN_DATA_FP8_E5M2; }
  bool isPooling() const { return kind == Kind::kMaxPool || kind == Kind::kAvgPool; }

  bool isRagged() const { return order == Order::kThd; }

  cudnnDataType_t outType() const {
    const bool logical = !chain.empty() && formOf(chain.back()).isLogical();
    return statedOutType.value_or(logical ? CUDNN_DATA_BOOLEAN : type);
  }

  cudnnDataType_t computeType() const {
    if (statedComputeType) return *statedComputeType;
    if (type == CUDNN_DATA_DOUBLE) return type;
    const bool whole = type == CUDNN_DATA_INT8 || type == CUDNN_DATA_UINT8;
    return whole && isDotProduct() ? CUDNN_DATA_INT32 : CUDNN_DATA_FLOAT;
  }

  // Of the chain and of a norm's statistics.
  cudnnDataType_t realType() const {
    if (kind == Kind::kPointwise) return computeType();
    return type == CUDNN_DATA_DOUBLE ? type : CUDNN_DATA_FLOAT;
  }

  // The flags that give its sizes.
  std::vector<std::string> operands() const {
    if (isConvolution()) return {"x", "w"};
    if (kind == Kind::kMatmul) return {"a", "b"};
    if (kind == Kind::kAttention) return {"q", "kv"};
    if (kind == Kind::kGraph) return {};
    return {"x"};
  }

  // The order that most engines want.
  Order usualOrder() const {
    const bool rows = kind == Kind::kMatmul || kind == Kind::kAttention || isRowNorm();
    return rows ? Order::kPacked : Order::kChannelsLast;
  }

  // A pooling has the shapes of a depthwise convolution.
  ConvolutionShape convolution() const {
    Dims w = isPooling() ? Dims{sizes.at("x")[1], 1} : sizes.at("w");
    w.insert(w.end(), window.begin(), window.end());
    return {sizes.at("x"), w, prePad, postPad, stride, dilation};
  }

  AttentionShape attention() const {
    const Dims &q = sizes.at("q"), &kv = sizes.at("kv");
    const Causal mask = causal ? Causal::kTopLeft : Causal::kNone;
    return {q[0], q[1], q[2], kv[2], q[3], kv[1], mask, window.empty() ? 0 : window[0]};
  }

  // The sizes of attention's V.
  Dims values() const {
    Dims dims = sizes.at("kv");
    if (valueDim > 0) dims[3] = valueDim;
    return dims;
  }

  // Of the forward pass, at the rank that the reader used.
  Dims y() const {
    if (isConvolution() || isPooling()) return convolution().y();
    if (kind == Kind::kGraph) return {};
    if (kind == Kind::kAttention) {
      const Dims& q = sizes.at("q");
      return {q[0], q[1], q[2], values()[3]};
    }
    if (kind != Kind::kMatmul) return sizes.at("x");
    const Dims &a = sizes.at("a"), &b = sizes.at("b");
    Dims dims(std::max(a.size(), b.size()), 1);
    for (size_t back = 3; back <= dims.size(); ++back) {
      const auto sizeIn = [&](const Dims& of) {
        return back <= of.size() ? *(of.end() - back) : 1;
      };
      *(dims.end() - back) = std::max(sizeIn(a), sizeIn(b));
    }
    *(dims.end() - 2) = *(a.end() - 2);
    dims.back() = b.back();
    return dims;
  }

  // The name and sizes of what it computes.
  std::pair<std::string, Dims> result() const {
    if (kind == Kind::kDgrad) return {isTransposed ? "y" : "dx", sizes.at("x")};
    if (kind == Kind::kWgrad) return {"dw", sizes.at("w")};
    if (backward) return {"dq", sizes.at("q")};
    return {"y", y()};
  }
};

// Many engines index with 32 bits.
inline bool past32Bits(const Problem& problem) {
  int64_t most = elementCount(problem.y());
  for (const auto& [name, dims] : problem.sizes) most = std::max(most, elementCount(dims));
  return most >= int64_t{1} << 31;
}

// As a flag takes them: 8,64,56,56.
inline std::string commaList(const Dims& values) {
  const std::string listed = toString(values);
  return listed.substr(1, listed.size() - 2);
}

}  // namespace course
