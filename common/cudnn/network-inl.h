// The definitions for network.h.
#pragma once

#include "core/inline.h"
#include "network.h"

namespace course {
namespace network {

// A plan that was chosen with less effort must not pass for one that was chosen with more.
inline PlanKey keyOfStep(const Step& step, const NetworkOptions& options) {
  const Planning& planning = options.planning;
  const std::string search = options.search ? " by " + options.searchName : "";
  PlanKey key(textOf(step.operations()) + search, planning.policy);
  key.addIntegers("precompiled first", {planning.precompiledFirst});
  if (planning.tune) {
    key.addIntegers("tuned", {planning.searchKnobs, planning.milliseconds});
    key.addOperations("or", step.forCublasLt.operations);
  }
  return key;
}

inline Plan planOf(const Target& target, const Step& step, const NetworkOptions& options,
                   PlanCache& cache) {
  const auto choose = [&] {
    if (options.search) return options.search(step);
    return choosePlan(target, step, options.planning).winner;
  };
  const Plan cached = cache.get(keyOfStep(step, options), choose).plan;
  return options.planning.wanted(cached.config) ? cached : choose();  // no key can hold a filter
}

inline void rehearse(const Target& target, Step step, const std::optional<Plan>& plan) {
  if (plan) step.bind(target, *plan);
  step.launchOn(target);
  if (target.isGpu()) COURSE_CHECK(cudaStreamSynchronize(target.stream()));  // its workspace ends
}

}  // namespace network

COURSE_INLINE Network::Network(const Target& target, Steps steps, const NetworkOptions& options)
    : target_(target), steps_(std::move(steps)) {
  if (target.isGpu() && std::ranges::any_of(steps_, &Step::forks)) side_.emplace(target);
  PlanCache own(target, steps_.size());
  std::vector<std::optional<Plan>> plans(steps_.size());
  for (size_t i = 0; i < steps_.size(); ++i) {
    const Step& step = steps_[i];
    if (!step.isKernel())
      plans[i] = network::planOf(target, step, options, options.cache ? *options.cache : own);
    if (options.rehearse && !step.advances) network::rehearse(target, step, plans[i]);
  }
  bindAll(plans);
}

// One workspace for each stream, since only plans on different streams overlap.
COURSE_INLINE void Network::bindAll(const std::vector<std::optional<Plan>>& plans) {
  SharedWorkspace main(target_), beside(target_);
  const auto workspaceFor = [&](const Step& step) -> SharedWorkspace& {
    return side_ && step.forks ? beside : main;
  };
  for (size_t i = 0; i < steps_.size(); ++i) {
    if (plans[i]) workspaceFor(steps_[i]).reserve(*plans[i]);
  }
  for (size_t i = 0; i < steps_.size(); ++i) {
    if (plans[i]) {
      steps_[i].bind(target_, *plans[i], workspaceFor(steps_[i]));
    } else {
      steps_[i].bind(target_);
    }
  }
  workspaceBytes_ = main.bytes() + beside.bytes();
}

COURSE_INLINE void Network::launch() {
  if (!target_.isGpu() || !canCapture(target_.stream())) return enqueue();
  const std::vector<uint64_t> scalars = scalarValues();
  if (graph_ && scalars == capturedScalars_) return graph_->launch(target_.stream());
  enqueue();  // before the capture, which may refuse a first execution that loads code
  graph_ = CudaGraph::capture(target_.stream(), [this] { enqueue(); });
  capturedScalars_ = scalars;
}

COURSE_INLINE void Network::enqueue() const {
  bool isForked = false;
  for (const Step& step : steps_) {
    if (step.joins && std::exchange(isForked, false)) side_->join();
    if (side_ && step.forks) {
      step.launchOn(side_->fork());
      isForked = true;
    } else {
      step.launch();
    }
  }
  if (isForked) side_->join();
}

COURSE_INLINE std::vector<uint64_t> Network::scalarValues() const {
  std::vector<uint64_t> values;
  for (const Step& step : steps_) {
    for (const Scalar& scalar : step.scalars()) values.push_back(scalar.bits());
  }
  return values;
}

COURSE_INLINE Network::SideStream::SideStream(const Target& main) : main_(main.stream()) {
  cudaStream_t stream = nullptr;
  COURSE_CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  stream_.reset(stream);
  cudaEvent_t event = nullptr;
  COURSE_CHECK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  event_.reset(event);
  target_.emplace(stream, "", main.hooks());
}

COURSE_INLINE const Target& Network::SideStream::fork() const {
  order(main_, stream_.get());
  return *target_;
}

COURSE_INLINE void Network::SideStream::join() const { order(stream_.get(), main_); }

COURSE_INLINE void Network::SideStream::order(cudaStream_t earlier, cudaStream_t later) const {
  COURSE_CHECK(cudaEventRecord(event_.get(), earlier));
  COURSE_CHECK(cudaStreamWaitEvent(later, event_.get()));
}

}  // namespace course
