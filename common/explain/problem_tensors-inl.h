// The definitions for problem_tensors.h.
#pragma once

#include <numeric>

#include "../cudnn/core/inline.h"
#include "graph_calls.h"
#include "problem_tensors.h"

namespace course {

COURSE_INLINE std::vector<TensorSpec> ProblemTensors::all() const {
  std::vector<TensorSpec> both = inputs;
  both.insert(both.end(), outputs.begin(), outputs.end());
  return both;
}

COURSE_INLINE bool overlaps(const Layout& layout) {
  std::multimap<int64_t, int64_t> sizeByStride;
  for (size_t axis = 0; axis < layout.dims.size(); ++axis) {
    if (layout.dims[axis] > 1) sizeByStride.emplace(layout.strides[axis], layout.dims[axis]);
  }
  int64_t covered = 1;
  for (const auto& [stride, size] : sizeByStride) {
    if (stride < covered) return true;
    covered += stride * (size - 1);
  }
  return false;
}

COURSE_INLINE Layout foldLeading(const std::string& name, const Layout& layout, int64_t kept) {
  Layout folded = {{layout.dims.end() - kept, layout.dims.end()},
                   {layout.strides.end() - kept, layout.strides.end()}};
  int64_t count = 1, stride = folded.span();
  for (int64_t axis = std::ssize(layout.dims) - kept - 1; axis >= 0; --axis) {
    if (layout.dims[axis] == 1) continue;
    if (count == 1) stride = layout.strides[axis];
    if (layout.strides[axis] != stride * count)
      throw Invalid("--" + name + "-strides: the leading dimensions must be evenly spaced");
    count *= layout.dims[axis];
  }
  folded.dims.insert(folded.dims.begin(), count);
  folded.strides.insert(folded.strides.begin(), stride);
  return folded;
}

COURSE_INLINE Layout asImage(Layout layout) {
  while (layout.dims.size() < 4) {
    const bool hasWidth = layout.dims.size() > 2;
    const int64_t stride = hasWidth ? layout.dims[2] * layout.strides[2] : layout.strides[0];
    layout.dims.insert(layout.dims.begin() + 2, 1);
    layout.strides.insert(layout.strides.begin() + 2, stride);
  }
  return layout;
}

COURSE_INLINE ConvolutionShape asImage(ConvolutionShape shape) {
  if (shape.spatialRank() > 1) return shape;
  return {asImage(packed(shape.x)).dims, asImage(packed(shape.w)).dims, {0, shape.prePad[0]},
          {0, shape.postPad[0]},         {1, shape.stride[0]},          {1, shape.dilation[0]}};
}

COURSE_INLINE Dims sizesOf(const Problem& problem, const std::string& name) {
  return name == "y" ? problem.y() : name == "v" ? problem.values() : problem.sizes.at(name);
}

COURSE_INLINE bool keepsRank(const Problem& problem) {
  if (problem.kind != Kind::kMatmul && !problem.isRowNorm()) return false;
  const int64_t kept = problem.isRowNorm() ? 1 : 2;
  const auto leadingCount = [&](const Dims& dims) {
    return std::reduce(dims.begin(), dims.end() - kept, int64_t{1}, std::multiplies());
  };
  for (const auto& [name, dims] : problem.sizes) {
    if (leadingCount(dims) != 1 && leadingCount(dims) != leadingCount(problem.y())) return true;
  }
  try {
    for (const auto& [name, strides] : problem.strides)
      foldLeading(name, {sizesOf(problem, name), strides}, kept);
    return false;
  } catch (const Invalid&) {
    return true;
  }
}

// A matmul's operands need one rank.
inline Layout withLeadingOnes(Layout layout, size_t rank) {
  while (layout.dims.size() < rank) {
    layout.strides.insert(layout.strides.begin(), layout.span());
    layout.dims.insert(layout.dims.begin(), 1);
  }
  return layout;
}

COURSE_INLINE Layout columnMajor(const Dims& dims) {
  const size_t last = dims.size() - 1;
  return transposed(packed(transposed(packed(dims), last - 1, last).dims), last - 1, last);
}

inline Layout matrixLayout(const Problem& problem, const std::string& name, Layout layout) {
  layout = keepsRank(problem) ? withLeadingOnes(layout, problem.y().size())
                              : foldLeading(name, layout, 2);
  if (problem.strides.contains(name) || problem.order != Order::kChannelsLast) return layout;
  return columnMajor(layout.dims);
}

inline Layout rowLayout(const Problem& problem, const std::string& name, Layout layout) {
  if (!keepsRank(problem)) return asImage(foldLeading(name, layout, 1));
  layout.dims.resize(std::max<size_t>(layout.dims.size(), 4), 1);
  layout.strides.resize(layout.dims.size(), 1);
  return layout;
}

COURSE_INLINE Layout layoutOf(const Problem& problem, const std::string& name) {
  if (name == "v" && problem.valueDim == 0 && !problem.strides.contains(name))
    return layoutOf(problem, "kv");
  const Dims dims = sizesOf(problem, name);
  const bool stated = problem.strides.contains(name);
  Layout layout = stated ? Layout{dims, problem.strides.at(name)} : packed(dims);
  if (problem.isRowNorm()) return rowLayout(problem, name, layout);
  if (problem.kind == Kind::kMatmul) return matrixLayout(problem, name, layout);
  if (!stated && problem.order == Order::kChannelsLast) layout = nhwc(layout.dims);
  if (!stated && problem.order >= Order::kBshd) layout = bshd(layout.dims);
  return asImage(layout);
}

COURSE_INLINE Layout along(size_t axis, const Layout& whole) {
  Dims dims(whole.dims.size(), 1);
  dims[axis] = whole.dims[axis];
  return dims.size() > 3 && whole.strides[1] == 1 ? nhwc(dims) : packed(dims);
}

inline TensorSpec operandSpec(const Problem& problem, const std::string& name, int64_t uid,
                              const std::string& flag) {
  return {name, uid, uid == 'y' ? problem.outType() : problem.type, layoutOf(problem, flag)};
}

// Offsets count elements, so V and O need their own if their heads have another size.
inline void addLengthsAndOffsets(const Problem& problem, std::vector<TensorSpec>& inputs) {
  const int64_t batch = problem.attention().batch;
  const Layout lengths = packed({batch, 1, 1, 1}), offsets = packed({batch + 1, 1, 1, 1});
  inputs.push_back({"q_lengths", 'm', CUDNN_DATA_INT32, lengths});
  inputs.push_back({"k_lengths", 'n', CUDNN_DATA_INT32, lengths});
  inputs.push_back({"q_offsets", 'M', CUDNN_DATA_INT32, offsets});
  inputs.push_back({"k_offsets", 'N', CUDNN_DATA_INT32, offsets});
  if (problem.valueDim == 0) return;
  inputs.push_back({"y_offsets", 'O', CUDNN_DATA_INT32, offsets});
  inputs.push_back({"v_offsets", 'P', CUDNN_DATA_INT32, offsets});
}

inline ProblemTensors attentionTensors(const Problem& problem) {
  const auto spec = std::bind_front(operandSpec, problem);
  ProblemTensors tensors = {{spec("q", 'q', "q"), spec("k", 'k', "kv"), spec("v", 'v', "v")},
                            {spec("y", 'y', "y")}};
  auto& [inputs, outputs] = tensors;
  if (!problem.scoreBias.empty())
    inputs.push_back({"bias", 'b', problem.type, packed(problem.scoreBias)});
  if (problem.dropout > 0) {
    inputs.push_back({"seed", 's', CUDNN_DATA_INT64, packed({1, 1, 1, 1})});
    inputs.push_back({"offset", 'f', CUDNN_DATA_INT64, packed({1, 1, 1, 1})});
  }
  if (problem.isRagged()) addLengthsAndOffsets(problem, inputs);
  if (!problem.backward) return tensors;

  const Layout perQuery = packed(problem.attention().stats());
  inputs.insert(inputs.end(), {spec("y", 'o', "y"), spec("dy", 'g', "y")});
  inputs.push_back({"stats", 'l', CUDNN_DATA_FLOAT, perQuery});
  outputs = {spec("dq", 'y', "q"), spec("dk", 'K', "kv"), spec("dv", 'V', "v")};
  outputs.push_back({"scratch_rows", 'r', CUDNN_DATA_FLOAT, perQuery});
  if (!problem.policy.deterministic || problem.isRagged())  // packed, it always accumulates
    outputs.push_back({"scratch_dq", 'a', CUDNN_DATA_FLOAT, packed(problem.attention().q())});
  return tensors;
}

// The axis that a bias or a norm's weights run along.
inline size_t featureAxis(const Problem& problem, const Layout& result) {
  if (problem.kind == Kind::kMatmul || problem.kind == Kind::kAttention)
    return result.dims.size() - 1;
  return keepsRank(problem) ? problem.y().size() - 1 : 1;
}

inline Layout statisticsLayout(const Problem& problem, const Layout& y) {
  if (problem.kind == Kind::kBatchNorm) return along(1, y);
  Dims dims = y.dims;
  if (problem.isRowNorm()) {
    dims[featureAxis(problem, y)] = 1;
  } else {
    std::fill(dims.begin() + 2, dims.end(), 1);
    if (problem.kind == Kind::kGroupNorm) dims[1] = problem.normGroups;
  }
  return y.strides[1] == 1 ? nhwc(dims) : packed(dims);
}

inline ProblemTensors normTensors(const Problem& problem) {
  const TensorSpec y = operandSpec(problem, "y", 'y', "y");
  const Layout weights = along(featureAxis(problem, y.layout), y.layout);
  const cudnnDataType_t weightType = problem.isRowNorm() ? problem.type : problem.realType();
  const bool centred = problem.kind != Kind::kRmsNorm;
  ProblemTensors norm = {{operandSpec(problem, "x", 'x', "x"), {"scale", 's', weightType, weights}},
                         {y}};
  if (centred) norm.inputs.push_back({"bias", 'b', weightType, weights});

  // Training writes the statistics. In inference batch norm reads them, and the others have none.
  if (problem.inference && problem.kind != Kind::kBatchNorm) return norm;
  std::vector<TensorSpec>& statistics = problem.inference ? norm.inputs : norm.outputs;
  const Layout layout = statisticsLayout(problem, y.layout);
  statistics.push_back({"inv_std", 'i', problem.realType(), layout});
  if (centred) statistics.push_back({"mean", 'm', problem.realType(), layout});
  return norm;
}

COURSE_INLINE ProblemTensors operationTensors(const Problem& problem) {
  const auto spec = std::bind_front(operandSpec, problem);
  switch (problem.kind) {
    case Kind::kConv:
      return {{spec("x", 'x', "x"), spec("w", 'w', "w")}, {spec("y", 'y', "y")}};
    case Kind::kDgrad:
      return {{spec(problem.isTransposed ? "x" : "dy", 'd', "y"), spec("w", 'w', "w")},
              {spec(problem.result().first, 'y', "x")}};
    case Kind::kWgrad:
      return {{spec("x", 'x', "x"), spec("dy", 'd', "y")}, {spec("dw", 'y', "w")}};
    case Kind::kMatmul:
      return {{spec("a", 'a', "a"), spec("b", 'b', "b")}, {spec("y", 'y', "y")}};
    case Kind::kAttention:
      return attentionTensors(problem);
    default:
      if (problem.isNorm()) return normTensors(problem);
      return {{spec("x", 'x', "x")}, {spec("y", 'y', "y")}};
  }
}

COURSE_INLINE ProblemTensors tensorsOf(const Problem& problem) {
  if (!problem.calls.empty()) return memoryOfCalls(problem.calls);
  ProblemTensors tensors = operationTensors(problem);
  const Layout whole = tensors.result().layout;
  const Layout perChannel = along(featureAxis(problem, whole), whole);
  // Eight bits are too few for a bias.
  const bool narrow = problem.computeType() == CUDNN_DATA_INT32 || problem.isFp8();
  for (size_t i = 0; i < problem.chain.size(); ++i) {
    const Reads reads = formOf(problem.chain[i]).reads;
    if (reads == Reads::kPerChannel) {
      const cudnnDataType_t type = narrow ? CUDNN_DATA_FLOAT : problem.type;
      tensors.inputs.push_back({addendName(i), addendUid(i), type, perChannel});
    }
    if (reads == Reads::kTensor || reads == Reads::kTensorAndMask || reads == Reads::kForwardInput)
      tensors.inputs.push_back({addendName(i), addendUid(i), problem.type, whole});
    if (reads == Reads::kMask || reads == Reads::kTensorAndMask)
      tensors.inputs.push_back({"mask" + std::to_string(i), maskUid(i), CUDNN_DATA_BOOLEAN, whole});
  }
  return tensors;
}

COURSE_INLINE bool hasBound(const Problem& problem) {
  const bool usualTypes = (problem.type == CUDNN_DATA_HALF || problem.type == CUDNN_DATA_BFLOAT16 ||
                           problem.type == CUDNN_DATA_FLOAT) &&
                          problem.outType() == problem.type &&
                          problem.computeType() == CUDNN_DATA_FLOAT;
  const bool usualOptions = problem.valueDim == 0 && problem.scoreBias.empty() &&
                            problem.window.empty() && problem.dropout == 0 && !problem.backward &&
                            !problem.inference && !problem.isRagged();
  const bool usualSteps =
      std::ranges::all_of(problem.chain, [](ChainStep step) { return step <= ChainStep::kGelu; });
  return problem.calls.empty() && problem.kind <= Kind::kBatchNorm && usualTypes && usualOptions &&
         usualSteps && !keepsRank(problem);
}

}  // namespace course
