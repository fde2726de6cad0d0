// The definitions for fp8_attention_layer.h.
#pragma once

#include <bit>
#include "../cases/attention_limits.h"
#include "../cudnn/attention.h"
#include "../cudnn/core/inline.h"
#include "../cudnn/graph.h"
#include "../reference/activations.h"
#include "../reference/low_precision.h"
#include "../run/wiring.h"
#include "fp8_attention_layer.h"

namespace course {

inline constexpr double kLargestFp8 = 448;

COURSE_INLINE Fp8AttentionOptions fp8AttentionFlags(Flags& flags) {
  const AttentionShape shape = attentionFlags(flags, {2, 2, 128, 256, 64});
  if (shape.keys > 1 << 14) {
    throw Invalid("--keys: past 16384, a typical probability times 256 is subnormal in e4m3");
  }
  requireWithinLimits("--q and --keys", shape,
                      {.operand = 32, .headScore = 24, .replayedScore = 64});
  return {shape, flags.toggle("timed-only", "run the first problem alone, for the benchmark")};
}

COURSE_INLINE double scaleFor(double amax) {
  return amax > 0 ? std::exp2(std::floor(std::log2(kLargestFp8 / amax))) : 1;
}

COURSE_INLINE AttentionInputs inputsWithDeviation(const AttentionShape& shape, double deviation) {
  // A scaled score's deviation is the product of the two radii, over 3.
  return {uniform(shape.q(), kInputSeed, 12 * deviation), uniform(shape.kv(), kWeightSeed, 0.25),
          uniform(shape.kv(), 1)};
}

inline DeviceTensor deviceNumber(Lesson& lesson, const std::string& name, double value) {
  DeviceTensor number = lesson.output(name, CUDNN_DATA_FLOAT, packed({1, 1, 1, 1}));
  number.write(oneNumber(value));
  return number;
}

COURSE_INLINE Fp8AttentionLayer::Fp8AttentionLayer(Lesson& lesson, const AttentionShape& shape)
    : shape(shape),
      q(lesson.output("q", CUDNN_DATA_FP8_E4M3, packed(shape.q()))),
      k(lesson.output("k", CUDNN_DATA_FP8_E4M3, packed(shape.kv()))),
      v(lesson.output("v", CUDNN_DATA_FP8_E4M3, packed(shape.kv()))),
      o(lesson.output("o", CUDNN_DATA_FP8_E4M3, packed(shape.q()))),
      descaleQ(deviceNumber(lesson, "descale of q", 1)),
      descaleK(deviceNumber(lesson, "descale of k", 1)),
      descaleV(deviceNumber(lesson, "descale of v", 1)),
      scaleP(deviceNumber(lesson, "scale of p", scaleFor(1))),  // no probability is larger
      descaleP(deviceNumber(lesson, "descale of p", 1 / scaleFor(1))),
      scaleO(deviceNumber(lesson, "scale of o", scaleFor(1))),
      amaxP(deviceNumber(lesson, "amax of p", 0)),
      amaxO(deviceNumber(lesson, "amax of o", 0)) {
  load(inputsWithDeviation(shape, 2));
  for (const DeviceTensor& input : {q, k, v}) lesson.printOnce(inputLine(input));
}

inline void storeScaled(Array values, const DeviceTensor& stored, const DeviceTensor& descale) {
  const double scale = scaleFor(amaxOf(values));
  for (double& value : values.values) value *= scale;
  stored.write(values);
  descale.write(oneNumber(1 / scale));
}

COURSE_INLINE void Fp8AttentionLayer::load(const AttentionInputs& real) const {
  storeScaled(real.q, q, descaleQ);
  storeScaled(real.k, k, descaleK);
  storeScaled(real.v, v, descaleV);
}

COURSE_INLINE Fp8AttentionInputs Fp8AttentionLayer::read() const {
  return {{q.read(), k.read(), v.read()},
          descaleQ.read()[0],
          descaleK.read()[0],
          descaleV.read()[0],
          scaleP.read()[0]};
}

COURSE_INLINE void Fp8AttentionLayer::clearAmaxes() const {
  amaxP.write(oneNumber(0));
  amaxO.write(oneNumber(0));
}

inline Expected scaledAndSaturated(const Expected& real, double scale) {
  return propagate(times(real, scale), "", [](Bounded x, const Index&) -> Bounded {
    return {std::clamp(x.value, -kLargestFp8, kLargestFp8), x.error};
  });
}

COURSE_INLINE Fp8Outcome Fp8AttentionLayer::check(Lesson& lesson, const std::string& label,
                                                  bool delayed) const {
  const Expected real = fp8AttentionReference(shape, read());
  Expected scaled = scaledAndSaturated(real, scaleO.read()[0]);
  scaled.fromResults = delayed;
  Fp8Outcome outcome = {lesson.check(label, o, scaled), {}};
  if (real.sample.whole()) {
    outcome.amaxO = lesson.check(label + ", amax of O", amaxO, amaxOf(real));
  } else {
    lesson.printOnce("skipped: the amax of O, since its check needs every output's reference");
  }
  if (!lesson.hasResults()) return outcome;

  // With three bits, the bound of one output is wide. Taken together, the errors mostly cancel.
  const double budget = 2 * numberType(CUDNN_DATA_FP8_E4M3).roundoff;
  lesson.require(relativeError(outcome.o.result, scaled) <= budget,
                 label + " is within 2·u as a whole");
  // A kernel may take this amax before it divides by the row's sum, and with four bits of headroom.
  const double largestP = amaxP.read()[0];
  lesson.require(0.5 / double(shape.keys) <= largestP && largestP <= 16,
                 label + " has an amax of P that a softmax can have");
  return outcome;
}

COURSE_INLINE void Fp8AttentionLayer::dump(Lesson& lesson, const Fp8Outcome& outcome) const {
  std::vector<DumpedOutput> outputs = {{"o", outcome.o}};
  if (outcome.amaxO) outputs.push_back({"amax", *outcome.amaxO});
  lesson.dump("fp8_attention", {{"scale", shape.scale()}, {"scale_o", scaleO.read()[0]}},
              dumpedInputs(read().real()), outputs);
}

COURSE_INLINE Array Fp8AttentionLayer::step(Lesson& lesson, const std::string& label,
                                            const BoundPlan& bound, bool delayed) const {
  clearAmaxes();
  bound.run();
  dump(lesson, check(lesson, label, delayed));
  Array real = o.read();
  const double scale = scaleO.read()[0];
  for (double& value : real.values) value /= scale;
  return real;
}

COURSE_INLINE void Fp8AttentionLayer::checkOnSigns(Lesson& lesson, const BoundPlan& bound) const {
  if (!std::has_single_bit(uint64_t(shape.keys)) || shape.keys > 1 << 13) {
    std::puts("skipped: the exact check, which needs a power of two of keys, up to 8192");
    return;
  }
  const AttentionInputs inputs = {Array(shape.q()), signs(shape.kv(), kWeightSeed),
                                  signs(shape.kv(), 1)};
  load(inputs);
  bound.run();
  Expected exact = times(attentionReference(shape, inputs, q.type()).o, scaleO.read()[0]);
  exact.exact = true;
  exact.derivation = {"none: every weight is 1, and sums of ±1 are exact in any order"};
  dump(lesson, {lesson.check("fp8 on ±1", o, exact), {}});
}

COURSE_INLINE Bf16Attention::Bf16Attention(Lesson& lesson, const Target& target,
                                           const AttentionShape& shape)
    : layer_(randomLayer(lesson, shape, CUDNN_DATA_BFLOAT16)), graph_{shape} {
  Wiring wiring;
  const Descriptor q = wiring.reads('q', layer_.q), kT = wiring.readsTransposed('k', layer_.k);
  const Descriptor v = wiring.reads('v', layer_.v), o = wiring.writes('o', layer_.o);
  const Descriptor stats = wiring.writes('l', *layer_.stats);
  const Descriptor s = scaledScores(graph_, q, kT, {});
  weightedValues(graph_, softmaxWithStats(graph_, s, stats, CUDNN_DATA_BFLOAT16), v, o, {});
  bound_.emplace(lesson, target, firstPlan(target, operationGraph(target, graph_.operations)),
                 wiring.inputs, wiring.outputs, graph_.constants);
}

COURSE_INLINE Array Bf16Attention::step(Lesson& lesson, const std::string& label,
                                        const AttentionInputs& inputs) const {
  layer_.q.write(inputs.q);
  layer_.k.write(inputs.k);
  layer_.v.write(inputs.v);
  bound_->run();
  AttentionJudge(layer_).check(lesson, label);
  return layer_.o.read();
}

}  // namespace course
