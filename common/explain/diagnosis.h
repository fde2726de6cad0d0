// What a child's answer means: the cause of a refusal, or the verdict on a problem that planned.
#pragma once

#include "../run/gpu.h"
#include "explanation.h"

namespace course {

inline constexpr const char* kNewestProfile = "h100";

// cuDNN words all of these alike, so they are told apart by rule and by experiment.
inline Cause diagnose(const Problem& problem, const Answer& answer, const Plans& plans) {
  const auto tooOld = [](const std::string& why) {
    return Cause{"old card", "the card is too old: " + why};
  };
  const auto pattern = [](const std::string& why) {
    return Cause{"unsupported pattern", "an unsupported pattern: the shapes are valid, but " + why};
  };
  const auto plansOnlyOnNewer = [&] {
    Problem onNewest = problem;
    onNewest.gpu = kNewestProfile;
    return answer.capability < kHopper && plans(onNewest) == true;
  };
  const std::string first = answer.reasons.empty() ? "" : answer.reasons.front();
  if (answer.ending == "known fault") return {"known fault", first};
  if (answer.ending == "other cudnn")
    return {"cudnn version", "another release of cuDNN is needed: " + first};
  if (answer.ending == "too old") return tooOld(first);
  const bool beforeAmpere = answer.capability > 0 && answer.capability < kAmpere;
  if (beforeAmpere && problem.kind == Kind::kAttention) return tooOld(first);
  if (beforeAmpere && problem.type == CUDNN_DATA_BFLOAT16)
    return tooOld("there is no bf16 on this card; it needs Ampere or newer");
  if (answer.stage == "guard") {
    if (problem.type == CUDNN_DATA_FLOAT) return pattern("fused attention needs 16-bit inputs");
    if (plansOnlyOnNewer()) return tooOld(first);
    const bool ragged = first.starts_with("the head dimension must be a multiple of 8");
    return pattern(ragged ? "the head dimension is no multiple of 8" : first);
  }
  if (answer.stage == "policy")
    return {"policy", "the policy: cuDNN has engines for this, but your switches forbid them all"};
  if (!answer.missingLibraries.empty()) {
    return {"missing library", "a missing library: " + joined(answer.missingLibraries, ", ") +
                                   " did not load, and engines need it; see `make 00`"};
  }
  if (answer.ending != "refused")
    return {"crash", "cuDNN " + answer.ending + " on this problem, where it should have answered"};

  if (plansOnlyOnNewer()) return tooOld("the same problem plans for an H100");
  if (keepsRank(problem)) {
    return pattern(
        "cuDNN wants the leading dimensions to form one even batch. PyTorch takes this, and "
        "copies the tensors first");
  }
  return pattern(
      std::string("no engine takes these operations with these types, sizes and strides") +
      (past32Bits(problem) ? ", and many stop at 2^31 elements a tensor" : ""));
}

// As in "; WRONG: engine 1, 20; timed out: engine 3".
inline std::string namedFaults(const Answer& answer) {
  std::string named;
  for (const std::string state : {"WRONG", "failed to run", "timed out", "known wrong"}) {
    const std::vector<std::string> engines = answer.enginesThatAre(state);
    if (!engines.empty()) named += "; " + state + ": engine " + joined(engines, ", ");
  }
  return named;
}

// The verdict on a problem that planned. It fails only if engines were tried and none was right.
// One that ran out of time has been shown neither right nor wrong.
inline std::pair<Verdict, std::string> judged(const Answer& answer) {
  if (!answer.accepted()) return {kFail, joined(answer.reasons, "; ")};
  const auto count = [&](const char* state) { return answer.enginesThatAre(state).size(); };
  const std::string named = namedFaults(answer);
  if (count("right") > 0) {
    return {kPass, formatted("kernels ran, and %zu of %zu engines were shown to be right",
                             count("right"), answer.engines.size()) +
                       named};
  }
  if (count("ran") > 0) {
    return {kPlanned, formatted("%zu engines ran", count("ran")) + named +
                          "; no bound is derived for this graph, and nothing was checked"};
  }
  if (count("replayed") > 0)
    return {kPlanned, "cuDNN accepted the graph and its replay matched; no kernel ran"};
  if (answer.unchecked.empty() || count("WRONG") + count("failed to run") + count("unproven") > 0)
    return {kFail, "no engine was shown to be right" + named};
  return {kPlanned, "cuDNN accepted the graph" + named + "; " + answer.unchecked +
                        ", and nothing was checked"};
}

}  // namespace course
