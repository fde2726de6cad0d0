// Preloaded into a program, this sends each of its cuDNN backend calls to
// scripts/course/running/calls.py as a line of JSON, after passing the call on unchanged. The
// record serves the replay, the trace and the graph pictures; cuDNN itself cannot read a graph
// back.

#include <cudnn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <algorithm>
#include <cstdlib>
#include <map>
#include <mutex>
#include <sstream>
#include <string>
#include <string_view>

#include "preloading.h"

namespace {

// A child process must not write into the middle of its parent's record.
int takeSocket() {
  const char* number = std::getenv("COURSE_RECORD_FD");
  if (!number) return -1;
  const int socket = std::atoi(number);
  unsetenv("COURSE_RECORD_FD");
  return fcntl(socket, F_SETFD, FD_CLOEXEC) == 0 ? socket : -1;
}

const int kSocket = takeSocket();
std::mutex socketMutex;
thread_local int depth = 0;  // above 0, the caller is cuDNN itself

bool sendAll(const void* bytes, size_t count) {
  for (const char* at = static_cast<const char*>(bytes); count > 0;) {
    const ssize_t sent = send(kSocket, at, count, MSG_NOSIGNAL);
    if (sent <= 0) return false;
    at += sent;
    count -= size_t(sent);
  }
  return true;
}

bool receiveAll(void* bytes, size_t count) {
  for (char* at = static_cast<char*>(bytes); count > 0;) {
    const ssize_t received = recv(kSocket, at, count, 0);
    if (received <= 0) return false;
    at += received;
    count -= size_t(received);
  }
  return true;
}

std::string field(const char* name, int64_t value) {
  return std::string(",\"") + name + "\":" + std::to_string(value);
}

std::string field(const char* name, const void* address) {
  return field(name, reinterpret_cast<int64_t>(address));
}

std::string bytesField(const void* bytes, size_t count) {
  std::string text = R"(,"bytes":")";
  for (size_t i = 0; bytes && i < count; ++i) {
    const unsigned byte = static_cast<const unsigned char*>(bytes)[i];
    text += {"0123456789abcdef"[byte >> 4], "0123456789abcdef"[byte & 15]};
  }
  return text + '"';
}

std::string hashField(cudnnBackendAttributeType_t type, size_t count, const void* values) {
  if (type != CUDNN_TYPE_CHAR || !values) return "";
  const std::string_view text(static_cast<const char*>(values), count);
  return field("hash", int64_t(std::hash<std::string_view>()(text)));
}

std::string attributeFields(cudnnBackendDescriptor_t descriptor, cudnnBackendAttributeName_t name,
                            cudnnBackendAttributeType_t type, int64_t count, const void* values) {
  const auto elements = size_t(std::max<int64_t>(count, 0));
  // Text can be a whole plan, so only its length and hash are kept.
  const size_t bytes = type == CUDNN_TYPE_CHAR ? 0 : elements * elementBytes(type);
  return field("descriptor", descriptor) + field("attribute", name) + field("type", type) +
         field("count", count) + bytesField(values, bytes) + hashField(type, elements, values);
}

bool sendLine(const char* call, const std::string& fields) {
  const std::string line = std::string(R"({"call":")") + call + '"' + fields + "}\n";
  return sendAll(line.data(), line.size());
}

// For `make mutate`. COURSE_MUTANT is "attribute n bytes": the n-th set of that attribute gets
// those hexadecimal bytes, or with "previous" the descriptor that was last set on the same one.
class Mutation {
 public:
  Mutation() {
    const char* order = std::getenv("COURSE_MUTANT");
    std::string hexadecimal;
    std::istringstream(order ? order : "") >> attribute_ >> *setsLeft_ >> hexadecimal;
    for (size_t i = 0; hexadecimal != "previous" && i < hexadecimal.size(); i += 2) {
      bytes_ += char(std::stoi(hexadecimal.substr(i, 2), nullptr, 16));
    }
  }

  const void* applied(void* owner, int attribute, int type, const void* values) {
    if (depth > 0 || *setsLeft_ <= 0 || kSocket < 0) return values;
    if (attribute == attribute_ && --*setsLeft_ == 0) {
      return bytes_.empty() ? static_cast<const void*>(&previous_[owner]) : bytes_.data();
    }
    if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR && values) {
      previous_[owner] = *static_cast<void* const*>(values);
    }
    return values;
  }

 private:
  int attribute_ = 0;
  // Shared with forked children, since the sets are counted over all of them.
  int* setsLeft_ = static_cast<int*>(
      mmap(nullptr, sizeof(int), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  std::string bytes_;
  std::map<void*, void*> previous_;
};

Mutation mutation;

// Calls the real function of that name, then records it with the fields that describe() returns.
template <class Describe, class... Arguments>
cudnnStatus_t forward(const char* name, const Describe& describe, Arguments... arguments) {
  static void* const real = functionInCudnn(name);
  ++depth;
  const cudnnStatus_t status =
      reinterpret_cast<cudnnStatus_t (*)(Arguments...)>(real)(arguments...);
  if (--depth == 0 && kSocket >= 0) {
    const std::lock_guard lock(socketMutex);
    sendLine(name, describe(status == CUDNN_STATUS_SUCCESS) + field("status", status));
  }
  return status;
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
  values = mutation.applied(descriptor, name, type, values);
  const auto describe = [&](bool ok) {
    return attributeFields(descriptor, name, type, count, ok ? values : nullptr);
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
  return forward(
      __func__, [&](bool) { return field("descriptor", descriptor); }, descriptor);
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t plan,
                                  cudnnBackendDescriptor_t pack) {
  const auto describe = [&](bool) { return field("plan", plan) + field("pack", pack); };
  return forward(__func__, describe, handle, plan, pack);
}

// Called by common/cudnn/replay.h. Asks for a replay, then reads and writes this process's memory
// for the other side until it is done. Returns why the replay failed, or "".
const char* courseReplay(void* plan, void* pack, const int64_t* ranges, int64_t count) {
  enum Verb : int64_t { kRead, kWrite, kDone };
  struct {
    Verb verb;
    char* address;
    size_t bytes;
  } request{};
  thread_local std::string failure;

  const std::lock_guard lock(socketMutex);
  bool connected = sendLine("replay", field("plan", plan) + field("pack", pack) +
                                          bytesField(ranges, size_t(count) * sizeof *ranges));
  while (connected && receiveAll(&request, sizeof request)) {
    if (request.verb == kDone) {
      failure.resize(request.bytes);
      connected = receiveAll(failure.data(), failure.size());
      break;
    }
    connected = request.verb == kRead ? sendAll(request.address, request.bytes)
                                      : receiveAll(request.address, request.bytes);
  }
  return connected && request.verb == kDone ? failure.c_str()
                                            : "the connection to the replay broke";
}

}  // extern "C"
