// The definitions for profile.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "../run/steps.h"
#include "../support/table.h"
#include "profile.h"
#include "teams.h"

namespace course::gpt2 {

COURSE_INLINE Network untunedNetwork(Lesson& lesson, const Steps& steps) {
  PlanCache cache = openPlanCache(lesson);
  return {lesson.target(), steps, networkOptions(lesson.gpu(), cache)};
}

COURSE_INLINE void timeUntuned(Lesson& lesson, const std::string& label, const Steps& steps) {
  const std::string name = label + ", untuned";
  const Network network = untunedNetwork(lesson, steps);
  std::printf("%s: %.1f µs\n", name.c_str(), timeOf(lesson, name, network.steps()).value());
}

// ---- A step's work ----

inline Dims operandDims(const Descriptor& operation, Descriptor::Name operand) {
  const Descriptor& tensor = operation.settings().at(operand).linked.at(0);
  return tensor.settings().at(CUDNN_ATTR_TENSOR_DIMENSIONS).as<int64_t>();
}

// Of its matmuls. Attention with several queries is causal here, which spares it half.
inline double flopsOf(const Step& step) {
  double flops = 0;
  for (const Descriptor& operation : step.operations()) {
    if (operation.type() != CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR) continue;
    const Dims a = operandDims(operation, CUDNN_ATTR_OPERATION_MATMUL_ADESC);
    const Dims c = operandDims(operation, CUDNN_ATTR_OPERATION_MATMUL_CDESC);
    flops += 2 * double(elementCount(c) * a.back());
  }
  const bool isCausal = step.name().starts_with("attention") && step.tensor('q').dims()[2] > 1;
  return isCausal ? flops / 2 : flops;
}

inline double bytesIn(const std::vector<Step::Operand>& operands) {
  double bytes = 0;
  for (const auto& [uid, memory] : operands)
    bytes += double(elementCount(memory.dims()) * numberType(memory.type()).bytes);
  return bytes;
}

// Each operand moves once. The embedding reads only as much of its tables as it writes.
inline double trafficOf(const Step& step) {
  const double written = bytesIn(step.outputs());
  return written + (step.name() == "embedding" ? written : bytesIn(step.inputs()));
}

// ---- The ceilings ----

inline constexpr int kCopiedByTeam = 256;

// A captured cudaMemcpyAsync is slower than a kernel.
struct CopyEights {
  const PackedEight* from;
  PackedEight* to;

  __host__ __device__ void operator()(const Team& team) const {
    const int first = team.index * kCopiedByTeam;
    for (int i = team.rank; i < kCopiedByTeam; i += team.size) to[first + i] = from[first + i];
  }
};

inline double rateOf(Lesson& lesson, const Step& step, double work) {
  const Network network = untunedNetwork(lesson, step);
  return work / timeOf(lesson, step.name(), network.steps()).value();
}

COURSE_INLINE Ceilings measuredCeilings(Lesson& lesson, const Weights& weights) {
  constexpr int64_t kSide = 8192;
  const DeviceTensor a = weights.flat.view("a", packed({1, kSide, kSide}));
  const DeviceTensor c = matrix(lesson, "c", kSide, kSide);
  const Step multiply = linear("a large matmul", a, a.transposed(), c);
  const int64_t teams = kSide * kSide / 8 / kCopiedByTeam;
  const Step copy = kernelStep("a large copy", teams, kCopiedByTeam,
                               CopyEights{elementsOf(a), elementsOf(c)}, {a}, {c});

  const Ceilings ceilings = {rateOf(lesson, multiply, flopsOf(multiply)),
                             rateOf(lesson, copy, trafficOf(copy))};
  std::printf("ceilings: %.0f TFLOP/s and %.2f TB/s\n", ceilings.flops / 1e6, ceilings.bytes / 1e6);
  return ceilings;
}

// ---- The profile ----

// The steps of one name, over all the blocks.
struct Piece {
  std::string name, engine;
  int count = 0;
  double microseconds = 0, floor = 0;
};

// A floor is the longer of a step's arithmetic and of its traffic. A step whose operands stay in
// the L2 cache can beat it.
COURSE_INLINE void printProfile(const Lesson& lesson, const std::string& title, const Steps& steps,
                                const Ceilings& ceilings) {
  const std::vector<double> times = stepMicroseconds(lesson.gpu().stream(), steps);
  std::vector<Piece> pieces;
  for (size_t i = 0; i < steps.size(); ++i) {
    const Step& step = steps[i];
    auto piece = std::ranges::find(pieces, step.name(), &Piece::name);
    if (piece == pieces.end()) piece = pieces.insert(piece, Piece{step.name(), engineText(step)});
    ++piece->count;
    piece->microseconds += times[i];
    piece->floor += std::max(flopsOf(step) / ceilings.flops, trafficOf(step) / ceilings.bytes);
  }
  Table table(title, {"piece", "times", "engine", "µs in all", "floor", "over the floor"});
  for (const auto& [name, engine, count, microseconds, floor] : pieces) {
    table.add({name, std::to_string(count), engine, cell(microseconds, "%.0f"), cell(floor, "%.0f"),
               floor >= 1 ? cell(microseconds / floor, "%.2f") : "-"});
  }
  table.print();
}

}  // namespace course::gpt2
