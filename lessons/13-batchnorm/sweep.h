// --sweep N: seeded random batch norms, forward and backward, built by cudnn/norm.h.
#pragma once

#include "../../common/cases/sweep_tally.h"
#include "../../common/cudnn/norm.h"
#include "../../common/reference/norms.h"
#include "../../common/run/steps.h"

namespace course {

// One problem's memory and reference. The data is drawn as in the lesson.
class SweptBatchNorm {
 public:
  SweptBatchNorm(Lesson& lesson, SweepTally& sweep, cudnnDataType_t type, const Layout& whole,
                 const Layout& channels)
      : lesson_(lesson),
        sweep_(sweep),
        channels_(channels),
        x_(sweep.input("x", type, whole, uniform(whole.dims, kInputSeed, 2, 1))),
        scale_(channelInput("scale", 2, 1)),
        mean_(channelOutput("mean")),
        invStd_(channelOutput("invStd")),
        xValues_(x_.read()),
        reference_({.statistics = channels.dims, .epsilon = kVarianceEpsilon, .onePass = true},
                   xValues_) {}

  void forward() const {
    const DeviceTensor bias = channelInput("bias", 3, 0);
    const DeviceTensor oldMean = channelInput("running mean", 4, 0);
    const DeviceTensor oldVariance = channelInput("running variance", 5, 1);
    const DeviceTensor y = lesson_.output("y", x_.type(), x_.layout());
    const DeviceTensor nextMean = channelOutput("next mean");
    const DeviceTensor nextVariance = channelOutput("next variance");
    Step step("training");
    const RunningStatistics running = {.factor = step.scalar('f', kFactor),
                                       .mean = step.reads('r', oldMean),
                                       .variance = step.reads('v', oldVariance),
                                       .nextMean = step.writes('R', nextMean),
                                       .nextVariance = step.writes('V', nextVariance)};
    step.add(normForward(CUDNN_BATCH_NORM, CUDNN_NORM_FWD_TRAINING,
                         {.x = step.reads('x', x_),
                          .scale = step.reads('s', scale_),
                          .y = step.writes('y', y),
                          .bias = step.reads('b', bias),
                          .epsilon = step.scalar('e', kVarianceEpsilon),
                          .mean = step.writes('m', mean_),
                          .invStd = step.writes('i', invStd_),
                          .running = running}));
    run(lesson_, planned(lesson_.target(), step));

    const FrozenNorm old = {scale_.read(), bias.read(), oldMean.read(), oldVariance.read(),
                            kVarianceEpsilon};
    lesson_.dump("batch_norm_training", {{"epsilon", kVarianceEpsilon}, {"momentum", kFactor}},
                 {{"x", xValues_},
                  {"scale", old.scale},
                  {"bias", old.bias},
                  {"mean", old.mean},
                  {"variance", old.variance}},
                 {{"y", check(y, reference_.y(old.scale, old.bias))},
                  {"mean", check(mean_, reference_.mean())},
                  {"inv_std", check(invStd_, reference_.invStd())},
                  {"next_mean", check(nextMean, reference_.runningMean(old.mean, kFactor))},
                  {"next_variance",
                   check(nextVariance, reference_.runningVariance(old.variance, kFactor))}});
  }

  // Reads the statistics that forward() saved.
  void backward() const {
    const DeviceTensor dy =
        sweep_.input("dy", x_.type(), x_.layout(), uniform(x_.dims(), 6, 1, 0.25));
    const DeviceTensor dx = lesson_.output("dx", x_.type(), x_.layout());
    const DeviceTensor dscale = channelOutput("dscale"), dbias = channelOutput("dbias");
    Step step("backward");
    step.add(normBackward(CUDNN_BATCH_NORM, {.x = step.reads('x', x_),
                                             .dy = step.reads('Y', dy),
                                             .scale = step.reads('s', scale_),
                                             .mean = step.reads('m', mean_),
                                             .invStd = step.reads('i', invStd_),
                                             .dx = step.writes('X', dx),
                                             .dscale = step.writes('S', dscale),
                                             .dbias = step.writes('B', dbias)}));
    step = planned(lesson_.target(), step);
    run(lesson_, step);
    const Array random = dy.read();
    dumpBackward(random, {{"dx", check(dx, reference_.dx(random, scale_.read()))},
                          {"dscale", check(dscale, reference_.dscale(random, channels_.dims))},
                          {"dbias", check(dbias, reference_.dbias(random, channels_.dims))}});

    const Array ones = signs(dy.dims(), 7);
    dy.write(ones);
    run(lesson_, step);
    const Expected counted = reference_.scaledDbias(ones, channels_.dims);
    dumpBackward(ones, {{"dbias", sweep_.check("dbias on ±1", dbias, counted)}});
  }

 private:
  static constexpr float kVarianceEpsilon = 1e-5F, kFactor = 0.1F;

  DeviceTensor channelInput(const std::string& name, uint32_t seed, double centre) const {
    return sweep_.input(name, CUDNN_DATA_FLOAT, channels_,
                        uniform(channels_.dims, seed, 0.5, centre));
  }

  DeviceTensor channelOutput(const std::string& name) const {
    return lesson_.output(name, CUDNN_DATA_FLOAT, channels_);
  }

  Checked check(const DeviceTensor& output, Expected expected) const {
    return sweep_.check(output.name(), output, std::move(expected));
  }

  void dumpBackward(const Array& dy, const std::vector<DumpedOutput>& outputs) const {
    lesson_.dump("batch_norm_backward", {{"epsilon", kVarianceEpsilon}},
                 {{"x", xValues_}, {"scale", scale_.read()}, {"dy", dy}}, outputs);
  }

  Lesson& lesson_;
  SweepTally& sweep_;
  Layout channels_;
  DeviceTensor x_, scale_, mean_, invStd_;
  Array xValues_;
  NormReference reference_;  // holds on to xValues_
};

// Three in four have channels in eights, which the kernels load at once. One in four is a long
// batch of tiny images, whose sums many blocks share.
inline Dims randomImages(Lcg& generator) {
  const auto upTo = [&](int64_t most) { return 1 + generator.below(most); };
  const int64_t unit = upTo(4) == 1 ? 1 : 8;
  if (upTo(4) == 1) return {1 + upTo(70'000), unit * upTo(2), 1, upTo(2)};
  return {1 + upTo(8), unit * upTo(12), upTo(15), upTo(15)};
}

inline void sweepBatchNorms(Lesson& lesson, int64_t count) {
  constexpr std::array kTypes = {CUDNN_DATA_HALF, CUDNN_DATA_BFLOAT16, CUDNN_DATA_FLOAT};
  SweepTally sweep(lesson);
  Lcg generator(kInputSeed);
  for (int64_t i = 0; i < count; ++i) {
    const Dims x = randomImages(generator);
    const cudnnDataType_t type = kTypes[size_t(generator.below(std::ssize(kTypes)))];
    const Flags::LayoutMaker layout = generator.below(2) == 0 ? nhwc : packed;
    const std::string flags = formatted("--x %s --dtype %s --layout %s", commaSeparated(x).c_str(),
                                        numberType(type).name(), layout == nhwc ? "nhwc" : "nchw");
    sweep.attempt(flags, type, [&] {
      const SweptBatchNorm norm(lesson, sweep, type, layout(x), layout({1, x[1], 1, 1}));
      norm.forward();
      norm.backward();
    });
  }
  sweep.finish();
}

}  // namespace course
