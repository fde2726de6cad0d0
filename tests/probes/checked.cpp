// Programs for `make check` to run: checked CASE [ARGUMENT...]. Those that "execute" do so on the
// pretended GPU; the others are programs on the library.

#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <filesystem>
#include <thread>

#include "../../common/cudnn/convolution.h"
#include "../../common/cudnn/layers.h"
#include "../../common/cudnn/network.h"
#include "../../common/cudnn/plan_json.h"
#include "../pretended_gpu.h"

using namespace course;

namespace {

constexpr int64_t kChannels = 8;

// A 1×1 convolution whose filter is 3 times the identity, so that a kernel has only to triple x.
struct Tripling {
  explicit Tripling(const Target& target, int64_t rows = 4, bool inPlace = false)
      : shape{.x = {1, kChannels, rows, 4}, .w = {kChannels, kChannels, 1, 1}},
        x(target, "x", CUDNN_DATA_HALF, nhwc(shape.x)),
        w(target, "w", CUDNN_DATA_HALF, nhwc(shape.w)),
        y(inPlace ? x : x.another("y")),
        step(planned(target, convolution("tripling", shape, x, w, y).front(),
                     {.precompiledFirst = true})) {
    Array filter(shape.w, 0);
    for (int64_t i = 0; i < kChannels; ++i) filter.values[i * (kChannels + 1)] = 3;
    w.write(filter);
    x.write(Array(shape.x, 1));
  }

  void triple(double errorAtTheEnd = 0) const {
    Array values = x.read();
    for (double& value : values.values) value *= 3;
    values.values.back() += errorAtTheEnd;
    y.write(values);
  }

  void execute(PretendedHandle& handle,
               decltype(&cudnnBackendExecute) function = cudnnBackendExecute) const {
    const cudnnStatus_t status = function(reinterpret_cast<cudnnHandle_t>(&handle),
                                          step.plan().descriptor.raw(), step.ready().pack.raw());
    if (status != handle.status) throw std::runtime_error("the status was changed");
  }

  void execute(int times = 1, double errorAtTheEnd = 0) const {
    PretendedHandle handle = {[&] { triple(errorAtTheEnd); }};
    for (int i = 0; i < times; ++i) execute(handle);
  }

