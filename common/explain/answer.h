// What the child process found. It reports each fact as it learns it, so a crash loses none.
#pragma once

#include <sstream>

#include "../support/child_process.h"

namespace course {

struct EngineRow {
  std::string index, configurations, workspace;
  bool tf32;
  std::string notes;
  std::string state = "ranked";  // the README lists the states
  std::string detail = {};
  std::string microseconds = {};

  bool untried() const { return state == "ranked" || state == "planned"; }
};

struct Answer {
  std::string gpu;
  int capability = 0;
  bool onGpu = false;
  std::string stage = "start-up";  // the last that was begun
  // accepted, refused, known fault, other cudnn, too old, invalid, failed, crashed or timed out
  std::string ending;
  std::vector<std::string> reasons, missingLibraries, warnings;
  std::vector<EngineRow> engines;
  std::string running;                  // the engine that was last begun
  std::string unchecked;                // why no result was checked
  std::vector<std::string> transcript;  // whatever else the child printed

  bool accepted() const { return ending == "accepted"; }

  EngineRow& engine(const std::string& index);

  std::vector<std::string> enginesThatAre(const std::string& state) const;

  void addReason(const std::string& reason);
};

inline constexpr char kFieldMark = '\x1f';  // ASCII's unit separator

// In the child: one fact, as a line of fields that starts with its name.
void tell(const std::vector<std::string>& fields);

void takeFact(Answer& answer, const std::vector<std::string>& fields);

// In the parent.
Answer answerFrom(const ChildRun& run);

}  // namespace course

#ifndef COURSE_COMPILED
#include "answer-inl.h"
#endif
