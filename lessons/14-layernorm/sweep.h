// --sweep N: seeded random layer norms and RMS norms, forward and backward, built by cudnn/norm.h.
#pragma once

#include "../../common/cases/sweep_tally.h"
#include "../../common/cudnn/norm.h"
#include "../../common/reference/norms.h"
#include "../../common/run/steps.h"

namespace course {

// One problem's memory and reference. The data is drawn as in the lesson.
class SweptRowNorm {
 public:
  SweptRowNorm(Lesson& lesson, SweepTally& sweep, cudnnBackendNormMode_t mode, int64_t rows,
               int64_t columns, cudnnDataType_t type, cudnnDataType_t weights)
      : lesson_(lesson),
        sweep_(sweep),
        mode_(mode),
        x_(input("x", type, uniform({rows, columns, 1, 1}, kInputSeed, 2, 1))),
        scale_(input("scale", weights, uniform({1, columns, 1, 1}, 2, 0.5, 1))),
        bias_(input("bias", weights, uniform({1, columns, 1, 1}, 3, 0.5, 0))),
        mean_(lesson.output("mean", CUDNN_DATA_FLOAT, nhwc({rows, 1, 1, 1}))),
        invStd_(outputLike("invStd", mean_)),
        xValues_(x_.read()),
        scaleValues_(scale_.read()),
        biasValues_(centred() ? bias_.read() : Array()),
        reference_({mean_.dims(), kVarianceEpsilon, centred()}, xValues_) {}

  void forward() const {
    const DeviceTensor y = outputLike("y", x_);
    Step step("forward");
    NormForwardTensors tensors = {.x = step.reads('x', x_),
                                  .scale = step.reads('s', scale_),
                                  .y = step.writes('y', y),
                                  .epsilon = step.scalar('e', kVarianceEpsilon),
                                  .invStd = step.writes('i', invStd_)};
    if (centred()) {
      tensors.bias = step.reads('b', bias_);
      tensors.mean = step.writes('m', mean_);
    }
    step.add(normForward(mode_, CUDNN_NORM_FWD_TRAINING, tensors));
    run(lesson_, planned(lesson_.target(), step));
    dump(nullptr, {{"y", check(y, reference_.y(scaleValues_, biasValues_))},
                   {"inv_std", check(invStd_, reference_.invStd())}});
    if (centred()) dump(nullptr, {{"mean", check(mean_, reference_.mean())}});
  }

  // Reads the statistics that forward() saved.
  void backward() const {
    const DeviceTensor dy = input("dy", x_.type(), uniform(x_.dims(), 6, 1, 0.25));
    const DeviceTensor dx = outputLike("dx", x_);
    const DeviceTensor dscale = outputLike("dscale", scale_), dbias = outputLike("dbias", scale_);
    Step step("backward");
    NormBackwardTensors tensors = {.x = step.reads('x', x_),
                                   .dy = step.reads('Y', dy),
                                   .scale = step.reads('s', scale_),
                                   .invStd = step.reads('i', invStd_),
                                   .dx = step.writes('X', dx),
                                   .dscale = step.writes('S', dscale)};
    if (centred()) {
      tensors.mean = step.reads('m', mean_);
      tensors.dbias = step.writes('B', dbias);
    }
    step.add(normBackward(mode_, tensors));
    step = planned(lesson_.target(), step);
    run(lesson_, step);
    const Array random = dy.read();
    dump(&random, {{"dx", check(dx, reference_.dx(random, scaleValues_))},
                   {"dscale", check(dscale, reference_.dscale(random, dscale.dims()))}});
    if (!centred()) return;
    dump(&random, {{"dbias", check(dbias, reference_.dbias(random, dbias.dims()))}});

    const Array ones = signs(dy.dims(), 7);
    dy.write(ones);
    run(lesson_, step);
    const Expected counted = reference_.exactDbias(ones, dbias.dims());
    dump(&ones, {{"dbias", sweep_.check("dbias on ±1", dbias, counted)}});
  }

 private:
  static constexpr float kVarianceEpsilon = 1e-5F;

  bool centred() const { return mode_ == CUDNN_LAYER_NORM; }

  DeviceTensor input(const std::string& name, cudnnDataType_t type, const Array& values) const {
    return sweep_.input(name, type, nhwc(values.dims), values);
  }

  DeviceTensor outputLike(const std::string& name, const DeviceTensor& model) const {
    return lesson_.output(name, model.type(), model.layout());
  }

  Checked check(const DeviceTensor& output, Expected expected) const {
    return sweep_.check(output.name(), output, std::move(expected));
  }

  // `dy` is null in a forward pass.
  void dump(const Array* dy, const std::vector<DumpedOutput>& outputs) const {
    std::vector<DumpedInput> inputs = {{"x", xValues_}, {"scale", scaleValues_}};
    if (centred()) inputs.push_back({"bias", biasValues_});
    if (dy) inputs.push_back({"dy", *dy});
    lesson_.dump(centred() ? "layer_norm" : "rms_norm", {{"epsilon", kVarianceEpsilon}}, inputs,
                 outputs);
  }

  Lesson& lesson_;
  SweepTally& sweep_;
  cudnnBackendNormMode_t mode_;
  DeviceTensor x_, scale_, bias_, mean_, invStd_;
  Array xValues_, scaleValues_, biasValues_;
  NormReference reference_;  // holds on to xValues_
};

// Half have columns in eights. One in four has many short rows, and as many have a few long ones.
inline Dims randomRows(Lcg& generator) {
  const auto upTo = [&](int64_t most) { return 1 + generator.below(most); };
  const int64_t unit = upTo(2) == 1 ? 1 : 8, kind = upTo(4);
  const int64_t rows = upTo(kind == 1 ? 5000 : (kind == 2 ? 8 : 200));
  const int64_t mostColumns = kind == 1 ? 64 : (kind == 2 ? 16'384 : 1024);
  return {rows, unit * (1 + upTo(mostColumns / unit))};
}

// Layer norm and RMS norm, in turns.
inline void sweepRowNorms(Lesson& lesson, int64_t count) {
  constexpr std::array kTypes = {CUDNN_DATA_HALF, CUDNN_DATA_BFLOAT16, CUDNN_DATA_FLOAT};
  SweepTally sweep(lesson);
  Lcg generator(kInputSeed);
  for (int64_t i = 0; i < count; ++i) {
    const cudnnBackendNormMode_t mode = i % 2 == 0 ? CUDNN_LAYER_NORM : CUDNN_RMS_NORM;
    const Dims x = randomRows(generator);
    const cudnnDataType_t type = kTypes[size_t(generator.below(std::ssize(kTypes)))];
    const bool fp32Weights = generator.below(3) == 0;
    const cudnnDataType_t weights = fp32Weights ? CUDNN_DATA_FLOAT : type;
    const std::string flags =
        formatted("--x %s --dtype %s%s", commaSeparated(x).c_str(), numberType(type).name(),
                  fp32Weights ? " --fp32-weights" : "");
    sweep.attempt(flags, type, [&] {
      const SweptRowNorm norm(lesson, sweep, mode, x[0], x[1], type, weights);
      norm.forward();
      norm.backward();
    });
  }
  sweep.finish();
}

}  // namespace course
