// What tells one plan from another. Lesson 21 uses it.
#pragma once

#include <bit>

#include "plan_policy.h"
#include "profile_text.h"
#include "tensor.h"

namespace course {

// All that was set on the descriptors and on those that they refer to, as one line.
inline std::string textOf(const std::vector<Descriptor>& descriptors) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string text;
  for (const Descriptor& descriptor : descriptors) {
    text += std::to_string(descriptor.type()) + "(";
    for (const auto& [name, setting] : descriptor.settings()) {
      text += " " + std::to_string(name) + "=" + textOf(setting.linked);
      for (const unsigned char byte : setting.bytes)
        text += {kDigits[byte / 16], kDigits[byte % 16]};
    }
    text += ")";
  }
  return text;
}

// Everything that the caller puts into a plan, as text. Nothing checks that a plan fits the memory
// it is run on, so whatever is missing here is a wrong answer later, with no error.
class PlanKey {
 public:
  // `graph` names the operations and their wiring. Files outlive programs: change it when they do.
  // With textOf(operations), nothing more needs adding.
  PlanKey(const std::string& graph, const PlanPolicy& policy) : graph_(graph), policy_(policy) {}

  void addTensor(int64_t uid, cudnnDataType_t type, const Layout& layout,
                 int64_t alignment = kVectorAlignment) {
    addIntegers("uid,type,alignment", {uid, type, alignment});
    addIntegers("dims", layout.dims);
    addIntegers("strides", layout.strides);
  }

  void addOperations(const std::string& name, const std::vector<Descriptor>& operations) {
    operands_ += "; " + name + "=" + textOf(operations);
  }

  // Padding, modes, compute types.
  void addIntegers(const std::string& name, const Dims& values) {
    operands_ += "; " + name + "=" + toString(values);
  }

  // A number set as an attribute, by its bits: to_string would make 1e-7 and 1e-8 the same. One
  // passed by value belongs to the variant pack, and not here.
  void addScalar(const std::string& name, double value) {
    addIntegers(name, {std::bit_cast<int64_t>(value)});
  }

  const PlanPolicy& policy() const { return policy_; }

  std::string text() const { return textUnder(policy_); }

  std::string textUnder(const PlanPolicy& policy) const {
    return graph_ + "; " + keyOf(policy) + operands_;
  }

 private:
  std::string graph_;
  PlanPolicy policy_;
  std::string operands_;
};

// The rest of a key: the cuDNN that is loaded, not the header's, and the kind of GPU. A card's slot
// and clocks are left out, so that its twin, and a profile of it, find the same plans.
inline std::string platformOf(const Target& target) {
  std::string text = "cudnn=" + std::to_string(cudnnGetVersion()) +
                     " cudart=" + std::to_string(cudnnGetCudartVersion());
  const std::string profile = profileOf(target);
  for (const std::string name :
       {"deviceName", "deviceVer", "multiProcessorCount", "maxSharedMemoryPerBlockOptin"}) {
    text += " " + name + "=" + propertyOf(profile, name);
  }
  return text;
}

}  // namespace course
