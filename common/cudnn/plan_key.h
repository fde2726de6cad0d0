// What tells one plan from another. Lesson 21 uses it.
#pragma once

#include <bit>

#include "plan_policy.h"
#include "profile_text.h"
#include "tensor.h"

namespace course {

// Everything that the caller puts into a plan, as text. Nothing checks that a plan fits the memory
// it is run on, so whatever is missing here is a wrong answer later, with no error.
class PlanKey {
 public:
  // `graph` names the operations and their wiring. Files outlive programs: change it when they do.
  PlanKey(const std::string& graph, const PlanPolicy& policy) : graph_(graph), policy_(policy) {}

  void addTensor(int64_t uid, cudnnDataType_t type, const Layout& layout,
                 int64_t alignment = kVectorAlignment) {
    addIntegers("uid,type,alignment", {uid, type, alignment});
    addIntegers("dims", layout.dims);
    addIntegers("strides", layout.strides);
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
