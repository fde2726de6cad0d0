// Step 5 of the walk: addresses for the UIDs. Lesson 01 explains its calls.
#pragma once

#include "plan.h"

namespace course {

struct Binding {
  int64_t uid;
  void* address;
};

// cuDNN trusts the alignment that a descriptor promised. A kernel that is given less faults, or
// rounds the address down.
inline void requireAligned(const Plan& plan, const Binding& binding) {
  if (!plan.config.reading) return;  // not one of the library's making
  const auto& tensors = plan.config.reading->graph.tensors;
  const auto found = tensors.find(binding.uid);
  if (found == tensors.end() || found->second.byValue) return;
  const int64_t promised = found->second.alignment;
  const auto address = reinterpret_cast<int64_t>(binding.address);
  if (address % promised == 0) return;
  throw std::invalid_argument("the tensor with UID " + std::to_string(binding.uid) +
                              " promises an address aligned to " + std::to_string(promised) +
                              " bytes, but is bound to one aligned to " +
                              std::to_string(address & -address));
}

inline Descriptor variantPack(const Plan& plan, const std::vector<Binding>& bindings,
                              void* workspace) {
  std::vector<int64_t> uids;
  std::vector<void*> addresses;
  for (const Binding& binding : bindings) {
    requireAligned(plan, binding);
    uids.push_back(binding.uid);
    addresses.push_back(binding.address);
  }
  Descriptor pack(CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR);
  pack.set(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS, uids);
  pack.set(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS, addresses);
  pack.set(CUDNN_ATTR_VARIANT_PACK_WORKSPACE, workspace);
  pack.finalize();
  return pack;
}

}  // namespace course
