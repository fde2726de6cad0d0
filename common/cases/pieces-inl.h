// The definitions for pieces.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "../cudnn/layers.h"
#include "../run/own_kernels.h"
#include "../support/table.h"
#include "pieces.h"

namespace course {
namespace pieces {

inline Dims operandDims(const Descriptor& operation, Descriptor::Name operand) {
  const Descriptor& tensor = operation.settings().at(operand).linked.at(0);
  return tensor.settings().at(CUDNN_ATTR_TENSOR_DIMENSIONS).as<int64_t>();
}

// A convolution and its two gradients have the same products.
inline int64_t productsOf(const Descriptor& operation) {
  const auto ofConvolution = [&](Descriptor::Name y, Descriptor::Name w) {
    const Dims filters = operandDims(operation, w);
    return elementCount(operandDims(operation, y)) * elementCount(filters) / filters[0];
  };
  switch (operation.type()) {
    case CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR:
      return elementCount(operandDims(operation, CUDNN_ATTR_OPERATION_MATMUL_CDESC)) *
             operandDims(operation, CUDNN_ATTR_OPERATION_MATMUL_ADESC).back();
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR:
      return ofConvolution(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y,
                           CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_W);
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR:
      return ofConvolution(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY,
                           CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_W);
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR:
      return ofConvolution(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DY,
                           CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_DW);
    default:
      return 0;
  }
}

// A captured cudaMemcpyAsync is slower than a kernel.
struct CopyEights {
  const PackedEight* from;
  PackedEight* to;

  __host__ __device__ void operator()(int i) const { to[i] = from[i]; }
};

// The steps of one name, over all the blocks.
struct Piece {
  std::string name, engine;
  int count = 0;
  double microseconds = 0, floor = 0;
};

}  // namespace pieces

COURSE_INLINE Work workOf(const Step& step) {
  double flops = 0;
  for (const Descriptor& operation : step.operations())
    flops += 2 * double(pieces::productsOf(operation));
  return {flops, bytesMoved(step.inputs()) + bytesMoved(step.outputs())};
}

COURSE_INLINE Work measuredCeilings(Lesson& lesson, const DeviceTensor& data) {
  constexpr int64_t kSide = 8192;
  const DeviceTensor a = data.view("a", packed({1, kSide, kSide}));
  const DeviceTensor c = lesson.output("c", a.type(), a.layout());
  const Step multiply = linear("a large matmul", a, a.transposed(), c);
  const pieces::CopyEights body = {elementsOf(a), elementsOf(c)};
  const Step copy("a large copy", inThreads(kSide * kSide / 8, body), {a}, {c});

  const auto microseconds = [&](const Step& step) {
    return timeOf(lesson, step.name(), planned(lesson.target(), step)).value();
  };
  const Work ceilings = {workOf(multiply).flops / microseconds(multiply),
                         workOf(copy).bytes / microseconds(copy)};
  std::printf("ceilings: %.0f TFLOP/s and %.2f TB/s\n", ceilings.flops / 1e6, ceilings.bytes / 1e6);
  return ceilings;
}

// A floor is the longer of a step's arithmetic and of its traffic. A step whose operands stay in
// the L2 cache can beat it.
COURSE_INLINE void printPieces(const Lesson& lesson, const std::string& title, const Steps& steps,
                               const Work& ceilings, Work (*workIn)(const Step&)) {
  using pieces::Piece;
  const std::vector<double> times = stepMicroseconds(lesson.gpu().stream(), steps);
  std::vector<Piece> all;
  for (size_t i = 0; i < steps.size(); ++i) {
    const Step& step = steps[i];
    auto piece = std::ranges::find(all, step.name(), &Piece::name);
    if (piece == all.end()) piece = all.insert(piece, Piece{step.name(), engineText(step)});
    const auto [flops, bytes] = workIn(step);
    ++piece->count;
    piece->microseconds += times[i];
    piece->floor += std::max(flops / ceilings.flops, bytes / ceilings.bytes);
  }
  Table table(title, {"piece", "times", "engine", "µs in all", "floor", "over the floor"});
  for (const auto& [name, engine, count, microseconds, floor] : all) {
    table.add({name, std::to_string(count), engine, cell(microseconds, "%.0f"), cell(floor, "%.0f"),
               floor >= 1 ? cell(microseconds / floor, "%.2f") : "-"});
  }
  table.print();
}

COURSE_INLINE double freeGigabytes() {
  size_t free = 0, total = 0;
  COURSE_CHECK(cudaMemGetInfo(&free, &total));
  return double(free) / 1e9;
}

}  // namespace course
