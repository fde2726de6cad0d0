// From a problem back to a command that can be pasted.
#pragma once

#include "problem.h"

namespace course {

inline const Spellings kModeNames = {{"both"}, {"a"}, {"b"}, {"fallback"}};
inline const std::vector<std::vector<cudnnBackendHeurMode_t>> kModes = {
    PlanPolicy().modes, {CUDNN_HEUR_MODE_A}, {CUDNN_HEUR_MODE_B}, {CUDNN_HEUR_MODE_FALLBACK}};

// Whether a shell takes the text as it is, spaces apart.
inline bool isPlain(const std::string& text) {
  return std::ranges::all_of(text, [](unsigned char c) {
    return std::isalnum(c) || std::string_view(" ,./_=-").find(char(c)) != std::string_view::npos;
  });
}

inline std::string singleQuoted(const std::string& text) {
  std::string quoted = "'";
  for (const char c : text) quoted += c == '\'' ? "'\\''" : std::string(1, c);
  return quoted + "'";
}

struct CommandLine {
  std::string text;

  void add(const std::string& name, const std::string& value = "") {
    text += " --" + name + (value.empty() ? "" : " " + value);
  }
  void addUnless(const Dims& usual, const std::string& name, const Dims& values) {
    if (values != usual) add(name, commaList(values));
  }
};

// A transposed convolution's input is the forward pass's output, and the other way round.
inline std::string flagFor(const Problem& problem, const std::string& tensor) {
  if (!problem.isTransposed || tensor == "w") return tensor;
  return tensor == "x" ? "y" : "x";
}

inline void addSizes(CommandLine& line, const Problem& problem) {
  for (const std::string& name : problem.operands()) {
    const bool exchanged = flagFor(problem, name) != name;
    line.add(name, commaList(exchanged ? problem.y() : problem.sizes.at(name)));
  }
  if (problem.valueDim > 0) line.add("v", commaList(problem.values()));
  line.addUnless({}, "window", problem.window);
  if (problem.kind == Kind::kGroupNorm) line.add("groups", std::to_string(problem.normGroups));
}

inline void addGeometry(CommandLine& line, const Problem& problem) {
  const size_t rank = problem.prePad.size();
  line.addUnless(Dims(rank, 0), "pad", problem.prePad);
  line.addUnless(problem.prePad, "post-pad", problem.postPad);
  line.addUnless(problem.isPooling() ? problem.window : Dims(rank, 1), "stride", problem.stride);
  line.addUnless(Dims(rank, 1), "dilation", problem.dilation);
  if (!problem.isTransposed) return;

  const ConvolutionShape shape = problem.convolution();
  Dims unreached;
  for (size_t axis = 0; axis < rank; ++axis)
    unreached.push_back((shape.paddedSize(axis) - shape.filterReach(axis)) % shape.stride[axis]);
  line.addUnless(Dims(rank, 0), "output-pad", unreached);
  line.addUnless({1}, "groups", {shape.groups()});
}

inline void addSwitches(CommandLine& line, const Problem& problem) {
  if (problem.causal) line.add("causal");
  line.addUnless({}, "bias", problem.scoreBias);
  if (problem.dropout > 0) line.add("dropout", formatted("%.9g", problem.dropout));
  if (problem.backward) line.add("backward");
  if (problem.inference) line.add("inference");
}

inline void addTypesAndLayout(CommandLine& line, const Problem& problem) {
  line.add("dtype", typeWord(problem.type));
  if (problem.statedOutType) line.add("out-dtype", typeWord(*problem.statedOutType));
  if (problem.statedComputeType) line.add("compute-dtype", typeWord(*problem.statedComputeType));
  if (problem.order != Order::kPacked || problem.usualOrder() != Order::kPacked)
    line.add("layout", spelled(kOrders, problem.order));
  for (const auto& [name, strides] : problem.strides)
    line.add(flagFor(problem, name) + "-strides", commaList(strides));
}

inline void addChain(CommandLine& line, const Problem& problem) {
  std::vector<std::string> steps;
  for (const ChainStep step : problem.chain) steps.push_back(spelled(kSteps, step));
  for (const auto& [step, value] : problem.stepValues) steps[step] += formatted("=%.9g", value);
  if (!steps.empty()) line.add("then", joined(steps, ","));
}

inline void addPolicy(CommandLine& line, const Problem& problem) {
  const PlanPolicy& policy = problem.policy;
  if (policy.deterministic) line.add("deterministic");
  if (!policy.allowTf32) line.add("no-tf32");
  if (problem.asksForTf32) line.add("tf32");
  if (policy.allowKnownFaults) line.add("allow-known-faults");
  line.addUnless({PlanPolicy().workspaceBytes}, "max-workspace", {policy.workspaceBytes});
  if (const auto mode = std::ranges::find(kModes, policy.modes) - kModes.begin(); mode > 0)
    line.add("heuristics", spelled(kModeNames, mode));
}

inline std::string argumentsOf(const Problem& problem) {
  CommandLine line = {problem.isTransposed ? kTransposedConvolution.front()
                                           : spelled(kKinds, problem.kind)};
  addSizes(line, problem);
  addGeometry(line, problem);
  addSwitches(line, problem);
  addTypesAndLayout(line, problem);
  addChain(line, problem);
  addPolicy(line, problem);
  const std::string& gpu = problem.gpu;
  const bool bare = isPlain(gpu) && gpu.find(' ') == std::string::npos;
  if (!gpu.empty()) line.add("gpu", bare ? gpu : singleQuoted(gpu));
  return line.text;
}

// Quoted twice: the shell unquotes ARGS, and the course then splits it as a shell would.
inline std::string commandFor(const Problem& problem) {
  const std::string arguments = argumentsOf(problem);
  return "make explain ARGS=" +
         (isPlain(arguments) ? '"' + arguments + '"' : singleQuoted(arguments));
}

}  // namespace course
