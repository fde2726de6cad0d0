// Asks a plan cache for cuDNN's real plans, and prints each one's source and every warning.

#include "../../common/cudnn/plan_cache.h"

#include <linux/capability.h>
#include <sys/resource.h>
#include <sys/syscall.h>

#include <csignal>
#include <future>
#include <iostream>

#include "../../common/cudnn/convolution.h"
#include "../../common/cudnn/graph.h"
#include "../../common/run/flags.h"
#include "../../common/run/gpu.h"

using namespace course;

namespace {

Plan convolutionPlan(const Target& target, int64_t batch) {
  const ConvolutionShape shape = {.x = {batch, 16, 8, 8}, .w = {16, 16, 3, 3}};
  const auto half = [](int64_t uid, const Dims& dims) {
    return tensor(uid, CUDNN_DATA_HALF, nhwc(dims));
  };
  const Descriptor operation = convolutionForward(convolutionMath(shape), half('x', shape.x),
                                                  half('w', shape.w), half('y', shape.y()));
  return firstPlan(target, operationGraph(target, {operation}), [](const EngineConfig& config) {
    return !config.has(CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION);
  });
}

// A line for each batch size: its source, and whether the plan is that batch size's.
void request(Flags flags, const std::string& profile) {
  const Target target(nullptr, profile);
  PlanCache cache(
      target, size_t(flags.integer("capacity", 4, 0, 99, "")), flags.text("folder", "", ""),
      [](const std::string& text) { std::printf("warning %s\n", oneLine(text).c_str()); });
  for (const int64_t batch : flags.integers("batches", {1}, 1, 99, "")) {
    PlanKey key("convolution", {});
    key.addIntegers("batch", {batch});
    const auto [plan, source] = cache.get(key, [&] {
      Plan built = convolutionPlan(target, batch);
      // cuDNN refuses to serialize a plan that was never finalized, as it does a compiled one here.
      if (flags.has("unserializable"))
        built.descriptor = Descriptor(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
      return built;
    });
    const bool right = flags.has("unserializable") ||
                       serializePlan(plan).find(toString({batch, 16, 8, 8})) != std::string::npos;
    std::printf("source %s\n", right ? std::string(source).c_str() : "wrong");
  }
}

// One key, then keys that differ from it in one thing each.
void printKeys() {
  const auto print = [](const std::string& graph, const PlanPolicy& policy, int64_t uid,
                        cudnnDataType_t type, const Layout& layout, int64_t alignment, double eps) {
    PlanKey key(graph, policy);
    key.addTensor(uid, type, layout, alignment);
    key.addScalar("epsilon", eps);
    std::printf("key %s\n", key.text().c_str());
  };
  const Layout layout = packed({2, 3, 4, 5});
  print("a", {}, 'x', CUDNN_DATA_HALF, layout, 16, 1e-7);
  print("b", {}, 'x', CUDNN_DATA_HALF, layout, 16, 1e-7);
  print("a", {.deterministic = true}, 'x', CUDNN_DATA_HALF, layout, 16, 1e-7);
  print("a", {}, 'y', CUDNN_DATA_HALF, layout, 16, 1e-7);
  print("a", {}, 'x', CUDNN_DATA_BFLOAT16, layout, 16, 1e-7);
  print("a", {}, 'x', CUDNN_DATA_HALF, {{1, 3, 4, 5}, layout.strides}, 16, 1e-7);
  print("a", {}, 'x', CUDNN_DATA_HALF, nhwc(layout.dims), 16, 1e-7);
  print("a", {}, 'x', CUDNN_DATA_HALF, layout, 2, 1e-7);
  print("a", {}, 'x', CUDNN_DATA_HALF, layout, 16, 1e-8);
}

// Replaces one file over and over, and fails unless every read between is one writer's whole text.
void contend(const PlanFolder& folder, char letter) {
  constexpr size_t kBytes = 100'000;
  for (int round = 0; round < 100; ++round) {
    folder.write("key", std::string(kBytes, letter));
    const std::string seen = folder.read("key").value();
    if (seen != std::string(kBytes, seen.at(0))) throw std::runtime_error("a mixed file");
  }
}

// Root ignores permission bits until it gives up its capabilities.
void obeyPermissions() {
  __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, 2> none = {};
  if (syscall(SYS_capset, &header, none.data()) != 0) throw std::runtime_error("capset failed");
}

// A write past `room` bytes fails, as on a full disk, or else kills the process then and there.
void limitFiles(rlim_t room, bool kill) {
  const rlimit size = {room, room}, noCore = {0, 0};
  if (setrlimit(RLIMIT_FSIZE, &size) != 0 || setrlimit(RLIMIT_CORE, &noCore) != 0 ||
      std::signal(SIGXFSZ, kill ? SIG_DFL : SIG_IGN) == SIG_ERR) {
    throw std::runtime_error("cannot limit the size of files");
  }
}

}  // namespace

int main(int argc, char** argv) try {
  Flags flags({argv + 1, argv + argc});
  if (flags.has("keys")) {
    printKeys();
  } else if (flags.has("contend")) {
    contend(PlanFolder(flags.text("folder", "", "")), flags.text("contend", "", "").at(0));
  } else if (flags.has("read")) {
    std::cout << PlanFolder(flags.text("folder", "", "")).read(flags.text("read", "", "")).value();
  } else {
    const std::string profile = Gpu(flags.text("gpu", kDefaultProfile, "")).profileJson();
    if (flags.has("unprivileged")) obeyPermissions();
    if (flags.has("room")) limitFiles(flags.integer("room", 0, 0, 1 << 20, ""), flags.has("kill"));
    std::future<void> other;
    if (flags.has("two-threads")) other = std::async(std::launch::async, request, flags, profile);
    request(flags, profile);
    if (other.valid()) other.get();
  }
  return 0;
} catch (const std::exception& error) {
  return announce(kFail, error.what());
}
