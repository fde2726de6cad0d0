// Preloaded into a program, this sends each of its cuDNN backend calls to
// scripts/course/running/calls.py as a line of JSON, after passing the call on unchanged. The
// record serves the replay, the trace, the graph pictures and `make check`; cuDNN itself cannot
// read a graph back.

#include "catching.h"
#include "lookup.h"
#include "mutation.h"

using namespace recorder;

namespace {

Mutation& mutation() {
  static auto* const only = new Mutation;  // a program may still call cuDNN while it exits
  return *only;
}

// Both must exist before the program forks or starts another.
[[gnu::constructor]] void start() {
  connection();
  mutation();
}

}  // namespace

extern "C" {

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t type,
                                           cudnnBackendDescriptor_t* created) {
  const auto describe = [&](bool ok) {
    return field("kind", type) + field("descriptor", ok ? *created : nullptr);
  };
  return forward(__func__, describe, type, created);
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t count,
                                       const void* values) {
  values = mutation().applied(descriptor, name, type, values);
  const auto describe = [&](bool ok) {
    // A plan that is loaded has no graph but the one in its text.
    return attributeFields(descriptor, name, type, count, ok ? values : nullptr, isChecking());
  };
  return forward(__func__, describe, descriptor, name, type, count, values);
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t name,
                                       cudnnBackendAttributeType_t type, int64_t room,
                                       int64_t* filled, void* values) {
  const auto describe = [&](bool ok) {
    const int64_t count = filled && ok ? *filled : room;
    const bool wrote = ok && room > 0;
    return attributeFields(descriptor, name, type, wrote ? std::min(count, room) : count,
                           wrote ? values : nullptr);
  };
  return forward(__func__, describe, descriptor, name, type, room, filled, values);
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  return forward(
      __func__, [&](bool) { return field("descriptor", descriptor); }, descriptor);
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  forgetPlan(descriptor);
  const auto describe = [&](bool) { return field("descriptor", descriptor); };
  return forward(__func__, describe, descriptor);
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                  cudnnBackendDescriptor_t pack) {
  if (isChecking()) return executeWatched(handle, plan, pack);
  const auto describe = [&](bool) { return field("plan", plan) + field("pack", pack); };
  return forward(__func__, describe, handle, plan, pack);
}

cudnnStatus_t cudnnBackendPopulateCudaGraph(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                            cudnnBackendDescriptor_t pack, cudaGraph_t graph) {
  introducePlan(plan);
  const auto describe = [&](bool) {
    return field("plan", plan) + field("pack", pack) + field("captured", true);
  };
  return forward(__func__, describe, handle, plan, pack, graph);
}

// Called by common/cudnn/replay.h. Asks for a replay, then reads and writes this process's memory
// for the other side until it is done. Returns why the replay failed, or "".
const char* courseReplay(void* plan, void* pack, const int64_t* ranges, int64_t count) {
  thread_local std::string failure;
  introducePlan(plan);

  Connection& other = connection();
  const std::lock_guard lock(other.mutex);
  other.sendLine("replay", field("plan", plan) + field("pack", pack) +
                               bytesField(ranges, size_t(count) * sizeof *ranges));
  for (Request request{}; other.receive(request);) {
    if (request.verb == Request::kRead) {
      other.send(request.address, request.size);
    } else if (request.verb == Request::kWrite) {
      other.receive(request.address, request.size);
    } else {
      failure.resize(request.size);
      if (other.receive(failure.data(), failure.size())) return failure.c_str();
    }
  }
  return "the connection to the replay broke";
}

// RTLD_NEXT and RTLD_DEFAULT depend on who asks, which the real dlsym tells from its return
// address. So this must stay a tail call, and this file is compiled with -O2.
void* dlsym(void* library, const char* name) noexcept {
  return lookupFor(library, name)(library, name);
}

}  // extern "C"
