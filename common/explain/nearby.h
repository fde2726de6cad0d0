// Problems a small change away from a refused one, and the search for those that plan.
#pragma once

#include "../support/stopwatch.h"
#include "problem_flags.h"

namespace course {

struct Change {
  std::string name;
  std::function<void(Problem&)> apply;
};

// Tensor-core kernels load 16 bytes at a time. Zeros in the new places change no output.
inline void padToEights(Problem& problem) {
  const auto pad = [](int64_t& size, int64_t unit = 8) { size = (size + unit - 1) / unit * unit; };
  auto& sizes = problem.sizes;
  const auto before = sizes;
  if (problem.isConvolution()) {
    const int64_t groups = problem.convolution().groups();
    const bool depthwise = groups > 1 && sizes["w"][1] == 1;
    const int64_t multiplier = sizes["w"][0] / groups;
    pad(sizes["x"][1], depthwise ? 8 : 8 * groups);
    pad(sizes["w"][0], depthwise ? 8 * multiplier : 8 * groups);
    if (!depthwise) pad(sizes["w"][1]);
  } else if (problem.kind == Kind::kMatmul || problem.kind == Kind::kAttention) {
    for (auto& [name, dims] : sizes) pad(dims.back());
    if (problem.kind == Kind::kMatmul) pad(*(sizes["b"].end() - 2));
    pad(problem.valueDim);
  } else if (!problem.isRowNorm() && problem.kind != Kind::kGroupNorm) {
    pad(sizes["x"][1]);  // in those two, zeros would change the statistics
  }
  if (sizes != before) problem.strides.clear();
}

inline std::string paddingName(Problem problem) {
  padToEights(problem);
  if (problem.kind == Kind::kMatmul) return "K and N padded to multiples of 8";
  if (problem.kind != Kind::kAttention) return "channels padded to multiples of 8";
  return formatted("head dimension padded to %ld", problem.attention().dim);
}

// A row norm's batch is every dimension but the last.
inline void splitBatch(Problem& problem) {
  const std::vector<std::string> names = problem.operands();
  Dims &first = problem.sizes[names.front()], &last = problem.sizes[names.back()];
  const bool sharedBatch = !problem.isConvolution() && last.size() > 2 &&
                           last.size() == first.size() && last[0] == first[0];
  for (size_t axis = 0; axis < (problem.isRowNorm() ? first.size() - 1 : 1); ++axis) {
    while (first[axis] > 1 && past32Bits(problem)) {
      first[axis] = (first[axis] + 1) / 2;
      if (sharedBatch) last[axis] = first[axis];
    }
  }
}

// Each operand gets the whole batch, as PyTorch's expand and contiguous would give it.
inline void expandBatches(Problem& problem) {
  if (problem.kind != Kind::kMatmul || !keepsRank(problem)) return;
  const Dims y = problem.y();
  for (auto& [name, dims] : problem.sizes) {
    dims.erase(dims.begin(), dims.end() - 2);
    dims.insert(dims.begin(), y.begin(), y.end() - 2);
  }
  problem.strides.clear();
}

// fp8's tensor cores read both operands along K.
inline void transposeEightBitB(Problem& problem) {
  if (problem.kind != Kind::kMatmul || !(problem.isFp8() || problem.type == CUDNN_DATA_INT8))
    return;
  problem.strides["b"] = columnMajor(problem.sizes.at("b")).strides;
}

inline void foldStatistics(Problem& problem) {
  if (problem.kind != Kind::kBatchNorm || !problem.inference || !problem.chain.empty()) return;
  problem.kind = Kind::kPointwise;
  problem.inference = false;
  problem.chain = {ChainStep(lookUp(kSteps, "channel_scale", "")), ChainStep::kBias};
}

inline void groupsAsRows(Problem& problem) {
  if (problem.kind != Kind::kGroupNorm || !problem.chain.empty()) return;
  Dims& x = problem.sizes["x"];
  const int64_t rows = x[0] * std::exchange(problem.normGroups, 1);
  x = {rows, elementCount(x) / rows};
  problem.kind = Kind::kLayerNorm;
  problem.order = Order::kPacked;
  problem.strides.clear();
}

inline void toScoresMatmul(Problem& problem) {
  if (problem.kind != Kind::kAttention) return;
  const AttentionShape shape = problem.attention();
  Problem scores;
  scores.kind = Kind::kMatmul;
  scores.sizes = {{"a", shape.q()}, {"b", {shape.batch, shape.heads, shape.dim, shape.keys}}};
  scores.type = problem.type;
  scores.gpu = problem.gpu;
  problem = scores;
}

inline void toUsualOrder(Problem& problem) {
  problem.order = problem.usualOrder();
  problem.strides.clear();
}

inline void toHalf(Problem& problem) {
  problem.type = CUDNN_DATA_HALF;
  problem.statedOutType = problem.statedComputeType = std::nullopt;
}

inline void unfuse(Problem& problem) {
  problem.chain.clear();
  problem.stepValues.clear();
}

// Only those that make a difference to this problem. A name tells all that its change does.
inline std::vector<Change> changesFor(const Problem& problem) {
  const std::string dropped = problem.strides.empty() ? "" : " with the stated strides dropped";
  const bool pooledOverBatch = problem.kind == Kind::kBatchNorm && !problem.inference;
  std::vector<Change> changes = {
      {problem.usualOrder() == Order::kChannelsLast ? "NHWC" + dropped : "packed strides",
       toUsualOrder},
      {paddingName(problem) + dropped, padToEights},
      {"fp16", toHalf},
      {"unfused", unfuse},
      {pooledOverBatch ? "a smaller batch (which changes the statistics)" : "a smaller batch",
       splitBatch},
      {"both operands expanded to the whole batch" + dropped, expandBatches},
      {"B in column-major order", transposeEightBitB},
      {"the statistics folded into a scale and a bias", foldStatistics},
      {"layer norm of each group in NCHW (with the channels' scale and bias left to you)",
       groupsAsRows},
      {"separate matmuls around a softmax (the command is for the first)", toScoresMatmul},
      {"the default policy", [](Problem& form) { form.policy = Problem().policy; }}};
  std::erase_if(changes, [&](const Change& change) {
    Problem form = problem;
    change.apply(form);
    return argumentsOf(form) == argumentsOf(problem);
  });
  return changes;
}

struct NearbyForm {
  std::string name, command;
};

struct NearbySearch {
  std::vector<NearbyForm> planned;
  std::vector<std::string> refused;
  bool outOfTime = false;
};

// Whether a problem plans; nothing if the time ran out first.
using Plans = std::function<std::optional<bool>(const Problem&)>;

// Each change alone. Then those that did not help alone are tried together, and if that plans,
// each that is not needed is dropped again: about two tries a change, not one for each subset.
inline NearbySearch searchNearby(const Problem& problem, const Plans& plans) {
  NearbySearch search;
  const auto tryForm = [&](const std::vector<Change>& changes) -> std::optional<NearbyForm> {
    Problem form = problem;
    std::vector<std::string> names;
    for (const Change& change : changes) {
      change.apply(form);
      names.push_back(change.name);
    }
    if (!isValid(form)) return std::nullopt;  // padding took it past a limit
    const std::optional<bool> planned = plans(form);
    search.outOfTime |= !planned.has_value();
    if (planned == false) search.refused.push_back(joined(names, " + "));
    if (planned != true) return std::nullopt;
    return NearbyForm{joined(names, " + "), commandFor(form)};
  };

  std::vector<Change> needed;
  for (const Change& change : changesFor(problem)) {
    if (const auto form = tryForm({change})) {
      search.planned.push_back(*form);
    } else {
      needed.push_back(change);
    }
  }
  std::optional<NearbyForm> together = needed.size() > 1 ? tryForm(needed) : std::nullopt;
  for (auto i = std::ssize(needed) - 1; together && i >= 0 && needed.size() > 2; --i) {
    std::vector<Change> fewer = needed;
    fewer.erase(fewer.begin() + i);
    if (const auto form = tryForm(fewer)) {
      together = form;
      needed = fewer;
    }
  }
  if (together) search.planned.push_back(*together);
  return search;
}

}  // namespace course
