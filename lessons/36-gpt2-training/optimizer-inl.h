// The definitions for optimizer.h.
#pragma once

#include "../../common/cudnn/core/inline.h"
#include "../../common/gpt2/eights.h"
#include "optimizer.h"

namespace course::gpt2 {

inline constexpr int kNormTeams = 1024;

struct SumSquares {
  const PackedEight* gradients;
  float* partial;
  int eights;

  __host__ __device__ void operator()(const Team& team) const {
    float sum = 0;
    for (int i = team.index * team.size + team.rank; i < eights; i += kNormTeams * team.size) {
      const Eight numbers = unpacked(gradients[i]);
      for (int j = 0; j < 8; ++j) sum += numbers[j] * numbers[j];
    }
    sum = team.sum(sum);
    if (team.rank == 0) partial[team.index] = sum;
  }
};

// One team.
struct SumTotals {
  const float *losses, *partial;
  Totals* totals;
  int rows;

  __host__ __device__ void operator()(const Team& team) const {
    float loss = 0, squares = 0;
    for (int i = team.rank; i < rows; i += team.size) loss += losses[i];
    for (int i = team.rank; i < kNormTeams; i += team.size) squares += partial[i];
    const Totals sums = {team.sum(loss), sqrtf(team.sum(squares))};
    if (team.rank == 0) *totals = sums;
  }
};

inline constexpr int kEightsForTeam = 256;

struct AdamW {
  const PackedEight* gradients;
  const Totals* totals;
  const Schedule* schedule;
  Eight *master, *means, *squares;
  PackedEight* weights;
  int eights, decayedEights;

  __host__ __device__ void update(int i) const {
    const auto [rate, meanCorrection, squareCorrection] = *schedule;
    const float clip = fminf(1, kLargestNorm / (totals->norm + kClipEpsilon));
    const float kept = i < decayedEights ? 1 - rate * kWeightDecay : 1;
    const float gain = rate / meanCorrection, unbias = 1 / squareCorrection;
    const Eight gradient = unpacked(gradients[i]);
    Eight weight = master[i], mean = means[i], square = squares[i];
    for (int j = 0; j < 8; ++j) {
      const float g = clip * gradient[j];
      mean[j] = kMeanDecay * mean[j] + (1 - kMeanDecay) * g;
      square[j] = kSquareDecay * square[j] + (1 - kSquareDecay) * g * g;
      weight[j] = kept * weight[j] - gain * mean[j] / (sqrtf(unbias * square[j]) + kAdamEpsilon);
    }
    master[i] = weight;
    means[i] = mean;
    squares[i] = square;
    weights[i] = packedFrom(weight);
  }

  __host__ __device__ void operator()(const Team& team) const {
    for (int own = team.rank; own < kEightsForTeam; own += team.size) {
      const int i = team.index * kEightsForTeam + own;
      if (i < eights) update(i);
    }
  }
};

COURSE_INLINE DeviceTensor floatTensor(Lesson& lesson, const std::string& name, const Dims& dims) {
  return lesson.output(name, CUDNN_DATA_FLOAT, packed(dims));
}

COURSE_INLINE Optimizer::Optimizer(Lesson& lesson, const Shape& shape)
    : master(floatTensor(lesson, "master weights", {shape.parameters()})),
      shape_(shape),
      means_(floatTensor(lesson, "means", {shape.parameters()})),
      squares_(floatTensor(lesson, "squares", {shape.parameters()})),
      schedule_(floatTensor(lesson, "schedule", {sizeof(Schedule) / sizeof(float)})),
      partial_(floatTensor(lesson, "partial sums", {kNormTeams})),
      totals_(floatTensor(lesson, "totals", {sizeof(Totals) / sizeof(float)})) {}

COURSE_INLINE void Optimizer::load(const Checkpoint& checkpoint) const {
  upload(master, checkpoint.weights);
  if (checkpoint.means.empty()) {
    means_.buffer().fill(std::byte{0}, 0, means_.bytes());
    squares_.buffer().fill(std::byte{0}, 0, squares_.bytes());
  } else {
    upload(means_, checkpoint.means);
    upload(squares_, checkpoint.squares);
  }
}

COURSE_INLINE Checkpoint Optimizer::save() const {
  return {.shape = shape_,
          .weights = download<float>(master),
          .means = download<float>(means_),
          .squares = download<float>(squares_)};
}

COURSE_INLINE void Optimizer::set(const Schedule& schedule) const {
  upload(schedule_, std::vector{schedule});
}

COURSE_INLINE Totals Optimizer::totals() const { return download<Totals>(totals_).front(); }

COURSE_INLINE Step Optimizer::addUp(const DeviceTensor& losses, const Weights& gradients) const {
  const SumSquares first = {elementsOf(gradients.flat), elementsOf<float>(partial_),
                            int(shape_.parameters() / 8)};
  const SumTotals second = {elementsOf<float>(losses), first.partial, elementsOf<Totals>(totals_),
                            int(elementCount(losses.dims()))};
  const Kernel both = inTurn(inTeams(kNormTeams, 256, first), inTeams(1, kLargestTeam, second));
  return {"loss and norm", both, {gradients.flat, losses}, {totals_}};
}

COURSE_INLINE Step Optimizer::update(const Weights& gradients, const Weights& weights) const {
  const AdamW kernel = {.gradients = elementsOf(gradients.flat),
                        .totals = elementsOf<Totals>(totals_),
                        .schedule = elementsOf<Schedule>(schedule_),
                        .master = elementsOf<Eight>(master),
                        .means = elementsOf<Eight>(means_),
                        .squares = elementsOf<Eight>(squares_),
                        .weights = elementsOf(weights.flat),
                        .eights = int(shape_.parameters() / 8),
                        .decayedEights = int(shape_.matrixElements() / 8)};
  const int64_t teams = (kernel.eights + kEightsForTeam - 1) / kEightsForTeam;
  Step step = kernelStep("AdamW", teams, kEightsForTeam, kernel,
                         {gradients.flat, master, means_, squares_, totals_, schedule_},
                         {weights.flat, master, means_, squares_});
  step.advances = true;
  return step;
}

}  // namespace course::gpt2
