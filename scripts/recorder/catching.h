// For `make check`: holds an execution up, so that the other side can read its tensors before and
// after it. That side is scripts/course/checking/catch.py. Nothing is ever written to them.
#pragma once

#include <map>
#include <optional>

#include "engine.h"
#include "stream.h"

namespace recorder {

// For each plan that the other side knows, how many executions may pass before it wants another.
// The connection's mutex guards it.
inline std::map<void*, size_t>& executionsToSkip() {
  static auto* const plans = new std::map<void*, size_t>;
  return *plans;
}

inline void introducePlan(void* plan) {
  if (!isChecking()) return;
  const std::lock_guard lock(connection().mutex);
  if (executionsToSkip().try_emplace(plan, 0).second)
    connection().sendLine("engine", field("plan", plan) + engineFields(plan));
}

// Its address may be used again.
inline void forgetPlan(void* descriptor) {
  if (!isChecking()) return;
  const std::lock_guard lock(connection().mutex);
  executionsToSkip().erase(descriptor);
}

inline bool isDue(void* plan) {
  const std::lock_guard lock(connection().mutex);
  size_t& toSkip = executionsToSkip()[plan];
  if (toSkip == 0) return true;
  --toSkip;
  return false;
}

inline cudnnStatus_t executeUnrecorded(cudnnHandle_t handle, void* plan, void* pack) {
  const Unrecorded ours;
  return cudnnBackendExecute(handle, plan, pack);
}

inline void sendDeviceMemory(const Stream& stream, const Request& request) {
  std::vector<char> bytes(request.size);
  const int64_t status = stream.read(bytes.data(), request.address, bytes.size());
  connection().send(&status, sizeof status);
  if (status == CUDA_SUCCESS) connection().send(bytes.data(), bytes.size());
}

// Returns the status of the execution, if the other side asked for one.
inline std::optional<cudnnStatus_t> offerCatch(const Stream& stream, cudnnHandle_t handle,
                                               void* plan, void* pack) {
  // Before the lock: what is queued there may be waiting for another thread's next call to cuDNN.
  const CUresult earlier = stream.wait();

  Connection& other = connection();
  const std::lock_guard lock(other.mutex);
  other.sendLine("catch", field("plan", plan) + field("pack", pack) + field("earlier", earlier));
  std::optional<cudnnStatus_t> executed;
  Request request{};
  while (other.receive(request) && request.verb != Request::kSkip) {
    if (request.verb == Request::kRead) {
      other.send(request.address, request.size);
    } else if (request.verb == Request::kReadDevice) {
      sendDeviceMemory(stream, request);
    } else {
      executed = executeUnrecorded(handle, plan, pack);
      const int64_t statuses[] = {*executed, stream.wait()};
      other.send(statuses, sizeof statuses);
    }
  }
  executionsToSkip()[plan] = request.verb == Request::kSkip ? request.size : SIZE_MAX;
  return executed;
}

inline cudnnStatus_t executeWatched(cudnnHandle_t handle, void* plan, void* pack) {
  introducePlan(plan);
  const Stream stream(handle);
  const bool captured = stream.mayBeCapturing();
  std::optional<cudnnStatus_t> status;
  if (!captured && isDue(plan)) status = offerCatch(stream, handle, plan, pack);
  if (!status) status = executeUnrecorded(handle, plan, pack);
  record("cudnnBackendExecute", field("plan", plan) + field("pack", pack) +
                                    field("captured", captured) + field("status", *status));
  return *status;
}

}  // namespace recorder
