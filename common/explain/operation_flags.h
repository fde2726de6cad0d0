// The flags that only some operations take: sizes, geometry, and attention's options.
#pragma once

#include "../cases/shape_flags.h"
#include "problem_rules.h"

namespace course {

// For a flag that may also stand alone.
inline bool hasValue(Flags& flags, const std::string& name) {
  try {
    flags.toggle(name, "");
    return false;
  } catch (const Invalid&) {
    return true;
  }
}

// `what` names it in the message.
inline double numberFrom(const std::string& text, const std::string& what) {
  double number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size() || !std::isfinite(number))
    throw Invalid(what + " takes a number, not '" + shortened(text, 60) + "'");
  return number;
}

inline Dims readSizes(Flags& flags, Kind kind, const std::string& name) {
  if (!flags.has(name)) throw Invalid(spelled(kKinds, kind) + " needs --" + name);
  const bool slides = kind <= Kind::kWgrad || kind == Kind::kMaxPool || kind == Kind::kAvgPool;
  const size_t least = kind == Kind::kAttention ? 4 : slides ? 3 : 2;
  const size_t most = kind == Kind::kAttention ? 4 : 5;
  Dims dims = flags.integers(name, {}, 1, kMaxPlannedElements, "");
  if (dims.size() < least || dims.size() > most) {
    const std::string upTo = least < most ? formatted(" to %zu", most) : "";
    throw Invalid(formatted("--%s takes %zu%s sizes, not %zu", name.c_str(), least, upTo.c_str(),
                            dims.size()));
  }
  requirePlannable("--" + name, dims);
  return dims;
}

// As TensorFlow pads: the output is the input over the stride, and an odd zero goes at the end.
inline void padToSame(Problem& problem) {
  const ConvolutionShape shape = problem.convolution();
  for (size_t axis = 0; axis < shape.spatialRank(); ++axis) {
    const int64_t size = shape.x[axis + 2], step = shape.stride[axis];
    const int64_t reached = (size - 1) / step * step + shape.filterReach(axis);
    const int64_t zeros = std::max<int64_t>(reached - size, 0);
    problem.prePad[axis] = zeros / 2;
    problem.postPad[axis] = zeros - zeros / 2;
  }
}

inline void readPadding(Flags& flags, Problem& problem, size_t rank) {
  const std::string word = bareWord(flags.text("pad", "", ""));
  if (word != "same" && word != "valid") {
    problem.prePad = spatialFlag(flags, "pad", {0}, rank, 0, "");
    problem.postPad = spatialFlag(flags, "post-pad", problem.prePad, rank, 0, "");
    return;
  }
  if (flags.has("post-pad")) throw Invalid("--post-pad does not go with --pad " + word);
  problem.prePad = problem.postPad = Dims(rank, 0);
  if (word == "same") padToSame(problem);
}

// So far `problem` holds the reader's --x, which is the output of the matching forward pass.
inline void turnIntoDataGradient(Flags& flags, Problem& problem, int64_t groups) {
  const ConvolutionShape given = problem.convolution();
  if (given.x[1] != given.w[0]) {
    throw BadShape(formatted("--w starts with the input channels: it has %ld, and --x has %ld",
                             given.w[0], given.x[1]));
  }
  if (given.w[0] % groups != 0) throw BadShape("--groups must divide the channels of --x");
  requirePlannable("--groups: the output's channels", {given.w[1], groups});
  const bool same = bareWord(flags.text("pad", "", "")) == "same";
  const Dims extra = spatialFlag(flags, "output-pad", {0}, given.spatialRank(), 0, "");
  Dims output = {given.x[0], given.w[1] * groups};
  for (size_t axis = 0; axis < given.spatialRank(); ++axis) {
    const int64_t size = given.x[axis + 2], step = given.stride[axis];
    if (extra[axis] >= step) throw Invalid("--output-pad must be less than --stride");
    const int64_t reached = (size - 1) * step + given.filterReach(axis) + extra[axis];
    output.push_back(same ? size * step : reached - given.prePad[axis] - given.postPad[axis]);
    if (output.back() < 1) throw BadShape("--pad leaves no output");
  }
  problem.sizes["x"] = output;
  if (same) padToSame(problem);
}

