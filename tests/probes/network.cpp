// Step, Network and the layers, with nothing but the library. Prints `name: value` lines.
//
//   network CASE [PROFILE'S JSON]

#include "../../common/cudnn/network.h"

#include <cmath>
#include <iostream>

#include "../../common/cudnn/layers.h"
#include "../../common/cudnn/pointwise.h"

using namespace course;

namespace {

template <class Value>
void tell(const std::string& name, const Value& value) {
  std::cout << name << ": " << value << '\n';
}

void tellRefusal(const std::string& name, const std::function<void()>& attempt) {
  try {
    attempt();
    tell(name, "accepted");
  } catch (const std::exception& error) {
    tell(name, error.what());
  }
}

void tellValues(const std::string& name, const DeviceTensor& tensor) {
  std::cout << name << ": " << toString(tensor.dims());
  for (const double value : tensor.read().values) std::cout << ' ' << value;
  std::cout << '\n';
}

// Of -1, 0 and 1, so that every sum is exact.
DeviceTensor filled(const Target& target, const Layout& layout) {
  static uint32_t state = 1;
  DeviceTensor tensor(target, "tensor", CUDNN_DATA_HALF, layout);
  Array values(layout.dims);
  for (double& value : values.values) {
    state = state * 1'664'525 + 1'013'904'223;
    value = double((state >> 16) % 3) - 1;
  }
  tensor.write(values);
  return tensor;
}

DeviceTensor constant(const Target& target, const std::string& name, double value) {
  DeviceTensor tensor(target, name, CUDNN_DATA_HALF, nhwc({1, 8, 2, 2}));
  tensor.write(Array(tensor.dims(), value));
  return tensor;
}

Step scaled(const DeviceTensor& x, float factor, const DeviceTensor& y) {
  Step step("scale");
  step.add(pointwise(CUDNN_POINTWISE_MUL, step.reads('x', x), step.scalar('a', factor),
                     step.writes('y', y)));
  return step;
}

void oneStep(const Target& target) {
  const DeviceTensor x = constant(target, "x", 3), y = constant(target, "y", 0);
  Step step = scaled(x, 2, y);
  tellRefusal("unbound", [&] { step.launch(); });
  step = planned(target, step);
  tell("before the launch", y.read()[0]);
  tellRefusal("launch", [&] { step.launch(); });
  tell("after it", y.read()[0]);

  Step copy = step;
  copy.rebind('x', constant(target, "another x", 5));
  tellRefusal("copy's launch", [&] { copy.launch(); });
  tell("rebound", y.read()[0]);
  tellRefusal("one UID twice", [&] { step.reads('x', y); });
  tellRefusal("another layout", [&] { step.rebind('x', x.view("flat", packed({32}))); });
  tellRefusal("another type", [&] { step.set('a', 1.0); });
}

// Each launch of `next` counts, so one too many shows.
void wholeNetwork(const Target& target) {
  const DeviceTensor x = constant(target, "x", 1), t = constant(target, "t", 0);
  const DeviceTensor y = constant(target, "y", 0), beside = constant(target, "beside", 0);
  Step forked = scaled(t, 5, beside), next = scaled(y, 1, x);
  forked.forks = true;
  next.joins = true;
  PlanCache cache(target, 8);
  Network network(target, {scaled(x, 2, t), forked, scaled(t, 1, y), next}, {.cache = &cache});
  tell("built", cache.count("built"));
  tell("shared", cache.count("memory"));
  tell("untouched", x.read()[0]);
  for (int i = 0; i < 3; ++i) network.launch();
  tell("after three launches", x.read()[0]);
  tell("beside", beside.read()[0]);
  network.steps().front().set('a', 3.0F);
  for (int i = 0; i < 2; ++i) network.launch();
  tell("after two with another scalar", x.read()[0]);
  tell("has a graph", network.nodeCount() > 0);
}

Steps convolved(const Target& target, const ConvolutionShape& shape,
                const Epilogue& epilogue = {}) {
  return convolution("convolution", shape, filled(target, nhwc(shape.x)),
                     filled(target, nhwc(shape.w)), filled(target, nhwc(shape.y())), epilogue);
}

void keys(const Target& target) {
  const ConvolutionShape before = {.x = {1, 8, 6, 6}, .w = {8, 8, 3, 3}, .prePad = {1, 1}};
  const ConvolutionShape dilated = {before.x, before.w, {2, 2}, {2, 2}, {1, 1}, {2, 2}};
  PlanCache cache(target, 8);
  const Network first(target, {convolved(target, before), convolved(target, dilated)},
                      {.cache = &cache});
  tell("built for equal tensors", cache.count("built"));

  const int64_t engine = first.steps().front().engine();
  const auto isAnother = [&](const EngineConfig& config) { return config.engineIndex != engine; };
  const Network second(target, convolved(target, before), {{.wanted = isAnother}, &cache});
  tell("heeds its filter", second.steps().front().engine() != engine);
}

// Each sample is slower than the last, which in the finals favours the second plan.
void tuning(const Target& target) {
  const ConvolutionShape shape = {.x = {1, 8, 6, 6}, .w = {8, 8, 3, 3}};
  const Step step = convolved(target, shape).front();
  const Array live = step.tensor('y').read();
  double microseconds = 100;
  const Timer timer = [&](const Target&, const Launch&) { return microseconds *= 1.1; };
  const Step tuned = planned(
      target, step,
      {.policy = {.candidates = 3}, .precompiledFirst = true, .tune = true, .timer = timer});
  tell("first plan won", tuned.plan().descriptor.raw() == tuned.firstRanked->descriptor.raw());
  tell("output untouched", step.tensor('y').read().values == live.values);

  // A plan for another graph over the same tensors stands for a wrong one.
  const Step relu = convolved(target, shape, {.activation = CUDNN_POINTWISE_RELU_FWD}).front();
  const Plan wrong = choosePlan(target, relu, {}).winner;
  const Tuner tuner(target, step);
  tell("right agrees", tuner.agree(tuned.plan(), *tuned.firstRanked));
  tell("wrong agrees", tuner.agree(wrong, tuned.plan()));
  step.tensor('x').write(Array(shape.x, 0));
  tell("wrong agrees on zeros", tuner.agree(wrong, tuned.plan()));
}

void noRoomForScratch(const Target& target) {
  const auto allocate = [&](const std::string& name, int64_t bytes) {
    if (name == "scratch") throw CudaError(cudaErrorMemoryAllocation, name, CallSite::here());
    return target.allocate(name, bytes);
  };
  const Target full(target.stream(), target.isGpu() ? "" : profileOf(target), {allocate});
  const Step step = convolved(full, {.x = {1, 8, 6, 6}, .w = {8, 8, 3, 3}}).front();
  const Choice choice = choosePlan(full, step, {.policy = {.candidates = 2}, .tune = true});
  tell("first plan won", choice.winner.descriptor.raw() == choice.firstRanked->descriptor.raw());
}

void tellLayer(const Target& target, const Steps& steps, const DeviceTensor& y) {
  y.fillWithNan();
  Network(target, steps).launch();
  tell("steps", steps.size());
  tellValues("y", y);
}

void convolutionWith(const Target& target, const ConvolutionShape& shape, const Dims& addend) {
  const DeviceTensor x = filled(target, nhwc(shape.x)), w = filled(target, nhwc(shape.w));
  const DeviceTensor y = filled(target, nhwc(shape.y()));
  const Epilogue epilogue = {filled(target, nhwc(shape.bias())), filled(target, nhwc(addend)),
                             CUDNN_POINTWISE_RELU_FWD};
  tellLayer(target, convolution("layer", shape, x, w, y, epilogue), y);
  tellValues("x", x);
  tellValues("w", w);
  tellValues("bias", *epilogue.bias);
  tellValues("residual", *epilogue.residual);
}

void linearWith(const Target& target, const Dims& rows, const Dims& addend) {
  const DeviceTensor x = filled(target, packed(rows)), y = filled(target, packed(rows));
  const DeviceTensor w = filled(target, packed({16, 16})).transposed();
  const Epilogue epilogue = {filled(target, packed({16})), filled(target, packed(addend)),
                             CUDNN_POINTWISE_RELU_FWD};
  tellLayer(target, linear("layer", x, w, y, epilogue), y);
  tellValues("x", x);
  tellValues("w", w);
  tellValues("bias", *epilogue.bias);
  tellValues("residual", *epilogue.residual);
}

void runCase(const Target& target, const std::string& name) {
  const ConvolutionShape image = {.x = {2, 8, 5, 6}, .w = {16, 8, 3, 3}, .prePad = {1, 1}};
  const ConvolutionShape sound = {.x = {2, 8, 12}, .w = {16, 8, 3}, .prePad = {1}};
  if (name == "step") oneStep(target);
  if (name == "network") wholeNetwork(target);
  if (name == "keys") keys(target);
  if (name == "tuning") tuning(target);
  if (name == "no-room") noRoomForScratch(target);
  if (name == "conv-whole") convolutionWith(target, image, image.y());
  if (name == "conv-per-image") convolutionWith(target, image, {2, 16, 1, 1});
  if (name == "conv-per-position") convolutionWith(target, image, {1, 16, 5, 6});
  if (name == "conv-1d") convolutionWith(target, sound, sound.y());
  if (name == "conv-1d-per-position") convolutionWith(target, sound, {1, 16, 12});
  if (name == "linear-matrix") linearWith(target, {8, 16}, {8, 16});
  if (name == "linear-batch") linearWith(target, {3, 8, 16}, {3, 8, 16});
  if (name == "linear-per-position") linearWith(target, {3, 8, 16}, {8, 16});
}

}  // namespace

int main(int argc, char** argv) {
  try {
    cudaStream_t created = nullptr;
    if (argc < 3) COURSE_CHECK(cudaStreamCreate(&created));
    const std::unique_ptr<CUstream_st, Release<cudaStreamDestroy>> stream(created);
    runCase(Target(created, argc < 3 ? "" : argv[2]), argv[1]);
    return 0;
  } catch (const std::exception& error) {
    tell("failed", error.what());
    return 1;
  }
}
