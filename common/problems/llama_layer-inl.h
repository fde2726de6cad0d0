// The definitions for llama_layer.h.
#pragma once

#include "../cases/attention_limits.h"
#include "../cases/attention_problem.h"
#include "../cudnn/attention.h"
#include "../cudnn/core/inline.h"
#include "../cudnn/norm.h"
#include "../reference/matmul.h"
#include "../reference/norms.h"
#include "llama_layer.h"

namespace course {

COURSE_INLINE LlamaOptions llamaFlags(Flags& flags) {
  const Dims x = shapeFlag(flags, "x", {2, 48, 256}, "input B,S,width");
  const int64_t heads = flags.integer("heads", 4, 1, 1 << 10, "heads of Q");
  const int64_t kvHeads =
      flags.integer("kv-heads", heads % 2 == 0 ? heads / 2 : heads, 1, heads, "heads of K and V");
  const LlamaShape shape = {
      x[0],  x[1],    x[2],
      heads, kvHeads, flags.integer("hidden", 512, 8, 1 << 16, "width inside SwiGLU")};
  const bool wholeOnly = flags.toggle("whole-only", "check the layer's output, and not each step");
  if (shape.length < 2) throw Invalid("--x: a sequence needs 2 tokens or more");
  if (shape.width % (16 * heads) != 0) {
    throw Invalid(
        "--x and --heads: each head needs a multiple of 16, so that each half starts at 16 bytes");
  }
  if (heads % kvHeads != 0) throw Invalid("--kv-heads must divide --heads");
  if (shape.hidden % 8 != 0) throw Invalid("--hidden must be a multiple of 8");

  const std::string all = "--x and --hidden";
  const int64_t widest = std::max(shape.hidden, 3 * shape.width);
  requireFits(all + ": a step's output", {shape.tokens(), widest});
  requireFits(all + ": a matrix", {shape.width, widest});
  const double weights =
      double(shape.width) * double(3 * shape.hidden + 2 * (shape.width + kvHeads * shape.dim()));
  if (2 * weights * double(shape.tokens()) + shape.attention().flops() > 0x1p41) {
    throw Invalid(all + " ask for more than the limit of 2^41 FLOP");
  }
  const double outputs = double(shape.tokens() * widest);
  const double scores = double(shape.length) * double(shape.length);
  const double replayed = replayIsListening() ? 64 * scores * double(shape.batch * heads) : 0;
  requireMemory(all, 32 * weights + (wholeOnly ? 48 : 112) * outputs + 48 * scores + replayed, 1);
  requireLaunchable("--x", shape.attention());
  return {shape, flags.toggle("tune", "autotune every graph"), wholeOnly};
}

inline constexpr cudnnDataType_t kLlamaType = CUDNN_DATA_BFLOAT16;

// Scaled so that the outputs are as large as the inputs. Column-major, as PyTorch keeps them.
inline DeviceTensor llamaMatrix(Lesson& lesson, const std::string& name, int64_t inputs,
                                int64_t outputs, uint32_t seed) {
  const Layout layout = transposed(packed({1, outputs, inputs}), 1, 2);
  return lesson.input(name, kLlamaType, layout,
                      uniform(layout.dims, seed, std::sqrt(3 / double(inputs))));
}

inline DeviceTensor llamaScale(Lesson& lesson, const std::string& name, int64_t width,
                               uint32_t seed) {
  return lesson.input(name, kLlamaType, packed({1, width, 1, 1}),
                      uniform({1, width, 1, 1}, seed, 0.5, 1));
}

inline DeviceTensor angleTable(Lesson& lesson, const std::string& name, const LlamaShape& shape,
                               double (*function)(double)) {
  const int64_t pairs = shape.dim() / 2;
  Array table({shape.tokens(), 1, pairs});
  for (int64_t i = 0; i < table.size(); ++i) {
    table[i] = function(rotaryAngle(i / pairs % shape.length, i % pairs, shape.dim()));
  }
  return lesson.input(name, CUDNN_DATA_FLOAT, packed(table.dims), table);
}

inline DeviceTensor tokenRows(Lesson& lesson, const std::string& name, const LlamaShape& shape,
                              int64_t width) {
  return lesson.output(name, kLlamaType, packed({1, shape.tokens(), width}));
}

COURSE_INLINE LlamaLayer::LlamaLayer(Lesson& lesson, const StepPlanner& planner,
                                     const LlamaOptions& options)
    : shape(options.shape),
      checksSteps(!options.wholeOnly),
      x(lesson.input("x", kLlamaType, packed({1, shape.tokens(), shape.width}),
                     uniform({1, shape.tokens(), shape.width}, kInputSeed))),
      scale1(llamaScale(lesson, "first scale", shape.width, 1)),
      wQkv(llamaMatrix(lesson, "Wqkv", shape.width, shape.width + 2 * shape.kvHeads * shape.dim(),
                       2)),
      wOut(llamaMatrix(lesson, "Wout", shape.width, shape.width, 3)),
      scale2(llamaScale(lesson, "second scale", shape.width, 4)),
      wGate(llamaMatrix(lesson, "Wgate", shape.width, shape.hidden, 5)),
      wUp(llamaMatrix(lesson, "Wup", shape.width, shape.hidden, 6)),
      wDown(llamaMatrix(lesson, "Wdown", shape.hidden, shape.width, 7)),
      cos(angleTable(lesson, "cos", shape, std::cos)),
      sin(angleTable(lesson, "sin", shape, std::sin)),
      normed1(tokenRows(lesson, "first norm", shape, shape.width)),
      qkv(tokenRows(lesson, "qkv", shape, wQkv.dims()[2])),
      turned(tokenRows(lesson, "turned", shape, shape.width + shape.kvHeads * shape.dim())),
      attended(tokenRows(lesson, "attended", shape, shape.width)),
      middle(tokenRows(lesson, "middle", shape, shape.width)),
      normed2(tokenRows(lesson, "second norm", shape, shape.width)),
      gate(tokenRows(lesson, "gate", shape, shape.hidden)),
      up(tokenRows(lesson, "up", shape, shape.hidden)),
      hidden(tokenRows(lesson, "hidden", shape, shape.hidden)),
      y(tokenRows(lesson, "y", shape, shape.width)),
      lesson_(&lesson),
      planner_(&planner),
      attention_{shape.attention()} {}

COURSE_INLINE PlannedStep LlamaLayer::rmsNorm(const std::string& name, const DeviceTensor& input,
                                              const DeviceTensor& scale,
                                              const DeviceTensor& output) {
  const Layout asRows = packed({shape.tokens(), shape.width, 1, 1});
  const DeviceTensor rows = input.view("rows", asRows), normed = output.view("rows", asRows);
  Wiring wiring;
  const Descriptor norm = normForward(CUDNN_RMS_NORM, CUDNN_NORM_FWD_INFERENCE,
                                      {.x = wiring.reads('x', rows),
                                       .scale = wiring.reads('g', scale),
                                       .y = wiring.writes('y', normed),
                                       .epsilon = wiring.scalar('e', 4, epsilon_)});
  PlannedStep step = planner_->plan(name, {norm}, wiring);
  step.bound.run();
  if (!checksSteps) return step;

  const Array values = rows.read(), factors = scale.read();
  const NormReference reference({{shape.tokens(), 1, 1, 1}, epsilon_, false}, values);
  lesson_->dump("rms_norm", {{"epsilon", epsilon_}}, {{"x", values}, {"scale", factors}},
                {{"y", lesson_->check(name, normed, ofResults(reference.y(factors, {})))}});
  return step;
}

// No note says whether an epilogue gets the sum in fp32, so it is charged one rounding.
inline Expected roundedProduct(const Array& x, const Array& w, const NumericalNotes& notes) {
  return storedAs(kLlamaType, withinBound(matmulReference(x, w), kLlamaType, notes));
}

COURSE_INLINE PlannedStep LlamaLayer::linear(const std::string& name, const DeviceTensor& input,
                                             const DeviceTensor& weights,
                                             const DeviceTensor& output,
                                             const std::optional<DeviceTensor>& residual) const {
  PlannedStep step = planner_->linear(name, input, weights, output, residual);
  step.bound.run();
  if (!checksSteps) return step;

  const Array a = input.read(), b = weights.read();
  const Array addend = residual ? residual->read() : Array({1, 1, 1});
  const Expected expected =
      residual ? plus(roundedProduct(a, b, step.bound.notes()), addend)
               : withinBound(matmulReference(a, b), kLlamaType, step.bound.notes());
  lesson_->dump("matmul_plus", {}, {{"a", a}, {"b", b}, {"addend", addend}},
                {{"c", lesson_->check(name, output, ofResults(expected))}});
  return step;
}

// Some heads of every token in `rows`, from the `first` on, as (B, heads, S, D). Nothing is copied.
inline DeviceTensor headsIn(const DeviceTensor& rows, const Dims& dims, int64_t first) {
  const int64_t token = rows.dims()[2], dim = dims[3];
  return rows.view(rows.name(), {dims, {dims[2] * token, dim, token, 1}}, first * dim);
}

COURSE_INLINE PlannedStep LlamaLayer::attention() {
  const AttentionShape& sizes = attention_.shape;
  const AttentionTensors heads = {
      sizes, headsIn(turned, sizes.q(), 0), headsIn(turned, sizes.kv(), shape.heads),
      headsIn(qkv, sizes.kv(), shape.heads + shape.kvHeads), headsIn(attended, sizes.q(), 0)};
  Wiring wiring;
  const Descriptor q = wiring.reads('q', heads.q), kT = wiring.readsTransposed('k', heads.k);
  const Descriptor v = wiring.reads('v', heads.v), o = wiring.writes('o', heads.o);
  const Descriptor s = causalMask(attention_, scaledScores(attention_, q, kT, {}), {});
  const Descriptor stats = attention_.edge(CUDNN_DATA_FLOAT, sizes.stats());
  weightedValues(attention_, softmaxWithStats(attention_, s, stats, kLlamaType), v, o, {});
  wiring.scalars = attention_.constants;
  PlannedStep step = planner_->plan("attention", attention_.operations, wiring);
  step.bound.run();
  if (!checksSteps) return step;

  AttentionJudge judge(heads);
  judge.expected.o.fromResults = true;
  judge.check(*lesson_, step.name);
  return step;
}

COURSE_INLINE void LlamaLayer::checkSwiGlu(const std::string& label,
                                           const PlannedSteps& steps) const {
  if (!checksSteps) return;
  NumericalNotes notes;
  for (const PlannedStep& step : steps)
    notes.insert(notes.end(), step.bound.notes().begin(), step.bound.notes().end());
  const Array input = normed2.read(), gateWeights = wGate.read(), upWeights = wUp.read();
  const Expected expected = productOf(siluOf(roundedProduct(input, gateWeights, notes)),
                                      roundedProduct(input, upWeights, notes));
  lesson_->dump("swiglu", {}, {{"x", input}, {"gate", gateWeights}, {"up", upWeights}},
                {{"y", lesson_->check(label, hidden, ofResults(expected))}});
}

COURSE_INLINE void LlamaLayer::checkWhole() const {
  const Array input = x.read();
  const LlamaWeights w = {scale1.read(), wQkv.read(), wOut.read(), scale2.read(),
                          wGate.read(),  wUp.read(),  wDown.read()};
  const Checked checked =
      lesson_->check("whole layer", y, llamaReference(shape, input, w, kLlamaType));
  lesson_->dump("llama_layer",
                {{"batch", shape.batch},
                 {"heads", shape.heads},
                 {"scale", attention_.shape.scale()},
                 {"epsilon", epsilon_},
                 {"base", kRotaryBase}},
                {{"x", input},
                 {"scale1", w.scale1},
                 {"qkv", w.qkv},
                 {"out", w.out},
                 {"scale2", w.scale2},
                 {"gate", w.gate},
                 {"up", w.up},
                 {"down", w.down}},
                {{"y", checked}});
}

}  // namespace course
