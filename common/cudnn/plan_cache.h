// Plans from memory, else from disk, else from a function that builds them. Lesson 21 uses it.
#pragma once

#include <list>
#include <unordered_map>

#include "plan_folder.h"
#include "plan_json.h"
#include "plan_key.h"

namespace course {

// The plans that were used most recently. Each may hold a kernel in GPU memory, so they are
// bounded. A Plan shares its descriptor: one that is evicted lives on for whoever still has a copy.
class RecentPlans {
 public:
  explicit RecentPlans(size_t capacity) : capacity_(capacity) {}

  std::optional<Plan> find(const std::string& key);

  void insert(const std::string& key, const Plan& plan);

 private:
  struct Entry {
    Plan plan;
    std::list<std::string>::iterator place;
  };
  size_t capacity_;
  std::list<std::string> order_;  // the most recently used key first
  std::unordered_map<std::string, Entry> entries_;
};

struct CachedPlan {
  Plan plan;
  std::string_view source;  // "memory", "disk" or "built"
};

// One for each handle, and so for each thread: not every engine's plan may run in two threads at
// once. Threads and processes share plans through the folder.
class PlanCache {
 public:
  using Warn = std::function<void(const std::string&)>;

  // `target` must outlive the cache. An empty `folder` keeps plans in memory alone.
  PlanCache(const Target& target, size_t capacity, const std::filesystem::path& folder = {},
            Warn warn = {});
  PlanCache(const PlanCache&) = delete;

  // Throws only what `build` throws, which may autotune: its winner is what is kept.
  CachedPlan get(const PlanKey& key, const std::function<Plan()>& build);

  // How many plans `get` has given from that source.
  int count(std::string_view source) const { return counts_.at(source); }

 private:
  CachedPlan counted(const CachedPlan& cached);

  std::optional<Plan> fromDisk(const PlanKey& key) const;

  // The disk only saves time, so nothing that goes wrong with it may end the run.
  void orWarn(const std::string& consequence, const std::function<void()>& attempt) const;

  const Target* target_;
  RecentPlans recent_;
  Warn warn_;
  std::string platform_;
  std::optional<PlanFolder> folder_;
  std::map<std::string_view, int> counts_ = {{"memory", 0}, {"disk", 0}, {"built", 0}};
};

}  // namespace course

#ifndef COURSE_COMPILED
#include "plan_cache-inl.h"
#endif
