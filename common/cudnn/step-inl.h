// The definitions for step.h.
#pragma once

#include "core/inline.h"
#include "replay.h"
#include "step.h"

namespace course {

COURSE_INLINE Step::Step(std::string name, Kernel kernel, const std::vector<DeviceTensor>& inputs,
                         const std::vector<DeviceTensor>& outputs)
    : name_(std::move(name)), kernel_(std::move(kernel)) {
  int64_t uid = 0;
  for (const DeviceTensor& input : inputs) inputs_.push_back({uid++, input});
  for (const DeviceTensor& output : outputs) outputs_.push_back({uid++, output});
}

COURSE_INLINE Descriptor Step::reads(int64_t uid, const DeviceTensor& memory, int64_t alignment) {
  return reads(course::tensor(uid, memory.type(), memory.layout(), alignment), memory);
}

COURSE_INLINE Descriptor Step::writes(int64_t uid, const DeviceTensor& memory, int64_t alignment) {
  return writes(course::tensor(uid, memory.type(), memory.layout(), alignment), memory);
}

COURSE_INLINE Descriptor Step::reads(const Descriptor& tensor, const DeviceTensor& memory) {
  tie(inputs_, uidOf(tensor), memory);
  return tensor;
}

COURSE_INLINE Descriptor Step::writes(const Descriptor& tensor, const DeviceTensor& memory) {
  tie(outputs_, uidOf(tensor), memory);
  return tensor;
}

COURSE_INLINE Descriptor Step::edge(int64_t uid, const Layout& layout, cudnnDataType_t type) {
  return virtualTensor(uid, type, layout);
}

COURSE_INLINE Descriptor Step::edge(const Layout& layout, cudnnDataType_t type) {
  return edge(nextUid_++, layout, type);
}

COURSE_INLINE Descriptor Step::scalar(int64_t uid, float value, size_t rank) {
  add(Scalar(uid, value));
  return scalarTensor(uid, rank);
}

COURSE_INLINE void Step::add(const Scalar& scalar) {
  if (std::ranges::count(scalars_, scalar.uid(), &Scalar::uid) > 0) {
    throw std::invalid_argument(name_ + ": two scalars have the UID " + uidText(scalar.uid()));
  }
  scalars_.push_back(scalar);
}

COURSE_INLINE void Step::add(const std::vector<Descriptor>& operations) {
  operations_.insert(operations_.end(), operations.begin(), operations.end());
}

COURSE_INLINE void Step::bind(const Target& target, const Plan& plan) {
  SharedWorkspace own(target);
  bind(target, plan, own);
}

COURSE_INLINE void Step::bind(const Target& target, const Plan& plan, SharedWorkspace& workspace) {
  ready_ = workspace.bind(plan, bindingsFor(plan));
  target_ = target;
}

COURSE_INLINE void Step::bind(const Target& target) {
  if (!isKernel()) throw std::invalid_argument(name_ + " is a graph, and needs a plan");
  target_ = target;
}

COURSE_INLINE void Step::rebind(int64_t uid, const DeviceTensor& memory) {
  if (isKernel()) throw std::invalid_argument(name_ + " is a kernel, which has its own addresses");
  const DeviceTensor& old = tensor(uid);
  if (memory.type() != old.type() || memory.layout() != old.layout()) {
    throw std::invalid_argument(name_ + ": " + memory.name() + " differs from " + old.name() +
                                " in type or layout, and so needs another plan");
  }
  if (ready_) requireAligned(ready_->plan, {uid, memory.data()});  // before anything is changed
  for (std::vector<Operand>* operands : {&inputs_, &outputs_}) {
    for (Operand& operand : *operands) {
      if (operand.uid == uid) operand.tensor = memory;
    }
  }
  if (ready_) ready_->pack = variantPack(plan(), bindingsFor(plan()), ready_->workspace.get());
}

COURSE_INLINE void Step::launch() const {
  if (!target_) throw std::logic_error(name_ + " is launched before it is bound");
  launchOn(*target_);
}

COURSE_INLINE void Step::launchOn(const Target& target) const {
  if (isKernel()) {
    launchKernel(target);
  } else if (target.isGpu()) {
    ready().execute(target.handle());
  } else {
    replay(target);
  }
}

COURSE_INLINE const DeviceTensor& Step::tensor(int64_t uid) const {
  for (const std::vector<Operand>* operands : {&inputs_, &outputs_}) {
    const auto found = std::ranges::find(*operands, uid, &Operand::uid);
    if (found != operands->end()) return found->tensor;
  }
  throw std::invalid_argument(name_ + " has no tensor with the UID " + uidText(uid));
}

COURSE_INLINE const ReadyPlan& Step::ready() const {
  if (!ready_) throw std::logic_error(name_ + " has no plan");
  return *ready_;
}

// A tensor may be described again, or be both read and written. But a UID has one address.
COURSE_INLINE void Step::tie(std::vector<Operand>& operands, int64_t uid,
                             const DeviceTensor& memory) {
  for (const std::vector<Operand>* tied : {&inputs_, &outputs_}) {
    const auto found = std::ranges::find(*tied, uid, &Operand::uid);
    if (found == tied->end() || found->tensor.data() == memory.data()) continue;
    throw std::invalid_argument(name_ + ": " + found->tensor.name() + " and " + memory.name() +
                                " both have the UID " + uidText(uid));
  }
  if (std::ranges::count(operands, uid, &Operand::uid) == 0) operands.push_back({uid, memory});
}

COURSE_INLINE const Scalar& Step::scalarAt(int64_t uid) const {
  const auto found = std::ranges::find(scalars_, uid, &Scalar::uid);
  if (found != scalars_.end()) return *found;
  throw std::invalid_argument(name_ + " has no scalar with the UID " + uidText(uid));
}

COURSE_INLINE std::vector<Binding> Step::bindingsFor(const Plan& plan) const {
  std::vector<Binding> bindings;
  bindings.reserve(scalars_.size() + inputs_.size() + outputs_.size());
  for (const Scalar& scalar : scalars_) bindings.push_back({scalar.uid(), scalar.address()});
  if (isCublasLt(plan.config)) {
    for (const Scalar& scalar : forCublasLt.scalars)
      bindings.push_back({scalar.uid(), scalar.address()});
  }
  for (const auto& [uid, memory] : inputs_) bindings.push_back({uid, memory.data()});
  for (const auto& [uid, memory] : outputs_) {
    const bool isAlsoRead = std::ranges::count(inputs_, uid, &Operand::uid) > 0;
    if (!isAlsoRead) bindings.push_back({uid, memory.data()});
  }
  return bindings;
}

COURSE_INLINE void Step::launchKernel(const Target& target) const {
  const auto& [onGpu, onHost] = kernel_.value();
  if (target.isGpu()) return onGpu(target.stream());
  if (!onHost) {
    throw std::runtime_error(name_ + " is a kernel of your own, which cannot run for a profile: " +
                             "give it a host twin, as Kernel::onHost");
  }
  onHost();
}

COURSE_INLINE void Step::replay(const Target& target) const {
  const auto& [plan, workspace, pack] = ready();
  if (target.hooks().replay) return target.hooks().replay(plan.descriptor.raw(), pack.raw());

  std::vector<Buffer> memory = {{"workspace", workspace, plan.workspaceBytes, std::nullopt}};
  for (const Operand& input : inputs_) memory.push_back(input.tensor.buffer());
  for (const Operand& output : outputs_) memory.push_back(output.tensor.buffer());
  if (!replayRecordedGraph(plan.descriptor.raw(), pack.raw(), memory)) {
    throw std::runtime_error(name_ + " is planned for a profile, and nothing is there to replay " +
                             "it: run the program with `make check`");
  }
}

}  // namespace course
