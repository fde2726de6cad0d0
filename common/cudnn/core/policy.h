// Everything that decides which plan a graph gets, as one value. Lesson 20 uses it.
#pragma once

#include <cudnn.h>

#include <cstdint>
#include <limits>
#include <set>
#include <variant>
#include <vector>

namespace course {

using Note = std::variant<cudnnBackendNumericalNote_t, cudnnBackendBehaviorNote_t>;

struct PlanPolicy {
  // Requirements: they change the results, so planning fails rather than break one.
  bool deterministic = false;
  bool allowTf32 = false;  // fp32 factors may be rounded to 10 bits; no other type is touched
  bool allowKnownFaults = false;  // to show one: the results may be wrong, or the process crash

  // Preferences: they only order the search and bound it.
  std::vector<cudnnBackendHeurMode_t> modes = {CUDNN_HEUR_MODE_A, CUDNN_HEUR_MODE_FALLBACK};
  std::set<Note> preferredNotes = {};
  int64_t candidates = 16;  // how many plans are measured, if any is
  int64_t workspaceBytes = std::numeric_limits<int64_t>::max();  // yields if nothing fits
};

inline const PlanPolicy kWithTf32 = {.allowTf32 = true};

// For a look at all that cuDNN offers, right or wrong.
inline const PlanPolicy kEvenKnownFaults = {.allowTf32 = true, .allowKnownFaults = true};

}  // namespace course
