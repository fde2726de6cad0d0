// The definitions for dropout_layer.h.
#pragma once

#include "../cases/attention_limits.h"
#include "../cases/integer_input.h"
#include "../cudnn/core/inline.h"
#include "dropout_layer.h"

namespace course {

COURSE_INLINE DropoutOptions dropoutFlags(Flags& flags) {
  const Dims q = shapeFlag(flags, "q", {2, 4, 128, 64}, "queries B,H,S,D");
  const AttentionShape shape = {q[0], q[1], q[2], q[2], q[3], q[1], Causal::kTopLeft};
  const int64_t percent = flags.integer("percent", 10, 1, 99, "of the probabilities to drop");
  const bool forwardOnly = flags.toggle("forward-only", "leave out the backward pass");
  requireFits("--q: the mask", shape.scores());
  requireAffordable("the sizes in --q", shape.flops());
  requireWithinLimits("--q", shape, {.operand = 64, .score = 48, .replayedScore = 80});
  if (!forwardOnly && (shape.flops() > 0x1p32 || elementCount(q) > 1 << 23)) {
    throw Invalid(
        "--q: the backward pass's reference ends at 2^32 FLOP and 2^23 elements; "
        "--forward-only goes further");
  }
  return {shape, flags.dataType({CUDNN_DATA_BFLOAT16, CUDNN_DATA_HALF}),
          double(100 - percent) / 100,
          flags.integer("seed", 2026, 0, int64_t{1} << 53, "of the mask"), forwardOnly};
}

COURSE_INLINE DropoutLayer::DropoutLayer(Lesson& lesson, const DropoutOptions& options)
    : AttentionTensors(randomLayer(lesson, options.shape, options.type)),
      keep(options.keep),
      mask(lesson.output("mask", CUDNN_DATA_FLOAT, packed(shape.scores()))),
      seed(integerInput(lesson, "seed", CUDNN_DATA_INT64, {1, 1, 1, 1}, {options.seed})),
      offset(integerInput(lesson, "offset", CUDNN_DATA_INT64, {1, 1, 1, 1}, {0})),
      stored(read()) {}

// Calls visit(position) for the scores that the causal mask leaves. The kernel may skip the others.
template <class Visit>
void forEachVisibleScore(const AttentionShape& shape, const Visit& visit) {
  for (int64_t row = 0; row < elementCount(shape.stats()); ++row) {
    for (int64_t key = 0; key <= row % shape.queries; ++key) visit(row * shape.keys + key);
  }
}

inline double visibleScores(const AttentionShape& shape) {
  return double(elementCount(shape.stats())) * double(shape.queries + 1) / 2;
}

COURSE_INLINE void DropoutLayer::takeMask(Lesson& lesson) {
  const Array written = lesson.hasResults() ? mask.read() : Array(mask.dims(), 1);
  taken = Array(mask.dims());
  double ones = 0, zeros = 0;
  forEachVisibleScore(shape, [&](int64_t i) {
    taken[i] = written[i] == 1;
    ones += taken[i];
    zeros += written[i] == 0;
  });
  if (lesson.hasResults()) {
    lesson.require(ones + zeros == visibleScores(shape), "the mask holds only 0 and 1");
    requireShare(lesson, "ones in the mask", ones / visibleScores(shape), keep);
  }
  expected = {dropoutReference(shape, stored, taken, keep, q.type()),
              attentionReference(shape, stored, q.type()).stats};
  expected.o.fromResults = true;
}

COURSE_INLINE double DropoutLayer::shareOfSameBits() const {
  const Array now = mask.read();
  double same = 0;
  forEachVisibleScore(shape, [&](int64_t i) { same += now[i] == taken[i]; });
  return same / visibleScores(shape);
}

COURSE_INLINE void DropoutLayer::requireShare(Lesson& lesson, const std::string& what, double share,
                                              double probability) const {
  const double allowed = 6 * std::sqrt(probability * (1 - probability) / visibleScores(shape));
  std::printf("%s: %.5f of all; expected %.5f ± %.5f\n", what.c_str(), share, probability, allowed);
  lesson.require(std::abs(share - probability) <= allowed,
                 "the " + what + " are as many as expected");
}

COURSE_INLINE void DropoutLayer::dump(Lesson& lesson, const std::vector<DumpedOutput>& outputs,
                                      const Array& dO) const {
  std::vector<DumpedInput> inputs = dumpedInputs(stored);
  inputs.push_back({"mask", taken});
  if (dO.size() > 0) inputs.push_back({"d_o", dO});
  lesson.dump("causal_attention_with_dropout", {{"scale", shape.scale()}, {"keep", keep}}, inputs,
              outputs);
}

COURSE_INLINE DropoutGradients::DropoutGradients(Lesson& lesson, const DropoutLayer& layer)
    : dO(lesson.input("dO", layer.o.type(), layer.o.layout(), uniform(layer.o.dims(), 2))),
      dq(lesson.output("dq", dO.type(), layer.q.layout())),
      dk(lesson.output("dk", dO.type(), layer.k.layout())),
      dv(lesson.output("dv", dO.type(), layer.v.layout())),
      rowSums(lesson.output("row sums", CUDNN_DATA_FLOAT, layer.stats->layout())),
      accumulator(lesson.output("accumulator", CUDNN_DATA_FLOAT, layer.q.layout())),
      expected(dropoutGradientsReference(layer.shape, layer.stored, dO.read(), layer.taken,
                                         layer.keep, dO.type())) {
  for (Expected* each : {&expected.dq, &expected.dk, &expected.dv}) each->fromResults = true;
  layer.o.write(expected.o);
  layer.stats->write(expected.stats);
}

COURSE_INLINE void DropoutGradients::check(Lesson& lesson, const DropoutLayer& layer) const {
  layer.dump(lesson,
             {{"dq", lesson.check("dQ", dq, expected.dq)},
              {"dk", lesson.check("dK", dk, expected.dk)},
              {"dv", lesson.check("dV", dv, expected.dv)}},
             dO.read());
}

}  // namespace course
