// Tunes one of ResNet's layers with scripted times and results, and prints what was chosen.

#include "../../common/cudnn/agreement.h"
#include "../../common/cudnn/layers.h"
#include "../../lessons/26-resnet50/other_tunings.h"
#include "probe.h"

using namespace course;
using namespace course::resnet;

namespace {

// Stands in for the GPU. The first plan that it meets takes 100 µs.
struct Script {
  double second = 0, others = 0;
  bool onlyOnce = false;  // the second plan's first time is a fluke
  bool wrong = false;     // the second plan gives other results

  std::vector<cudnnBackendDescriptor_t> met = {};  // a tuning keeps all its plans alive
  double microseconds = 0;                         // of the last launch
  std::shared_ptr<Buffer> scratch = {};

  size_t placeOf(cudnnBackendDescriptor_t plan) const {
    return size_t(std::ranges::find(met, plan) - met.begin());
  }

  std::shared_ptr<Buffer> allocate(const std::string& name, int64_t bytes) {
    auto buffer = std::make_shared<Buffer>(name, bytes, std::nullopt);
    if (name == "scratch") scratch = buffer;
    return buffer;
  }

  void launch(cudnnBackendDescriptor_t plan, cudnnBackendDescriptor_t /*pack*/) {
    const size_t place = placeOf(plan);
    const bool isNew = place == met.size();
    if (isNew) met.push_back(plan);
    microseconds = place == 1 && (isNew || !onlyOnce) ? second : others;
    if (place == 0) microseconds = 100;
    constexpr std::byte kAboutOne{0x3C}, kAboutTwo{0x40};  // in both halves of an fp16 number
    scratch->fill(wrong && place == 1 ? kAboutTwo : kAboutOne, 0, scratch->bytes());
  }
};

void printAgreement(const char* name, double value) {
  std::printf("%s: %s\n", name, nearlyEqual({1, value}, {1, 2}, kType) ? "agree" : "differ");
}

void tuneLayer(Flags& flags, Dump& /*dump*/) {
  const auto number = [&](const char* name, int64_t fallback) {
    return double(flags.integer(name, fallback, 0, 1000, ""));
  };
  Script script;
  const Target target(nullptr, Gpu(kDefaultProfile).profileJson(),
                      {.allocate = std::bind_front(&Script::allocate, &script),
                       .replay = std::bind_front(&Script::launch, &script)});
  const ConvolutionShape shape = {.x = {64, 64, 56, 56}, .w = {64, 64, 3, 3}, .prePad = {1, 1}};
  const auto half = [&](const Dims& dims) { return DeviceTensor(target, "", kType, nhwc(dims)); };
  const Step step = convolution("3x3", shape, half(shape.x), half(shape.w), half(shape.y()))[0];

  Planning planning = {.policy = {.candidates = 32, .workspaceBytes = 256 << 20},
                       .wanted = sumsProducts,
                       .precompiledFirst = true,
                       .tune = true,
                       .searchKnobs = false,
                       .milliseconds = 400};
  choosePlan(target, step, planning);  // loading cuDNN must not use up the round's budget
  planning.timer = [&](const Target&, const Launch& launch) {
    launch();
    return script.microseconds;
  };

  const bool wrong = flags.toggle("wrong", "");
  script = {number("second", 200), 200, flags.toggle("only-once", ""), wrong};
  const Plan winner = choosePlan(target, step, planning).winner;
  const std::array names = {"first", "second"};
  std::printf("winner: %s\n", names.at(script.placeOf(winner.descriptor.raw())));

  if (const double others = number("further", 0); others > 0) {
    // As on a warm start, the search begins from a plan that was read back.
    const Plan loaded = loadPlan(target, serializePlan(winner));
    script = {others, others, false, wrong};
    const Plan further = tunedFurther(target, step, planning, loaded, number("floor", 90));
    const bool kept = script.placeOf(further.descriptor.raw()) == 0;
    std::printf("further: %s\n", kept ? "kept" : "replaced");
    std::printf("plans tried further: %zu\n", script.met.size() - 1);
  }

  printAgreement("rounded", 2 + 0x1p-9);
  printAgreement("off", 2.02);
  printAgreement("nan", std::nan(""));
}

}  // namespace

int main(int argc, char** argv) { return runProbe(argc, argv, tuneLayer); }
