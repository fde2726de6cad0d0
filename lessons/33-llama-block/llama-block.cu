// Lesson 33: a Llama decoder layer, and where to cut it into graphs.
//
// Builds on lessons 11, 14 and 17. New here: rotary embedding from pointwise operations on views,
// SwiGLU cut in three ways, and Q, K and V read in place from one projection.

#include "../../common/cases/attention_limits.h"
#include "../../common/cases/attention_problem.h"
#include "../../common/cases/first_ranked.h"
#include "../../common/cudnn/layers.h"
#include "../../common/cudnn/matmul.h"
#include "../../common/cudnn/pointwise.h"
#include "../../common/reference/block_steps.h"
#include "../../common/reference/matmul.h"
#include "../../common/reference/norms.h"
#include "../../common/run/steps.h"
#include "../../common/support/table.h"
#include "llama.h"

using namespace course;

namespace {

// ---- The two new kinds of graph; these move to common/cudnn/llama_steps.h ----

// The first and the second half of every head: each is (tokens, heads, D/2).
struct Halves {
  Descriptor first, second;
};

// Turns each pair (first[i], second[i]) by its token's i-th angle. `cos` and `sin` are
// (tokens, 1, D/2). The four products take the UIDs from `edges` on.
std::vector<Descriptor> rotary(const Halves& x, const Descriptor& cos, const Descriptor& sin,
                               const Halves& y, const Dims& half, int64_t edges) {
  const auto edge = [&] { return virtualTensor(edges++, CUDNN_DATA_FLOAT, packed(half)); };
  const Descriptor firstCos = edge(), secondSin = edge(), secondCos = edge(), firstSin = edge();
  return {pointwise(CUDNN_POINTWISE_MUL, x.first, cos, firstCos),
          pointwise(CUDNN_POINTWISE_MUL, x.second, sin, secondSin),
          pointwise(CUDNN_POINTWISE_SUB, firstCos, secondSin, y.first),
          pointwise(CUDNN_POINTWISE_MUL, x.second, cos, secondCos),
          pointwise(CUDNN_POINTWISE_MUL, x.first, sin, firstSin),
          pointwise(CUDNN_POINTWISE_ADD, secondCos, firstSin, y.second)};
}

// y = SiLU(gate)·up. cuDNN's name for SiLU is swish. `opened` is a virtual tensor like y.
std::vector<Descriptor> swiGlu(const Descriptor& gate, const Descriptor& up,
                               const Descriptor& opened, const Descriptor& y) {
  return {pointwise(CUDNN_POINTWISE_SWISH_FWD, gate, opened),
          pointwise(CUDNN_POINTWISE_MUL, opened, up, y)};
}

// ---- The layer's memory ----

constexpr cudnnDataType_t kType = CUDNN_DATA_BFLOAT16;

struct Layer {
  LlamaShape shape;
  DeviceTensor x;  // (1, tokens, width)
  DeviceTensor scale1, wQkv, wOut, scale2, wGate, wUp, wDown;
  DeviceTensor cos, sin;  // fp32, (tokens, 1, D/2)

