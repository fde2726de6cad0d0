// The definitions for engine_tables.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "engine_tables.h"

namespace course {

COURSE_INLINE bool usesEngine(const std::vector<Plan>& plans, int64_t index) {
  return std::ranges::any_of(plans,
                             [&](const Plan& plan) { return plan.config.engineIndex == index; });
}

COURSE_INLINE Named<Plan> onePlanPerEngine(const std::vector<Plan>& ranked,
                                           const std::vector<Plan>& unranked, const Plan& byHand) {
  Named<Plan> plans;
  std::set<int64_t> engines;
  for (const Plan& plan : ranked) {
    const int64_t index = plan.config.engineIndex;
    if (engines.insert(index).second) plans.emplace_back(std::to_string(index), plan);
  }
  for (const Plan& plan : unranked) {
    plans.emplace_back(formatted("%ld, unranked", plan.config.engineIndex), plan);
  }
  plans.emplace_back(formatted("%ld, by hand", byHand.config.engineIndex), byHand);
  return plans;
}

COURSE_INLINE void printFilters(const std::vector<Plan>& ranked, int64_t workspaceCap) {
  // A policy is a filter on the ranked list.
  using Config = const EngineConfig&;
  const auto fits = [&](Config c) {
    return c.descriptor.get<int64_t>(CUDNN_ATTR_ENGINECFG_WORKSPACE_SIZE) <= workspaceCap;
  };
  const Named<ConfigFilter> filters = {
      {"none", anyEngine},
      {"no TF32", [](Config c) { return !c.roundsToTf32; }},
      {"only Winograd", [](Config c) { return c.has(CUDNN_NUMERICAL_NOTE_WINOGRAD); }},
      {"only FFT", [](Config c) { return c.has(CUDNN_NUMERICAL_NOTE_FFT); }},
      {"neither of those", sumsProducts},
      {formatted("workspace up to %ld", workspaceCap), fits}};

  Table table("Filters", {"filter", "configurations left", "first engine"});
  for (const auto& [name, keeps] : filters) {
    const auto first = std::ranges::find_if(ranked, keeps, &Plan::config);
    table.add({name, std::to_string(std::ranges::count_if(ranked, keeps, &Plan::config)),
               first == ranked.end() ? "-" : std::to_string(first->config.engineIndex)});
  }
  table.print();
}

COURSE_INLINE void printRefusals(const std::map<int64_t, std::string>& reasonByEngine) {
  std::map<std::string, std::vector<std::string>> enginesByReason;
  for (const auto& [index, logged] : reasonByEngine) {
    const std::string reason = oneLine(logged);
    // What follows " at: " or " (" is cuDNN's own source code and addresses.
    const size_t end = std::min(reason.find(" at: "), reason.find(" (stt"));
    enginesByReason[shortened(reason.substr(0, end), 130)].push_back(std::to_string(index));
  }
  Table table("Refusals", {"reason", "engines"});
  for (const auto& [reason, engines] : enginesByReason) {
    table.add({reason, shortened(joined(engines, " "), 30)});
  }
  table.print();
}

COURSE_INLINE void EngineResults::add(const std::string& engine, const NumericalNotes& notes,
                                      const Checked& checked, const Checked& onSigns,
                                      std::optional<double> microseconds) {
  if (std::ranges::count(checked.expected.engineTerms, "a gross check") > 0) {
    unbounded_.push_back(engine);
  }
  table_.add({engine, namesOf(notes), cell(checked.comparison.worstError, "%.1e"),
              cell(checked.comparison.worstRatio, "%.3f"),
              cell(onSigns.comparison.worstError, "%.2g"), cell(microseconds)});
}

COURSE_INLINE void EngineResults::print() const {
  table_.print();
  for (const std::string& engine : unbounded_) {
    std::printf(
        "engine %s: may be inaccurate; its transform has no bound for this filter, so its "
        "tolerance is only a gross check\n",
        engine.c_str());
  }
}

}  // namespace course