  ConvolutionShape shape;
  DeviceTensor x, w, y;
  Step step;
};

void inPlace(const Target& target) {
  const Tripling layer(target, 4, true);
  layer.execute(3);
  std::printf("y is %g\n", layer.y.read()[0]);
}

void warmUp(const Target& target, double errorAtTheEnd) {
  const Tripling layer(target), neverFed(target, 5);
  for (const Tripling* each : {&layer, &neverFed}) {
    each->x.write(Array(each->shape.x, 0));
    each->execute(5);
  }
  layer.x.write(Array(layer.shape.x, 1));
  layer.execute(20, errorAtTheEnd);
}

void threads() {
  std::vector<std::jthread> running;
  for (const int64_t rows : {1, 2, 1, 2})
    running.emplace_back([rows] { Tripling(Target::withOwnStream(), rows).execute(50); });
}

void children(const Target& target, const char* self) {
  for (const bool isAnotherProgram : {false, true}) {
    if (fork() != 0) continue;
    if (isAnotherProgram) execl(self, self, "right", nullptr);
    Tripling(target, 2).execute();
    _exit(0);
  }
  Tripling(target).execute();
  while (wait(nullptr) > 0) {
  }
}

void unreadable(const Target& target) {
  const Tripling captured(target, 1), later(target, 2), declined(target, 3);
  PretendedHandle capturing = {.kernel = [] {}, .isCapturing = true};
  captured.execute(capturing);
  later.execute(capturing);
  later.execute();
  PretendedHandle declining = {.kernel = [] {}, .status = CUDNN_STATUS_NOT_SUPPORTED};
  declined.execute(declining);
  cudnnScaleTensor(nullptr, nullptr, nullptr, nullptr);  // refused, but a legacy call
}

void tooLarge(const Target& target) {
  const ConvolutionShape shape = {.x = {64, 64, 128, 128}, .w = {64, 64, 1, 1}};
  const DeviceTensor unread(target, "unread", CUDNN_DATA_HALF, packed({8}));
  Step step("too large");
  step.add(convolutionForward(convolutionMath(shape),
                              step.reads(tensor('x', CUDNN_DATA_HALF, nhwc(shape.x)), unread),
                              step.reads(tensor('w', CUDNN_DATA_HALF, nhwc(shape.w)), unread),
                              step.writes(tensor('y', CUDNN_DATA_HALF, nhwc(shape.x)), unread)));
  step = planned(target, step, {.precompiledFirst = true});
  PretendedHandle handle = {[] { std::puts("it ran"); }};
  step.ready().execute(reinterpret_cast<cudnnHandle_t>(&handle));
}

void endBadly(const Target& target, const std::string& how) {
  Tripling(target).execute();
  const Tripling last(target, 2);
  PretendedHandle handle = {[&] {
    if (how == "crash") std::abort();
    handle.error = cudaErrorIllegalAddress;
  }};
  last.execute(handle);
}

// With the plan's graph and configuration gone, and past the preloaded library's names.
void loadedAndLookedUp(const Target& target) {
  Tripling layer(target);
  std::string text = serializePlan(layer.step.plan());
  text += ' ';  // so that the recorder has not seen it
  layer.step.bind(target, loadPlan(target, text));
  void* found = dlsym(dlopen("libcudnn.so.9", RTLD_LAZY), "cudnnBackendExecute");
  PretendedHandle handle = {[&] { layer.triple(); }};
  layer.execute(handle, reinterpret_cast<decltype(&cudnnBackendExecute)>(found));
}

void stubborn(const Target& target) {
  Tripling(target).execute();
  if (fork() == 0) {
    setsid();
    if (fork() != 0) _exit(0);
  }
  std::signal(SIGINT, SIG_IGN);
  std::printf("waiting %d\n", getpid());
  std::fflush(stdout);
  pause();
}

int onTheLibrary(const Target& target, const std::vector<std::string>& words) {
  const Tripling layer(target);
  Kernel doubling = {.onGpu = [](cudaStream_t) {}};
  if (words.at(0) == "twin") doubling.onHost = [&] { layer.x.write(Array(layer.shape.x, 2)); };
  Network network(target, {Step("doubling", doubling), layer.step}, {{.precompiledFirst = true}});
  network.launch();
  std::printf("y is %g in %s\n", layer.y.read()[0], std::filesystem::current_path().c_str());
  for (const std::string& word : words) std::printf("<%s>\n", word.c_str());
  return words.back() == "fail" ? 5 : 0;
}

int runCase(const char* self, const std::string& name, const std::vector<std::string>& words) {
  const Target target = Target::withOwnStream();
  if (name == "library") return onTheLibrary(target, words);
  if (name == "right") Tripling(target).execute(100);
  if (name == "wrong") Tripling(target).execute(1, 0.01);
  if (name == "in-place") inPlace(target);
  if (name == "warm-up") warmUp(target, std::stod(words.at(0)));
  if (name == "threads") threads();
  if (name == "children") children(target, self);
  if (name == "unreadable") unreadable(target);
  if (name == "too-large") tooLarge(target);
  if (name == "crash" || name == "fault") endBadly(target, name);
  if (name == "loaded") loadedAndLookedUp(target);
  if (name == "stubborn") stubborn(target);
  return 0;
}

}  // namespace

int main(int argc, char** argv) {
  try {
    return runCase(argv[0], argv[1], {argv + 2, argv + argc});
  } catch (const std::exception& error) {
    std::puts(error.what());
    return 1;
  }
}