  // What the steps write, each with a row for every token.
  DeviceTensor normed1, qkv, turned, attended, middle, normed2, gate, up, hidden, y;
};

// Scaled so that the outputs are as large as the inputs. Column-major, as PyTorch keeps them.
DeviceTensor randomMatrix(Lesson& lesson, const std::string& name, int64_t inputs, int64_t outputs,
                          uint32_t seed) {
  const Layout layout = transposed(packed({1, outputs, inputs}), 1, 2);
  const double radius = std::sqrt(3 / double(inputs));
  return lesson.input(name, kType, layout, uniform(layout.dims, seed, radius));
}

DeviceTensor randomScale(Lesson& lesson, const std::string& name, int64_t width, uint32_t seed) {
  const Dims dims = {1, width, 1, 1};
  return lesson.input(name, kType, packed(dims), uniform(dims, seed, 0.5, 1));
}

DeviceTensor angleTable(Lesson& lesson, const std::string& name, const LlamaShape& shape,
                        double (*function)(double)) {
  const int64_t pairs = shape.dim() / 2;
  Array table({shape.tokens(), 1, pairs});
  for (int64_t i = 0; i < table.size(); ++i) {
    table[i] = function(rotaryAngle(i / pairs % shape.length, i % pairs, shape.dim()));
  }
  return lesson.input(name, CUDNN_DATA_FLOAT, packed(table.dims), table);
}

Layer layerOf(Lesson& lesson, const LlamaShape& shape) {
  const int64_t width = shape.width, kvWidth = shape.kvHeads * shape.dim();
  const Dims x = {1, shape.tokens(), width};
  const auto rows = [&](const std::string& name, int64_t columns) {
    return lesson.output(name, kType, packed({1, shape.tokens(), columns}));
  };
  return {.shape = shape,
          .x = lesson.input("x", kType, packed(x), uniform(x, kInputSeed)),
          .scale1 = randomScale(lesson, "first scale", width, 1),
          .wQkv = randomMatrix(lesson, "Wqkv", width, width + 2 * kvWidth, 2),
          .wOut = randomMatrix(lesson, "Wout", width, width, 3),
          .scale2 = randomScale(lesson, "second scale", width, 4),
          .wGate = randomMatrix(lesson, "Wgate", width, shape.hidden, 5),
          .wUp = randomMatrix(lesson, "Wup", width, shape.hidden, 6),
          .wDown = randomMatrix(lesson, "Wdown", shape.hidden, width, 7),
          .cos = angleTable(lesson, "cos", shape, std::cos),
          .sin = angleTable(lesson, "sin", shape, std::sin),
          .normed1 = rows("first norm", width),
          .qkv = rows("qkv", width + 2 * kvWidth),
          .turned = rows("turned", width + kvWidth),
          .attended = rows("attended", width),
          .middle = rows("middle", width),
          .normed2 = rows("second norm", width),
          .gate = rows("gate", shape.hidden),
          .up = rows("up", shape.hidden),
          .hidden = rows("hidden", shape.hidden),
          .y = rows("y", width)};
}

// ---- The layer's steps. Describing them runs nothing ----

// Q's heads and K's lie side by side in the projection, so one graph turns them all. Its tensors
// are views: each skips the other half of every head, and those of the input skip V.
Step turnQueriesAndKeys(const std::string& name, const Layer& layer) {
  const LlamaShape& shape = layer.shape;
  const Dims half = {shape.tokens(), shape.heads + shape.kvHeads, shape.dim() / 2};
  const Layout inProjection = {half, {layer.qkv.dims()[2], shape.dim(), 1}};
  const Layout inResult = {half, {layer.turned.dims()[2], shape.dim(), 1}};
  Step step(name);
  const Halves x = {step.reads('x', layer.qkv.view("first half", inProjection)),
                    step.reads('X', layer.qkv.view("second half", inProjection, half[2]))};
  const Halves y = {step.writes('y', layer.turned.view("first half", inResult)),
                    step.writes('Y', layer.turned.view("second half", inResult, half[2]))};
  const Descriptor cos = step.reads('c', layer.cos), sin = step.reads('s', layer.sin);
  step.add(rotary(x, cos, sin, y, half, 1000));
  return step;
}

// Some heads of every token in `rows`, from the `first` on, as (B, heads, S, D). Nothing is copied.
DeviceTensor headsIn(const DeviceTensor& rows, const Dims& dims, int64_t first) {
  const int64_t token = rows.dims()[2], dim = dims[3];
  return rows.view(rows.name(), {dims, {dims[2] * token, dim, token, 1}}, first * dim);
}

AttentionOperands headsInPlace(const Layer& layer) {
  const AttentionShape shape = layer.shape.attention();
  return {.q = headsIn(layer.turned, shape.q(), 0),
          .k = headsIn(layer.turned, shape.kv(), shape.heads),
          .v = headsIn(layer.qkv, shape.kv(), shape.heads + shape.kvHeads),
          .o = headsIn(layer.attended, shape.q(), 0)};
}

// hidden = SiLU(x·Wgate)·(x·Wup), in one, two or three graphs. With fewer, less goes through
// memory, but a matmul that carries more may run slower.
Steps swiGluIn(int64_t graphs, const Layer& layer) {
  const bool fusesUp = graphs == 1, fusesGate = graphs <= 2;
  Steps steps;
  if (!fusesUp) steps += linear("up", layer.normed2, layer.wUp, layer.up);
  if (!fusesGate) steps += linear("gate", layer.normed2, layer.wGate, layer.gate);

  Step last("SwiGLU");
  const Layout& wide = layer.hidden.layout();
  const Descriptor up = fusesUp ? last.edge('u', wide) : last.reads('u', layer.up);
  const Descriptor gate = fusesGate ? last.edge('g', wide) : last.reads('g', layer.gate);
  last.add(swiGlu(gate, up, last.edge('s', wide), last.writes('h', layer.hidden)));
  if (fusesGate) {
    const Descriptor x = last.reads('x', layer.normed2);
    last.add(matmul(x, last.reads('G', layer.wGate), gate));
    if (fusesUp) last.add(matmul(x, last.reads('U', layer.wUp), up));
  }
  return {steps, last};
}

// rmsNorm, linear and attention are the graphs of lessons 14, 11 and 17, from the library.
Steps stepsOf(const Layer& layer, int64_t swiGluGraphs) {
  return {
      rmsNorm("first norm", layer.x, layer.normed1,
              {.scale = layer.scale1, .epsilon = kLlamaEpsilon}),
      linear("Q, K and V", layer.normed1, layer.wQkv, layer.qkv),
      turnQueriesAndKeys("rotary embedding", layer),
      attention("attention", layer.shape.attention(), headsInPlace(layer)),
      linear("projection and residual", layer.attended, layer.wOut, layer.middle,
             {.residual = layer.x}),
      rmsNorm("second norm", layer.middle, layer.normed2,
              {.scale = layer.scale2, .epsilon = kLlamaEpsilon}),
      swiGluIn(swiGluGraphs, layer),
      linear("down and residual", layer.hidden, layer.wDown, layer.y, {.residual = layer.middle})};
}

// ---- Each step is checked on the input that it really had, so that it inherits no error ----

void checkNorm(Lesson& lesson, const Step& step) {
  const Array x = step.tensor('x').read(), scale = step.tensor('g').read();
  const NormReference reference(
      {.statistics = {x.dims[0], 1, 1, 1}, .epsilon = kLlamaEpsilon, .centred = false}, x);
  const Checked checked =
      lesson.check(step.name(), step.tensor('y'), ofResults(reference.y(scale, {})));
  lesson.dump("rms_norm", {{"epsilon", kLlamaEpsilon}}, {{"x", x}, {"scale", scale}},
              {{"y", checked}});
}

// No note says whether an epilogue gets the sum in fp32, so it is charged one rounding.
Expected roundedProduct(const Array& x, const Array& w, const NumericalNotes& notes) {
  return storedAs(kType, withinBound(matmulReference(x, w), kType, notes));
}

void checkLinear(Lesson& lesson, const Step& step,
                 const std::optional<DeviceTensor>& residual = {}) {
  const Array x = step.tensor('x').read(), w = step.tensor('w').read();
  const Array addend = residual ? residual->read() : Array({1, 1, 1});
  const Expected expected = residual ? plus(roundedProduct(x, w, step.notes()), addend)
                                     : withinBound(matmulReference(x, w), kType, step.notes());
  const Checked checked = lesson.check(step.name(), step.tensor('y'), ofResults(expected));
  lesson.dump("matmul_plus", {}, {{"a", x}, {"b", w}, {"addend", addend}}, {{"c", checked}});
}

void checkRotary(Lesson& lesson, const Step& step, const Layer& layer) {
  const Dims heads = layer.shape.turned();
  const Array x = layer.qkv.view("heads", {heads, step.tensor('x').layout().strides}).read();
  const Array cos = layer.cos.read(), sin = layer.sin.read();
  const Checked checked = lesson.check(step.name(), layer.turned.reshaped(heads),
                                       ofResults(rotaryReference(x, cos, sin)));
  lesson.dump("rotary", {}, {{"x", x}, {"cos", cos}, {"sin", sin}}, {{"y", checked}});
}

void checkAttention(Lesson& lesson, const Step& step, const Layer& layer) {
  const AttentionOperands heads = headsInPlace(layer);
  AttentionJudge judge({layer.shape.attention(), heads.q, heads.k, heads.v, heads.o});
  judge.expected.o.fromResults = true;
  judge.check(lesson, step.name());
}

// All but SwiGLU, which is checked in each of its cuts.
void checkSteps(Lesson& lesson, const Steps& steps, const Layer& layer) {
  checkNorm(lesson, steps.named("first norm"));
  checkLinear(lesson, steps.named("Q, K and V"));
  checkRotary(lesson, steps.named("rotary embedding"), layer);
  checkAttention(lesson, steps.named("attention"), layer);
  checkLinear(lesson, steps.named("projection and residual"), layer.x);
  checkNorm(lesson, steps.named("second norm"));
  checkLinear(lesson, steps.named("down and residual"), layer.middle);
}

void checkSwiGlu(Lesson& lesson, const std::string& label, const Steps& cut, const Layer& layer) {
  NumericalNotes notes;
  for (const Step& step : cut) notes.insert(notes.end(), step.notes().begin(), step.notes().end());
  const Array x = layer.normed2.read(), gate = layer.wGate.read(), up = layer.wUp.read();
  const Expected expected =
      productOf(siluOf(roundedProduct(x, gate, notes)), roundedProduct(x, up, notes));
  const Checked checked = lesson.check(label, layer.hidden, ofResults(expected));
  lesson.dump("swiglu", {}, {{"x", x}, {"gate", gate}, {"up", up}}, {{"y", checked}});
}

// ---- The walk ----

struct Options {
  LlamaShape shape;
  bool tune, wholeOnly;
};

// Runs, checks and times each cut, and returns the fastest one's number of graphs. With no GPU to
// time them, that is 2.
int64_t fastestSwiGlu(Lesson& lesson, const Layer& layer, const NetworkOptions& choosing,
                      bool checksEach) {
  Table table("Where to cut SwiGLU", {"graphs", "last graph's engine", "µs"});
  int64_t fastest = 2;
  double least = HUGE_VAL;
  for (const int64_t graphs : {1, 2, 3}) {
    const std::string label = formatted("SwiGLU in %ld", graphs);
    const Network cut(lesson.target(), swiGluIn(graphs, layer), choosing);
    run(lesson, cut.steps());
    if (checksEach) checkSwiGlu(lesson, label, cut.steps(), layer);
    const std::optional<double> time =
        timeOf(lesson, label, withFirstRanked(lesson.target(), cut, choosing));
    table.add({std::to_string(graphs), engineText(cut.steps().back()), cell(time)});
    if (time && *time < least) {
      fastest = graphs;
      least = *time;
    }
  }
  table.print();
  return fastest;
}

void walk(Lesson& lesson, const Options& options) {
  lesson.needs(kAmpere, "fused attention needs Ampere");
  const Target& target = lesson.target();
  const LlamaShape& shape = options.shape;

  // 1. Tensors. Every step has an output of its own, so all can be checked after one run.
  const Layer layer = layerOf(lesson, shape);

  // 2. Operations, at first with the plainest SwiGLU.
  const Steps steps = stepsOf(layer, 3);

  // 3. Heuristics: the first-ranked plan, or with --tune the fastest on the step's real input.
  // Through the cache, a graph that comes again is not planned again.
  constexpr size_t kMostPlans = 32;
  PlanCache cache(target, kMostPlans);
  const NetworkOptions choosing = {
      .planning = {.wanted = sumsProducts, .tune = options.tune, .milliseconds = 1000},
      .cache = &cache,
      .rehearse = options.tune};

  // 4. A plan for each step, and one workspace for them all.
  const Network plainest(target, steps, choosing);

  // 5. Execute.
  run(lesson, plainest.steps());

  // 6. Check each step. Then run the layer with the fastest SwiGLU, and check it as a whole.
  if (!options.wholeOnly) checkSteps(lesson, plainest.steps(), layer);
  const int64_t swiGluGraphs = fastestSwiGlu(lesson, layer, choosing, !options.wholeOnly);
  const Network fastest(target, stepsOf(layer, swiGluGraphs), choosing);
  run(lesson, fastest.steps());
  const Array x = layer.x.read();
  const LlamaWeights w = {layer.scale1.read(), layer.wQkv.read(),  layer.wOut.read(),
                          layer.scale2.read(), layer.wGate.read(), layer.wUp.read(),
                          layer.wDown.read()};
  const Checked checked = lesson.check("whole layer", layer.y, llamaReference(shape, x, w, kType));

  // 7. Dump for PyTorch.
  lesson.dump("llama_layer",
              {{"batch", shape.batch},
               {"heads", shape.heads},
               {"scale", shape.attention().scale()},
               {"epsilon", kLlamaEpsilon},
               {"base", kRotaryBase}},
              {{"x", x},
               {"scale1", w.scale1},
               {"qkv", w.qkv},
               {"out", w.out},
               {"scale2", w.scale2},
               {"gate", w.gate},
               {"up", w.up},
               {"down", w.down}},
              {{"y", checked}});
  printSteps(lesson, "The layer's graphs", "whole layer",
             withFirstRanked(target, fastest, choosing));
}

Options readFlags(Flags& flags) {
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

}  // namespace

int main(int argc, char** argv) { return runLesson("33-llama-block", argc, argv, readFlags, walk); }
