// All that is known about a problem, printed for a person or for a script.
#pragma once

#include <iterator>

#include "../support/table.h"
#include "answer.h"
#include "nearby.h"

namespace course {

struct Cause {
  std::string name;      // for scripts; the README lists them
  std::string sentence;  // for people
};

struct Explanation {
  Verdict verdict = kFail;
  std::string detail;  // of the verdict
  std::optional<Problem> problem = {};
  Answer answer = {};
  Cause cause = {};  // empty if the problem was accepted
  NearbySearch nearby = {};
};

inline void printEngines(const Problem& problem, const Answer& answer) {
  Table table("Engines, as ranked",
              {"engine", "configurations", "workspace", "TF32", "state", "µs", "notes"});
  std::vector<std::string> tf32, unnoted;
  for (const EngineRow& row : answer.engines) {
    table.add({row.index, row.configurations, row.workspace, row.tf32 ? "yes" : "no", row.state,
               row.microseconds.empty() ? "-" : row.microseconds, row.notes});
    if (row.tf32) tf32.push_back(row.index);
    const bool noted = row.notes.find("TENSOR_CORE") != std::string::npos ||
                       row.notes.find("DOWN_CONVERT_INPUTS") != std::string::npos;
    if (row.tf32 && !noted) unnoted.push_back(row.index);
  }
  table.print();
  if (!tf32.empty()) {
    std::printf("TF32: engines %s round fp32 inputs to 10 bits; --no-tf32 leaves them out\n",
                joined(tf32, ", ").c_str());
  } else if (problem.type == CUDNN_DATA_FLOAT) {
    std::puts("TF32: none of these engines");
  }
  for (const std::string& index : unnoted)
    std::printf("TF32: engine %s calls cuBLASLt, which uses it without a note\n", index.c_str());
  for (const EngineRow& row : answer.engines) {
    if (row.detail.empty()) continue;
    const bool verb = row.state == "failed to run" || row.state == "timed out";
    std::printf("engine %s %s%s: %s\n", row.index.c_str(), verb ? "" : "is ", row.state.c_str(),
                row.detail.c_str());
  }
}

inline void printRefusal(const Explanation& explanation) {
  constexpr size_t kMostReasons = 12;
  const auto& [verdict, detail, problem, answer, cause, nearby] = explanation;
  std::printf("stage that failed: %s\n", answer.stage.c_str());
  for (size_t i = 0; i < std::min(answer.reasons.size(), kMostReasons); ++i)
    std::printf("reason: %s\n", answer.reasons[i].c_str());
  if (answer.reasons.size() > kMostReasons)
    std::printf("and %zu more, which --json lists\n", answer.reasons.size() - kMostReasons);
  std::printf("cause: %s\n", cause.sentence.c_str());
  if (problem && problem->kind == Kind::kMatmul && !answer.onGpu)
    std::puts("note: a profile has no cuBLAS-backed engines, so the card itself may take this");
  for (const auto& [name, command] : nearby.planned)
    std::printf("would plan: %s\n  %s\n", name.c_str(), command.c_str());
  if (!nearby.refused.empty())
    std::printf("refused too: %s\n", joined(nearby.refused, "; ").c_str());
  if (nearby.outOfTime) std::puts("some nearby forms were not tried: raise --search-budget");
}

inline void printText(const Explanation& explanation) {
  const auto& [verdict, detail, problem, answer, cause, nearby] = explanation;
  if (!answer.gpu.empty()) std::printf("GPU: %s\n", answer.gpu.c_str());
  if (problem) {
    std::printf("problem: %s\n", argumentsOf(*problem).c_str());
    for (const auto& [name, uid, type, layout] : tensorsOf(*problem).all()) {
      std::printf("  %s: %s %s, strides %s\n", name.c_str(), typeWord(type).c_str(),
                  toString(layout.dims).c_str(), toString(layout.strides).c_str());
    }
    const auto [name, dims] = problem->result();
    std::printf("output: %s is %s\n", name.c_str(), commaList(dims).c_str());
  }
  for (const std::string& line : answer.transcript) std::puts(line.c_str());
  if (problem && !answer.engines.empty()) printEngines(*problem, answer);
  for (const std::string& warning : answer.warnings) std::printf("warning: %s\n", warning.c_str());
  if (!cause.name.empty()) printRefusal(explanation);
  if (verdict.word != kPlanned.word) return;
  std::puts(  // also in scripts/course/explain/command.py
      "A plan does not prove that its kernel runs, or is right. For a wrong or non-finite result, "
      "run the program on its GPU under: make check PROGRAM=...");
}

template <class Item, class ToJson>
std::string jsonList(const std::vector<Item>& items, const ToJson& toJson) {
  std::vector<std::string> parts(items.size());
  std::ranges::transform(items, parts.begin(), toJson);
  return "[" + joined(parts, ", ") + "]";
}

// The values are JSON already; an empty one is null.
inline std::string jsonObject(const std::vector<std::pair<std::string, std::string>>& members) {
  std::vector<std::string> parts;
  parts.reserve(members.size());
  for (const auto& [name, json] : members)
    parts.push_back(jsonString(name) + ": " + (json.empty() ? "null" : json));
  return "{" + joined(parts, ", ") + "}";
}

inline std::string jsonOf(const Explanation& explanation) {
  const auto& [verdict, detail, problem, answer, cause, nearby] = explanation;
  const auto text = [](const std::string& value) { return value.empty() ? "" : jsonString(value); };
  const auto engine = [&](const EngineRow& row) {
    std::istringstream words(row.notes == "-" ? "" : row.notes);
    const std::vector<std::string> notes(std::istream_iterator<std::string>(words), {});
    return jsonObject({{"index", row.index},
                       {"configurations", row.configurations},
                       {"workspace", row.workspace},
                       {"tf32", row.tf32 ? "true" : "false"},
                       {"notes", jsonList(notes, jsonString)},
                       {"state", text(row.state)},
                       {"detail", text(row.detail)},
                       {"microseconds", row.microseconds}});
  };
  const auto form = [&](const NearbyForm& each) {
    return jsonObject({{"change", text(each.name)}, {"command", text(each.command)}});
  };
  return jsonObject({{"format", "1"},
                     {"verdict", text(verdict.word)},
                     {"detail", text(detail)},
                     {"command", problem ? text(commandFor(*problem)) : ""},
                     {"gpu", text(answer.gpu)},
                     {"output", problem ? toString(problem->result().second) : ""},
                     {"engines", jsonList(answer.engines, engine)},
                     {"stage", cause.name.empty() ? "" : text(answer.stage)},
                     {"cause", text(cause.name)},
                     {"cause_in_words", text(cause.sentence)},
                     {"reasons", jsonList(answer.reasons, jsonString)},
                     {"nearby", jsonList(nearby.planned, form)},
                     {"search_complete", nearby.outOfTime ? "false" : "true"},
                     {"warnings", jsonList(answer.warnings, jsonString)}});
}

}  // namespace course
