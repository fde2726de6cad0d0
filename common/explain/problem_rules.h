// What makes a problem meaningless, which throws BadShape, or puts it past this tool, which throws
// a plain Invalid.
#pragma once

#include "problem_tensors.h"

namespace course {

// No card or library would take it.
struct BadShape : Invalid {
  using Invalid::Invalid;
};

// Planning allocates nothing, so this limit only keeps 64-bit arithmetic from overflowing.
inline constexpr int64_t kMaxPlannedElements = int64_t{1} << 40;

inline void requirePlannable(const std::string& what, const Dims& dims) {
  double count = 1;
  for (const int64_t size : dims) count *= double(size);
  if (count > double(kMaxPlannedElements))
    throw Invalid(what + " " + toString(dims) + " is past the limit of 2^40 elements a tensor");
}

inline void requireValidConvolution(const ConvolutionShape& shape) {
  if (shape.x[1] % shape.w[1] != 0) {
    throw BadShape(formatted("--x: %ld input channels are no multiple of the filter's %ld in --w",
                             shape.x[1], shape.w[1]));
  }
  if (shape.w[0] % shape.groups() != 0) {
    throw BadShape(formatted("--w has %ld filters, no multiple of the %ld groups that --x implies",
                             shape.w[0], shape.groups()));
  }
  for (size_t axis = 0; axis < shape.spatialRank(); ++axis) {
    if (shape.filterReach(axis) <= shape.paddedSize(axis)) continue;
    throw BadShape(formatted("--w: the filter is larger than the padded input (%ld against %ld)",
                             shape.filterReach(axis), shape.paddedSize(axis)));
  }
}

inline void requireValidMatmul(const Dims& a, const Dims& b) {
  if (a.back() != *(b.end() - 2)) {
    throw BadShape(
        formatted("--a has %ld columns, but --b has %ld rows", a.back(), *(b.end() - 2)));
  }
  for (size_t back = 3; back <= std::min(a.size(), b.size()); ++back) {
    const int64_t inA = *(a.end() - back), inB = *(b.end() - back);
    if (inA != inB && inA != 1 && inB != 1)
      throw BadShape(formatted("--a and --b have batch sizes of %ld and %ld", inA, inB));
  }
}

inline void requireValidAttention(const Dims& q, const Dims& kv) {
  if (q[0] != kv[0]) throw BadShape("--q and --kv need the same batch size");
  if (q[3] != kv[3]) throw BadShape("--q and --kv need the same head dimension");
  if (q[1] % kv[1] != 0)
    throw BadShape(formatted("--q has %ld heads, no multiple of the %ld in --kv", q[1], kv[1]));
  if (double(q[0] * q[1] * q[2]) * double(kv[2]) > 0x1p60)
    throw Invalid("--q and --kv are past the limit of 2^60 scores");
}

inline void requireValidAttentionOptions(const Problem& problem) {
  requirePlannable("--v", problem.values());
  const Dims scores = problem.attention().scores();
  for (size_t axis = 0; axis < problem.scoreBias.size(); ++axis) {
    if (problem.scoreBias[axis] != 1 && problem.scoreBias[axis] != scores[axis])
      throw BadShape("--bias does not broadcast over the scores, which are " + commaList(scores));
  }
  if (problem.backward && !problem.chain.empty())
    throw Invalid("--then does not go with --backward");
  const bool hasOptions =
      !problem.scoreBias.empty() || problem.dropout > 0 || !problem.chain.empty();
  if (problem.isRagged() && hasOptions)
    throw Invalid("--layout thd does not go with --bias, --dropout or --then; give a log instead");
  if (problem.isRagged() && problem.backward && problem.valueDim > 0)
    throw Invalid("--layout thd with --backward takes no --v of another size; give a log instead");
  if (problem.isFp8())
    throw Invalid("cuDNN's fp8 attention has scales that cannot be typed; give a log of its graph");
}

inline void requireValidNorm(const Problem& problem) {
  const Dims& x = problem.sizes.at("x");
  if (problem.kind == Kind::kBatchNorm && !problem.inference && elementCount(x) == x[1])
    throw BadShape("--x: batch norm needs more than one value in each channel");
  if (x[1] % problem.normGroups != 0) throw BadShape("--groups must divide the channels of --x");
}

inline void requireValidPooling(const ConvolutionShape& shape) {
  for (size_t axis = 0; axis < shape.spatialRank(); ++axis) {
    if (shape.filterReach(axis) > shape.paddedSize(axis))
      throw BadShape("--window is larger than the padded input");
  }
}

inline void requireValidStrides(const std::string& name, const Layout& layout) {
  const std::string flag = "--" + name + "-strides";
  if (layout.strides.size() != layout.dims.size())
    throw BadShape(flag + " needs a number for each size of " + toString(layout.dims));
  double span = 1;
  for (size_t axis = 0; axis < layout.dims.size(); ++axis)
    span += double(layout.dims[axis] - 1) * double(layout.strides[axis]);
  if (span > double(kMaxPlannedElements))
    throw Invalid(flag + " span more than the limit of 2^40 elements a tensor");
}

inline void requireValid(const Problem& problem) {
  if (problem.kind == Kind::kGraph) return;
  const auto& sizes = problem.sizes;
  for (const auto& [name, dims] : sizes) requirePlannable("--" + name, dims);
  if (problem.isConvolution()) requireValidConvolution(problem.convolution());
  if (problem.kind == Kind::kMatmul) requireValidMatmul(sizes.at("a"), sizes.at("b"));
  if (problem.kind == Kind::kAttention) requireValidAttention(sizes.at("q"), sizes.at("kv"));
  if (problem.kind == Kind::kAttention) requireValidAttentionOptions(problem);
  if (problem.isNorm()) requireValidNorm(problem);
  if (problem.isPooling()) requireValidPooling(problem.convolution());
  if (problem.kind == Kind::kPointwise && problem.chain.empty())
    throw Invalid("pointwise needs --then");
  if (problem.order >= Order::kBshd && problem.kind != Kind::kAttention)
    throw Invalid("--layout " + spelled(kOrders, problem.order) + " is for attention alone");
  requirePlannable("--" + problem.operands().front() + ": the output", problem.y());
  for (const auto& [name, strides] : problem.strides)
    requireValidStrides(name, {sizesOf(problem, name), strides});

  const TensorSpec result = tensorsOf(problem).result();
  if (overlaps(result.layout)) {
    const std::string flag = "--" + result.name.substr(result.name.size() - 1) + "-strides";
    throw BadShape(flag + " make elements of the output overlap");
  }
}

inline bool isValid(const Problem& problem) {
  try {
    requireValid(problem);
    return true;
  } catch (const Invalid&) {
    return false;
  }
}

}  // namespace course
