// From a command line to a problem.
#pragma once

#include "misreadings.h"
#include "operation_flags.h"

namespace course {

inline constexpr size_t kMaxSteps = 8;

struct Budgets {
  int64_t checkMs = 1000;
  int64_t searchMs = 12000;
  bool checkStated = false;  // by the reader; otherwise the first right engine is worth waiting for
  int64_t graceMs = 10000;   // for what is running when checkMs ends
};

// The flags of every operation, each with an example, for --help and for unknown flags.
inline Flags declaredFlags() {
  Flags flags;
  flags.text("x", "8,64,56,56", "N,C,...; for layernorm and rmsnorm: ...,columns");
  flags.text("w", "64,64,3,3", "filters K,C/groups,[[T,]R,]S; convtranspose: C,K/groups,...");
  flags.text("stride", "2", "the filter's step: one number, or one for each spatial dimension");
  flags.text("pad", "1", "zeros around the input, or same, or valid; 0 by default");
  flags.text("post-pad", "0", "zeros after the input, if unequal");
  flags.text("output-pad", "1", "convtranspose: further outputs at the end");
  flags.text("dilation", "2", "the taps' spacing");
  flags.text("groups", "4", "of convtranspose and groupnorm; elsewhere --x and --w imply it");
  flags.text("window", "3", "pooling's sizes; attention: how many keys a query sees");
  flags.toggle("inference", "norms: the phase that writes no statistics");
  flags.text("a", "512,256", "matmul: [batch,]M,K");
  flags.text("b", "256,128", "matmul: [batch,]K,N");
  flags.text("q", "4,12,1024,64", "attention: B,H,S,D");
  flags.text("kv", "4,12,1024,64", "attention's K and V; like --q by default");
  flags.text("k", "4,12,1024,64", "the same as --kv");
  flags.text("v", "4,12,1024,32", "V's sizes, or its head dimension alone, if that is not K's");
  flags.toggle("causal", "attention: query i sees keys 0 to i");
  flags.text("bias", "1,12,1024,1024", "added to attention's scores; alone, one for all heads");
  flags.text("dropout", "0.1", "the share of attention's weights that is dropped");
  flags.toggle("backward", "attention's three gradients");
  flags.text("dtype", "fp16", "fp16 (the default), bf16, fp32, fp64, fp8, e5m2 or int8");
  flags.text("out-dtype", "fp32", "the result's type, if it is not --dtype");
  flags.text("compute-dtype", "fp32", "of the sums; fp32, or fp64 for fp64, or int32 for int8");
  flags.text("layout", "nhwc", "nchw, nhwc, bshd or thd; by default what most engines want");
  for (const std::string name : {"x", "w", "a", "b", "q", "kv", "v", "y"})
    flags.text(name + "-strides", "", "strides of " + name + " in elements, overruling --layout");
  flags.text("then", "bias,leaky_relu=0.2", "a chain of pointwise steps");
  flags.toggle("deterministic", "leave out engines whose bits may change between runs");
  flags.toggle("no-tf32", "leave out engines that round fp32 to TF32");
  flags.toggle("tf32", "ask for TF32, which an emitted program otherwise refuses");
  flags.toggle("allow-known-faults", "try the engines that are known to be wrong, too");
  flags.text("max-workspace", "8MB", "bytes, KB, MB or GB; yields to the smallest if nothing fits");
  flags.text("heuristics", "a", "a, b, fallback, or both a and fallback (the default)");
  flags.text("budget", "1000", "milliseconds for references, checks and times on a GPU");
  flags.text("search-budget", "12000", "milliseconds by which the search for nearby forms ends");
  flags.toggle("json", "print one JSON object, then the verdict");
  flags.text("gpu", "", "plan for this profile, by name or path, and run no kernel");
  flags.text("calls", "FILE", "for make explain: a graph's calls, in place of the problem's own");
  flags.text("memory", "FOLDER", "for make explain: the bytes of the inputs");
  flags.toggle("describe", "for make explain: make the descriptors, and plan nothing");
  flags.text("serve", "FOLDER", "for make explain and make conform: run graphs on request");
  flags.toggle("help", "print this");
  return flags;
}

// bias,relu  bias+relu  bias relu  ['bias', 'relu']
inline std::vector<std::string> chainWords(Flags& flags) {
  std::vector<std::string> words;
  std::string word;
  for (const char c : flags.text("then", "", "") + ",") {
    if (std::string_view(",;+ \t[]()'\"").find(c) == std::string_view::npos) {
      word += c;
    } else if (!word.empty()) {
      words.push_back(std::exchange(word, ""));
    }
  }
  if (flags.has("then") && (words.empty() || words.size() > kMaxSteps))
    throw Invalid(formatted("--then takes 1 to %zu steps", kMaxSteps));
  return words;
}

inline std::vector<ChainStep> readChain(Flags& flags) {
  std::vector<ChainStep> chain;
  for (const std::string& word : chainWords(flags))
    chain.push_back(
        ChainStep(lookUp(kSteps, word.substr(0, word.find('=')), "a step of --then is")));
  return chain;
}

inline void readStepValues(Flags& flags, Problem& problem) {
  const std::vector<std::string> words = chainWords(flags);
  for (size_t i = 0; i < words.size(); ++i) {
    const size_t equals = words[i].find('=');
    if (equals == std::string::npos) continue;
    const std::string name = "--then: " + spelled(kSteps, problem.chain[i]);
    if (!formOf(problem.chain[i]).parameter) throw Invalid(name + " takes no number");
    problem.stepValues[i] = numberFrom(words[i].substr(equals + 1), name);
  }
}

inline std::optional<cudnnDataType_t> readType(Flags& flags, const std::string& name) {
  if (!flags.has(name)) return std::nullopt;
  return kTypeIds[lookUp(kTypeNames, flags.text(name, "", ""), "--" + name + " is")];
}

// 1048576  8MB  1.5 GiB. A KB is 1024 bytes.
inline int64_t readBytes(Flags& flags, const std::string& name, int64_t most) {
  const std::string text = lowercase(flags.text(name, "", ""));
  const size_t letter = text.find_first_of("bkmg");
  if (letter == std::string::npos) return flags.integer(name, most, 0, most, "");
  const Spellings units = {{"b"}, {"kb", "k", "kib"}, {"mb", "m", "mib"}, {"gb", "g", "gib"}};
  const size_t unit = lookUp(units, text.substr(letter), "the unit of --" + name + " is");
  const double number = numberFrom(oneLine(text.substr(0, letter)), "--" + name);
  if (number < 0 || number > 1e9) throw Invalid("--" + name + " is from 0 to 10^9 of its unit");
  return int64_t(std::ldexp(number, 10 * int(unit)));
}

inline PlanPolicy readPolicy(Flags& flags) {
  PlanPolicy policy;
  policy.deterministic = flags.toggle("deterministic", "");
  policy.allowTf32 = !flags.toggle("no-tf32", "");
  if (flags.has("tf32") && !policy.allowTf32) throw Invalid("--tf32 does not go with --no-tf32");
  policy.allowKnownFaults = flags.toggle("allow-known-faults", "");
  policy.workspaceBytes = readBytes(flags, "max-workspace", policy.workspaceBytes);
  policy.modes = kModes[flags.choice("heuristics", kModeNames, "")];
  return policy;
}

inline void readKind(const std::string& operation, Problem& problem) {
  Spellings names = kKinds;
  names.push_back(kTransposedConvolution);
  const size_t row = lookUp(names, operation, "the first word is a file, or names the operation,");
  problem.isTransposed = row == kKinds.size();
  problem.kind = problem.isTransposed ? Kind::kDgrad : Kind(row);
}

inline Problem readProblem(const std::string& operation, Flags& flags) {
  Problem problem;
  readKind(operation, problem);
  rejectForeignFlags(flags, problem);
  readOperation(flags, problem);
  for (const std::string name : {"x", "w", "a", "b", "q", "kv", "v", "y"}) {
    if (!flags.has(name + "-strides")) continue;
    problem.strides[flagFor(problem, name)] =
        flags.integers(name + "-strides", {}, 0, kMaxPlannedElements, "");
  }
  problem.type = readType(flags, "dtype").value_or(CUDNN_DATA_HALF);
  problem.statedOutType = readType(flags, "out-dtype");
  problem.statedComputeType = readType(flags, "compute-dtype");
  problem.order =
      flags.has("layout") ? Order(flags.choice("layout", kOrders, "")) : problem.usualOrder();
  problem.chain = readChain(flags);
  readStepValues(flags, problem);
  problem.policy = readPolicy(flags);
  problem.asksForTf32 = flags.toggle("tf32", "");
  problem.gpu = flags.text("gpu", "", "");
  if (problem.kind == Kind::kAttention) moveBiasToScores(problem);
  if (problem.kind == Kind::kGraph && !flags.has("calls")) throw Invalid("graph needs --calls");

  try {
    requireValid(problem);
  } catch (const BadShape& rule) {
    throw BadShape(rule.what() + reorderingHint(problem));
  }
  if (problem.kind == Kind::kDgrad && !problem.isTransposed && !flags.has("groups"))
    noteTransposedReading(problem);
  problem.calls = flags.text("calls", "", "");
  problem.memory = flags.text("memory", "", "");
  return problem;
}

inline Budgets readBudgets(Flags& flags) {
  constexpr int64_t kHour = 3'600'000;
  return {flags.integer("budget", Budgets().checkMs, 0, kHour, ""),
          flags.integer("search-budget", Budgets().searchMs, 0, kHour, ""), flags.has("budget")};
}

}  // namespace course