inline void readGeometry(Flags& flags, Problem& problem) {
  const Dims x = problem.sizes.at("x"), w = problem.sizes.at("w");
  if (w.size() != x.size())
    throw BadShape(formatted("--w needs as many sizes as --x, which has %zu", x.size()));
  const size_t rank = x.size() - 2;
  problem.stride = spatialFlag(flags, "stride", {1}, rank, 1, "");
  problem.dilation = spatialFlag(flags, "dilation", {1}, rank, 1, "");
  readPadding(flags, problem, rank);
  const int64_t groups = flags.integer("groups", 1, 1, kMaxPlannedElements, "");
  if (problem.isTransposed) return turnIntoDataGradient(flags, problem, groups);
  if (flags.has("groups") && (x[1] % groups != 0 || x[1] / groups != w[1])) {
    throw BadShape(
        formatted("--groups: %ld groups of the filter's %ld channels are not the %ld of --x",
                  groups, w[1], x[1]));
  }
}

inline void readPooling(Flags& flags, Problem& problem) {
  if (!flags.has("window")) throw Invalid("pooling needs --window");
  const size_t rank = problem.sizes.at("x").size() - 2;
  problem.window = spatialFlag(flags, "window", {1}, rank, 1, "");
  problem.stride = spatialFlag(flags, "stride", problem.window, rank, 1, "");
  problem.dilation = Dims(rank, 1);
  readPadding(flags, problem, rank);
}

inline void readAttention(Flags& flags, Problem& problem) {
  if (flags.has("k") && flags.has("kv")) throw Invalid("--k and --kv mean the same: give one");
  const Dims q = problem.sizes["q"] = readSizes(flags, problem.kind, "q");
  const char* keys = flags.has("kv") ? "kv" : flags.has("k") ? "k" : "q";
  const Dims k = problem.sizes["kv"] = readSizes(flags, problem.kind, keys);

  const Dims v = flags.integers("v", k, 1, kMaxPlannedElements, "");
  if (v.size() > 1 && v != Dims{k[0], k[1], k[2], v.back()})
    throw BadShape("--v must have the batch, heads and length of K, which is " + commaList(k));
  if (v.back() != k[3]) problem.valueDim = v.back();

  if (flags.has("window")) problem.window = {flags.integer("window", 1, 1, 1 << 30, "")};
  problem.causal = flags.toggle("causal", "") || flags.has("window");
  problem.backward = flags.toggle("backward", "");
  if (flags.has("bias")) problem.scoreBias = {1, 1, q[2], k[2]};
  if (hasValue(flags, "bias")) problem.scoreBias = readSizes(flags, problem.kind, "bias");
  if (flags.has("dropout")) problem.dropout = 0.1;
  if (hasValue(flags, "dropout"))
    problem.dropout = numberFrom(flags.text("dropout", "", ""), "--dropout");
  if (problem.dropout < 0 || problem.dropout >= 1)
    throw Invalid("--dropout is a probability, from 0 to less than 1");
}

inline void readOperation(Flags& flags, Problem& problem) {
  if (problem.kind == Kind::kAttention) return readAttention(flags, problem);
  for (const std::string& name : problem.operands())
    problem.sizes[name] = readSizes(flags, problem.kind, name);
  if (problem.isConvolution()) readGeometry(flags, problem);
  if (problem.isPooling()) readPooling(flags, problem);
  problem.inference = flags.toggle("inference", "");
  if (problem.kind != Kind::kGroupNorm) return;
  if (!flags.has("groups")) throw Invalid("groupnorm needs --groups");
  problem.normGroups = flags.integer("groups", 1, 1, kMaxPlannedElements, "");
}

// A flag that was silently ignored would make the answer one to another question.
inline void rejectForeignFlags(const Flags& flags, const Problem& problem) {
  const auto rejectUnless = [&](bool belongs, const std::vector<std::string>& names) {
    for (const std::string& name : names) {
      if (flags.has(name) && !belongs)
        throw Invalid("--" + name + " is no flag of " + spelled(kKinds, problem.kind));
    }
  };
  for (const std::string name : {"x", "w", "a", "b", "q", "kv"})
    rejectUnless(std::ranges::count(problem.operands(), name) > 0, {name, name + "-strides"});
  const bool attention = problem.kind == Kind::kAttention;
  rejectUnless(problem.isConvolution() || problem.isPooling(), {"pad", "post-pad", "stride"});
  rejectUnless(problem.isConvolution(), {"dilation"});
  rejectUnless(problem.isConvolution() || problem.kind == Kind::kGroupNorm, {"groups"});
  rejectUnless(problem.isTransposed, {"output-pad"});
  rejectUnless(problem.isPooling() || attention, {"window"});
  rejectUnless(attention, {"causal", "k", "v", "v-strides", "bias", "dropout", "backward"});
  rejectUnless(problem.isNorm(), {"inference"});
  rejectUnless(!attention && !problem.isNorm(), {"compute-dtype"});
  rejectUnless(problem.kind != Kind::kGraph, {"then", "y-strides"});
}

}  // namespace course
