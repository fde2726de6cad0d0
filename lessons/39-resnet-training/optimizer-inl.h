// The definitions for optimizer.h.
#pragma once

#include "../../common/cudnn/core/inline.h"
#include "halves.h"
#include "optimizer.h"

namespace course::training {

// The vectors' gradients are fp32 already.
__host__ __device__ inline Eight unpacked(const Eight& numbers) { return numbers; }

template <class Stored>
struct FindOverflow {
  const Stored* gradients;
  LossScale* state;

  __host__ __device__ void operator()(int i) const {
    const Eight gradient = unpacked(gradients[i]);
    for (int j = 0; j < 8; ++j) {
      if (!std::isfinite(gradient[j])) state->overflowed = 1;  // every writer writes the same
    }
  }
};

template <class Stored>
struct Descend {
  const Stored* gradients;
  const LossScale* state;
  const float* rate;
  Eight *speeds, *weights;
  PackedEight* copies = nullptr;  // in fp16, for the convolutions

  __host__ __device__ void operator()(int i) const {
    if (state->overflowed != 0) return;
    const float unscale = 1 / state->scale;
    const Eight gradient = unpacked(gradients[i]);
    Eight speed = speeds[i], weight = weights[i];
    for (int j = 0; j < 8; ++j) {
      speed[j] = kMomentum * speed[j] + unscale * gradient[j];
      weight[j] -= *rate * speed[j];
    }
    speeds[i] = speed;
    weights[i] = weight;
    if (copies) copies[i] = packedFrom(weight);
  }
};

// An overflow may have begun in the forward pass, so the running statistics wait for the verdict.
struct KeepStatistics {
  const Eight* next;
  const LossScale* state;
  Eight* running;

  __host__ __device__ void operator()(int i) const {
    if (state->overflowed == 0) running[i] = next[i];
  }
};

struct AdjustScale {
  LossScale* state;

  __host__ __device__ void operator()(int /*only*/) const {
    auto [scale, overflowed, cleanSteps, skippedSteps] = *state;
    if (overflowed != 0) {
      *state = {fmaxf(scale / 2, 1), 0, 0, skippedSteps + 1};
    } else if (cleanSteps + 1 == kCleanStepsToGrow) {
      *state = {scale * 2, 0, 0, skippedSteps};
    } else {
      state->cleanSteps = cleanSteps + 1;
    }
  }
};

inline DeviceTensor zeros(Lesson& lesson, const std::string& name, const Dims& dims,
                          cudnnDataType_t type = CUDNN_DATA_FLOAT) {
  return {lesson.target(), name, type, packed(dims)};
}

COURSE_INLINE Optimizer::Optimizer(Lesson& lesson, const Architecture& net)
    : filters(zeros(lesson, "filters", {net.weights}, kType)),
      dFilters(zeros(lesson, "dFilters", {net.weights}, kType)),
      masterFilters(zeros(lesson, "master filters", {net.weights})),
      vectors(zeros(lesson, "scales and biases", {2, net.channels})),
      dVectors(zeros(lesson, "dVectors", {2, net.channels})),
      running(zeros(lesson, "running statistics", {2, net.channels})),
      nextRunning(zeros(lesson, "next running statistics", {2, net.channels})),
      filterSpeeds(zeros(lesson, "filters' speeds", {net.weights})),
      vectorSpeeds(zeros(lesson, "vectors' speeds", {2, net.channels})),
      scaling(zeros(lesson, "loss scale", {sizeof(LossScale) / sizeof(float)})),
      rate_(zeros(lesson, "rate", {1})) {}

COURSE_INLINE Filters Optimizer::filtersOf(const LayerShape& layer) const {
  const Layout layout = nhwc(layer.shape.w);
  return {layer.shape, filters.view("w", layout, layer.firstWeight),
          dFilters.view("dw", layout, layer.firstWeight)};
}

COURSE_INLINE NormParameters Optimizer::normOf(const LayerShape& layer) const {
  const auto row = [&](const DeviceTensor& all, int64_t index) {
    const int64_t first = index * all.dims()[1] + layer.firstChannel;
    return all.view(all.name(), nhwc(layer.shape.bias()), first);
  };
  return {.scale = row(vectors, 0),
          .bias = row(vectors, 1),
          .dScale = row(dVectors, 0),
          .dBias = row(dVectors, 1),
          .runningMean = row(running, 0),
          .runningVariance = row(running, 1),
          .nextMean = row(nextRunning, 0),
          .nextVariance = row(nextRunning, 1)};
}

COURSE_INLINE void Optimizer::load(const Parameters& start) const {
  const auto writeRows = [](const DeviceTensor& to, const Array& first, const Array& second) {
    to.view(to.name(), packed(first.dims)).write(first);
    to.view(to.name(), packed(second.dims), first.size()).write(second);
  };
  filters.write(start.filters);
  masterFilters.write(start.filters);
  writeRows(vectors, start.scales, start.biases);
  for (const DeviceTensor& statistics : {running, nextRunning})
    writeRows(statistics, Array(start.scales.dims, 0), Array(start.scales.dims, 1));
  for (const DeviceTensor& speeds : {filterSpeeds, vectorSpeeds})
    speeds.buffer().fill(std::byte{0}, 0, speeds.bytes());
}

COURSE_INLINE void Optimizer::setLossScale(double scale) const {
  Array state(scaling.dims());
  state[0] = scale;
  scaling.write(state);
}

COURSE_INLINE LossScale Optimizer::lossScale() const {
  const Array state = scaling.read();
  return {float(state[0]), float(state[1]), float(state[2]), float(state[3])};
}

COURSE_INLINE Steps Optimizer::steps() const {
  auto* state = elementsOf<LossScale>(scaling);
  const float* rate = elementsOf<float>(rate_);
  const FindOverflow<PackedEight> inFilters = {elementsOf(dFilters), state};
  const FindOverflow<Eight> inVectors = {elementsOf<Eight>(dVectors), state};
  const Descend<PackedEight> ofFilters = {.gradients = inFilters.gradients,
                                          .state = state,
                                          .rate = rate,
                                          .speeds = elementsOf<Eight>(filterSpeeds),
                                          .weights = elementsOf<Eight>(masterFilters),
                                          .copies = elementsOf(filters)};
  const Descend<Eight> ofVectors = {.gradients = inVectors.gradients,
                                    .state = state,
                                    .rate = rate,
                                    .speeds = elementsOf<Eight>(vectorSpeeds),
                                    .weights = elementsOf<Eight>(vectors)};
  const KeepStatistics keep = {elementsOf<Eight>(nextRunning), state, elementsOf<Eight>(running)};

  const int many = eightsIn(filters), few = eightsIn(vectors);
  Steps steps = {
      Step("find overflow", inTurn(inThreads(many, inFilters), inThreads(few, inVectors)),
           {dFilters, dVectors}),
      Step("SGD", inTurn(inThreads(many, ofFilters), inThreads(few, ofVectors)),
           {dFilters, filterSpeeds, masterFilters}, {filterSpeeds, masterFilters, filters}),
      Step("keep statistics", inThreads(few, keep), {nextRunning, running}, {running}),
      Step("adjust the scale", inThreads(1, AdjustScale{state}), {scaling}, {scaling})};
  for (Step& step : steps) step.advances = true;
  return steps;
}

}  // namespace course::training
