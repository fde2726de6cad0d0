// The definitions for plan_cache.h.
#pragma once

#include "core/inline.h"
#include "plan_cache.h"

namespace course {

COURSE_INLINE std::optional<Plan> RecentPlans::find(const std::string& key) {
  const auto found = entries_.find(key);
  if (found == entries_.end()) return std::nullopt;
  order_.splice(order_.begin(), order_, found->second.place);
  return found->second.plan;
}

COURSE_INLINE void RecentPlans::insert(const std::string& key, const Plan& plan) {
  if (entries_.contains(key)) return;
  order_.push_front(key);
  entries_.emplace(key, Entry{plan, order_.begin()});
  if (entries_.size() <= capacity_) return;
  entries_.erase(order_.back());
  order_.pop_back();
}

COURSE_INLINE PlanCache::PlanCache(const Target& target, size_t capacity,
                                   const std::filesystem::path& folder, Warn warn)
    : target_(&target), recent_(capacity), warn_(std::move(warn)) {
  if (folder.empty()) return;
  orWarn("plans stay in memory", [&] {
    platform_ = platformOf(target) + "; ";
    folder_.emplace(folder);
  });
}

COURSE_INLINE CachedPlan PlanCache::get(const PlanKey& key, const std::function<Plan()>& build) {
  const std::string text = key.text();
  if (const std::optional<Plan> plan = recent_.find(text)) return counted({*plan, "memory"});

  std::optional<Plan> loaded;
  orWarn("building the plan again", [&] { loaded = fromDisk(key); });
  const Plan plan = loaded ? *loaded : build();
  recent_.insert(text, plan);
  const bool neverLoaded = target_->profile() && plan.config.compiles();  // so it has no text
  if (folder_ && !loaded && !neverLoaded) {
    orWarn("the plan is not saved", [&] { folder_->write(platform_ + text, serializePlan(plan)); });
  }
  return counted({plan, loaded ? "disk" : "built"});
}

COURSE_INLINE CachedPlan PlanCache::counted(const CachedPlan& cached) {
  ++counts_[cached.source];
  return cached;
}

COURSE_INLINE std::optional<Plan> PlanCache::fromDisk(const PlanKey& key) const {
  if (!folder_) return std::nullopt;
  std::optional<std::string> json = folder_->read(platform_ + key.text());
  if (json) return loadPlan(*target_, *json, key.policy());

  // A plan that was free to use TF32, and does not, is as good where TF32 is forbidden.
  PlanPolicy withTf32 = key.policy();
  withTf32.allowTf32 = true;
  json = folder_->read(platform_ + key.textUnder(withTf32));
  if (!json) return std::nullopt;
  const Plan plan = loadPlan(*target_, *json, withTf32);
  return permits(key.policy(), plan.config) ? std::optional(plan) : std::nullopt;
}

COURSE_INLINE void PlanCache::orWarn(const std::string& consequence,
                                     const std::function<void()>& attempt) const {
  try {
    attempt();
  } catch (const std::exception& error) {
    if (warn_) warn_(consequence + ": " + error.what());
  }
}

}  // namespace course
