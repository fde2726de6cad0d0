// Lesson 17: masked attention, as a graph that cuDNN recognises.
//
// Builds on lesson 16. New here: attention spelled out in matmuls, reductions and pointwise
// operations, which one engine matches as a whole; masks made from indices; the statistics.

#include "../../common/cases/attention_limits.h"
#include "../../common/cases/integer_input.h"
#include "../../common/cases/plain_attention.h"
#include "../../common/cudnn/attention_masks.h"
#include "../../common/cudnn/reduction.h"
#include "../../common/run/steps.h"
#include "attention_case.h"
#include "edge_cases.h"
#include "sweep.h"

using namespace course;

namespace {

// ---- A mask. common/cudnn/attention_masks.h has it as causalMask, with the others ----

// Each score's own coordinate: along axis 2 its query, along axis 3 its key.
Descriptor coordinate(AttentionGraph& graph, const Descriptor& scores, int64_t axis) {
  Descriptor math(CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
  math.set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_POINTWISE_GEN_INDEX);
  math.set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_DATA_FLOAT);
  math.set(CUDNN_ATTR_POINTWISE_AXIS, axis);
  math.finalize();
  return graph.append(math, {scores}, CUDNN_DATA_INT32);
}

// keep ? S : -∞. Not a finite stand-in: -100 would outweigh real scores that are lower still.
Descriptor hideUnless(AttentionGraph& graph, const Descriptor& s, const Descriptor& keep) {
  const Descriptor hidden = graph.constant(-std::numeric_limits<float>::infinity());
  Descriptor masked = graph.edge(CUDNN_DATA_FLOAT, graph.shape.scores());
  Descriptor choice(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  choice.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR,
             pointwiseMath(CUDNN_POINTWISE_BINARY_SELECT));
  choice.set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, s);       // where the condition holds
  choice.set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, hidden);  // where it does not
  choice.set(CUDNN_ATTR_OPERATION_POINTWISE_TDESC, keep);    // a third input: the condition
  choice.set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, masked);
  choice.finalize();
  graph.operations.push_back(choice);
  return masked;
}

// Keeps query ≥ key; aligned bottom right, query + Lkv - Lq ≥ key.
Descriptor hideLaterKeys(AttentionGraph& graph, const Descriptor& s, const Padding& padding) {
  Descriptor diagonal = coordinate(graph, s, 2);
  if (graph.shape.causal == Causal::kBottomRight) {
    const auto [queries, keys] = padding
                                     ? *padding
                                     : SequenceLengths{graph.constant(int32_t(graph.shape.queries)),
                                                       graph.constant(int32_t(graph.shape.keys))};
    diagonal = graph.apply(CUDNN_POINTWISE_ADD, {diagonal, keys}, CUDNN_DATA_INT32);
    diagonal = graph.apply(CUDNN_POINTWISE_SUB, {diagonal, queries}, CUDNN_DATA_INT32);
  }
  const Descriptor key = coordinate(graph, s, 3);
  return hideUnless(graph, s,
                    graph.apply(CUDNN_POINTWISE_CMP_GE, {diagonal, key}, CUDNN_DATA_BOOLEAN));
}

// ---- The matmuls and the softmax; these move to common/cudnn/attention.h ----

// c = a·b. With padding, M ends at each sequence's last query, and the size that `keysAre` names
// (N or K) at its last key, so the kernel skips the tiles beyond.
Descriptor paddedMatmul(const Descriptor& a, const Descriptor& b, const Descriptor& c,
                        const Padding& padding, Descriptor::Name keysAre) {
  Descriptor math(CUDNN_BACKEND_MATMUL_DESCRIPTOR);
  math.set(CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_DATA_FLOAT);
  math.finalize();
  Descriptor operation(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_MATMUL_DESC, math);
  operation.set(CUDNN_ATTR_OPERATION_MATMUL_ADESC, a);
  operation.set(CUDNN_ATTR_OPERATION_MATMUL_BDESC, b);
  operation.set(CUDNN_ATTR_OPERATION_MATMUL_CDESC, c);
  if (padding) {
    operation.set(CUDNN_ATTR_OPERATION_MATMUL_GEMM_M_OVERRIDE_DESC, padding->queries);
    operation.set(keysAre, padding->keys);
  }
  operation.finalize();
  return operation;
}

// P = exp(S - max) / Σ and stats = max + log Σ, along each row. The engine wants the statistics'
// branch even when `stats` is virtual, and P in the 16-bit `type` that the next matmul reads.
Descriptor softmaxWithStats(AttentionGraph& graph, const Descriptor& s, const Descriptor& stats,
                            cudnnDataType_t type) {
  const auto perRow = [&] { return graph.edge(CUDNN_DATA_FLOAT, graph.shape.stats()); };
  const Descriptor top = perRow(), sum = perRow(), logSum = perRow();  // (B, H, Sq, 1)
  graph.operations.push_back(reduction(CUDNN_REDUCE_TENSOR_MAX, s, top));
  const Descriptor weights =
      graph.apply(CUDNN_POINTWISE_EXP, {graph.apply(CUDNN_POINTWISE_SUB, {s, top})});
  graph.operations.push_back(reduction(CUDNN_REDUCE_TENSOR_ADD, weights, sum));
  graph.operations.push_back(pointwise(CUDNN_POINTWISE_LOG, sum, logSum));
  graph.operations.push_back(pointwise(CUDNN_POINTWISE_ADD, top, logSum, stats));
  return graph.append(pointwiseMath(CUDNN_POINTWISE_DIV), {weights, sum}, type);
}

// ---- The data ----

// Each row is rounded up to 8 elements, so that the next one is aligned for any number of keys.
DeviceTensor biasInput(Lesson& lesson, const AttentionCase& problem) {
  const Array& bias = problem.bias;
  Dims rounded = bias.dims;
  rounded[3] = (rounded[3] + 7) / 8 * 8;
  const Layout layout = {bias.dims, packed(rounded).strides};
  Array rows(rounded);  // the gaps hold 0
  forEachOffset(layout, 0, bias.size(), [&](int64_t i, int64_t at) { rows[at] = bias[i]; });
  return lesson.input("bias, " + problem.name, problem.biasType, packed(rounded), rows)
      .view("bias", layout);
}

// In BHSD, unless the case lays K out otherwise.
AttentionTensors tensorsOf(Lesson& lesson, const AttentionCase& problem) {
  const AttentionShape& shape = problem.shape;
  const AttentionInputs values = problem.values(shape);
  AttentionTensors layer = {
      .shape = shape,
      .q = lesson.input("q, " + problem.name, problem.type, packed(shape.q()), values.q),
      .k = lesson.input("k, " + problem.name, problem.type, problem.kLayout, values.k),
      .v = lesson.input("v, " + problem.name, problem.type, packed(shape.kv()), values.v),
      .o = lesson.output("o", problem.type, packed(shape.q()))};
  if (problem.statsType)
    layer.stats = lesson.output("statistics", *problem.statsType, packed(shape.stats()));
  if (problem.bias.size() > 0) layer.bias = biasInput(lesson, problem);
  return layer;
}

// Each sequence's real length: int32, (B, 1, 1, 1).
DeviceTensor lengthsInput(Lesson& lesson, const std::string& name, const Dims& lengths) {
  return integerInput(lesson, name, CUDNN_DATA_INT32, {std::ssize(lengths), 1, 1, 1}, lengths);
}

// ---- Rows that see no key ----

// Row-major positions in (B, H, Sq).
std::vector<int64_t> emptyRows(const AttentionShape& shape, const Array& bias) {
  std::vector<int64_t> rows;
  const Dims dims = shape.stats();
  for (int64_t row = 0; row < elementCount(dims); ++row) {
    const Index at = indexOf(row, dims);
    auto [key, end] = shape.visibleKeys(at[0], at[2]);
    while (key < end && bias.size() > 0 && bias.at({at[0], at[1], at[2], key}) == -HUGE_VAL) ++key;
    if (key == end) rows.push_back(row);
  }
  return rows;
}

std::string kindOf(double value) {
  if (std::isnan(value)) return "NaN";
  return value == 0 || std::isinf(value) ? formatted("%g", value + 0.0) : "other numbers";
}

// Returns the kinds of value that the rows held.
std::string clearRows(const DeviceTensor& tensor, const std::vector<int64_t>& rows) {
  Array values = tensor.read();
  const int64_t width = values.dims.back();
  std::set<std::string> held;
  for (const int64_t row : rows) {
    for (int64_t i = row * width; i < (row + 1) * width; ++i) {
      const double value = std::exchange(values[i], 0);
      held.insert(kindOf(value));
    }
  }
  tensor.write(values);
  return joined({held.begin(), held.end()}, " and ");
}

// A query that sees no key has the softmax 0/0, and cuDNN promises nothing for its row. A caller
// who reads such rows must set them; this does so, and says what they held.
void clearEmptyRows(const Lesson& lesson, const std::string& label, const AttentionJudge& judge) {
  const AttentionTensors& tensors = judge.tensors;
  const std::vector<int64_t> rows = emptyRows(tensors.shape, judge.inputs.bias);
  if (rows.empty() || !lesson.hasResults()) return;
  std::string held = "O held " + clearRows(tensors.o, rows);
  if (tensors.stats) held += ", the statistics " + clearRows(*tensors.stats, rows);
  std::printf("%s: %zu rows see no key and are now set to 0; %s\n", label.c_str(), rows.size(),
              held.c_str());
}

// ---- The walk ----

struct Attended {
  Step step;
  AttentionJudge judge;  // the tensors, and their float64 reference
  double worstRatio;     // error over tolerance
};

Attended attend(Lesson& lesson, const AttentionCase& problem) {
  const Target& target = lesson.target();
  const AttentionShape& shape = problem.shape;

  // 1. Tensors. Hkv < H is all that grouped-query attention takes.
  const AttentionTensors layer = tensorsOf(lesson, problem);
  AttentionGraph graph{shape};
  Step step(problem.name);
  const Descriptor q = step.reads('q', layer.q);                // (B, H, Sq, D)
  const Descriptor kT = step.reads('k', layer.k.transposed());  // (B, Hkv, D, Skv)
  const Descriptor v = step.reads('v', layer.v);                // (B, Hkv, Skv, D)
  const Descriptor o = step.writes('o', layer.o);               // (B, H, Sq, D)
  const Descriptor stats =
      layer.stats ? step.writes('l', *layer.stats) : graph.edge(CUDNN_DATA_FLOAT, shape.stats());
  Padding padding;
  if (shape.padded()) {
    padding = SequenceLengths{
        step.reads('m', lengthsInput(lesson, "query lengths, " + problem.name, shape.queryLengths)),
        step.reads('n', lengthsInput(lesson, "key lengths, " + problem.name, shape.keyLengths))};
  }

  // 2. Operations, in the order that the engine looks for. S and P are (B, H, Sq, Skv).
  Descriptor s = graph.edge(CUDNN_DATA_FLOAT, shape.scores());
  graph.operations.push_back(
      paddedMatmul(q, kT, s, padding, CUDNN_ATTR_OPERATION_MATMUL_GEMM_N_OVERRIDE_DESC));
  s = graph.apply(CUDNN_POINTWISE_MUL, {s, graph.constant(shape.scale())});
  if (layer.bias) s = graph.apply(CUDNN_POINTWISE_ADD, {s, step.reads('b', *layer.bias)});
  if (padding) s = paddingMask(graph, s, *padding);
  if (shape.causal != Causal::kNone) s = hideLaterKeys(graph, s, padding);
  if (shape.window > 0) s = windowMask(graph, s, padding);
  const Descriptor p = softmaxWithStats(graph, s, stats, problem.type);
  graph.operations.push_back(
      paddedMatmul(p, v, o, padding, CUDNN_ATTR_OPERATION_MATMUL_GEMM_K_OVERRIDE_DESC));
  graph.addTo(step);  // with its constants

  // 3. Heuristics: an engine must recognise the whole pattern. Its plan is one kernel, compiled
  // now.
  const Plan plan = firstPlan(target, step.graph(target));

  // 4. The workspace and the variant pack.
  step.bind(target, plan);

  // 5. Execute.
  run(lesson, step);

  // 6. Check. A query that sees no key has no softmax, so its row is set to 0 first.
  AttentionJudge judge(layer);
  clearEmptyRows(lesson, problem.name, judge);
  const Checked checked = lesson.check(problem.name, layer.o, judge.expected.o);
  std::optional<Checked> checkedStats;
  if (layer.stats) {
    checkedStats = lesson.check(problem.name + ", statistics", *layer.stats, judge.expected.stats);
  }

  // 7. Dump for PyTorch.
  std::vector<DumpedOutput> outputs = {{"o", checked}};
  if (checkedStats) outputs.push_back({"stats", *checkedStats});
  judge.dump(lesson, outputs);
  const double statsRatio = checkedStats ? checkedStats->comparison.worstRatio : 0;
  return {step, std::move(judge), std::max(checked.comparison.worstRatio, statsRatio)};
}

std::optional<double> timeCase(Lesson& lesson, const AttentionCase& problem) {
  return timeOf(lesson, problem.name, attend(lesson, problem).step);
}

// ---- The tour ----

std::vector<AttentionCase> maskCases(const AttentionShape& shape, cudnnDataType_t type,
                                     int64_t window) {
  const AttentionShape causal = withCausal(shape, Causal::kTopLeft);
  AttentionShape grouped = causal;
  grouped.kvHeads = shape.heads % 2 == 0 ? shape.heads / 2 : 1;
  return {{"causal", causal, type},
          {"grouped heads", grouped, type},
          {"bias", shape, type, randomBias(shape)},
          {"causal, bottom right", withCausal(shape, Causal::kBottomRight), type},
          {"window", withCausal(shape, Causal::kTopLeft, window), type},
          {"padding", withPadding(shape), type}};
}

// A refusal ends the lesson, but only after the other cases have had their turn.
void tryMasks(Lesson& lesson, const std::vector<AttentionCase>& cases) {
  Table table("Masks", {"case", "µs", "refused because"});
  std::exception_ptr lastRefusal;
  for (const AttentionCase& problem : cases) {
    try {
      table.add({problem.name, cell(timeCase(lesson, problem)), "-"});
    } catch (const NoEngine& refusal) {
      lastRefusal = std::current_exception();
      table.add({problem.name, "-", shortened(oneLine(refusal.what()), 200)});
    }
  }
  table.print();
  if (lastRefusal) std::rethrow_exception(lastRefusal);
}

// ---- Variations ----

struct Options {
  AttentionShape shape;
  cudnnDataType_t type;
  int64_t window;
  std::optional<AttentionCase> ownCase;  // in place of the tour
  bool edges, timedOnly, noPlain;
  int64_t sweep;
};

// The causal mask alone, as in inference: the statistics stay virtual.
void timeCausal(Lesson& lesson, const Options& options) {
  const Attended causal = attend(lesson, {.name = "causal",
                                          .shape = withCausal(options.shape, Causal::kTopLeft),
                                          .type = options.type,
                                          .statsType = std::nullopt});
  if (!options.noPlain) {
    std::printf("plain kernel: %s µs\n", cell(runPlainAttention(lesson, causal.judge)).c_str());
  }
  std::printf("causal: %s µs\n", cell(timeOf(lesson, "causal", causal.step)).c_str());
}

void walk(Lesson& lesson, const Options& options) {
  lesson.needs(kAmpere, "fused attention needs Ampere");
  if (options.timedOnly) return timeCausal(lesson, options);
  if (options.sweep > 0) {
    return sweepMasks(lesson, options.sweep, [&](const AttentionCase& problem) {
      return attend(lesson, problem).worstRatio;
    });
  }
  if (options.edges) return tryHardInputs(lesson, options.type, timeCase);
  if (options.ownCase) return tryMasks(lesson, {*options.ownCase});
  tryMasks(lesson, maskCases(options.shape, options.type, options.window));
}

// Nothing, unless one of --mask, --kv-heads, --query-lengths, --key-lengths and --bias is given.
// `window` counts only if --window is given too.
std::optional<AttentionCase> ownCaseFlags(Flags& flags, AttentionShape shape, cudnnDataType_t type,
                                          int64_t window) {
  shape.causal = Causal(
      flags.choice("mask", {{kCausalNames[0]}, {kCausalNames[1]}, {kCausalNames[2]}},
                   "with this or one of the next four flags, run one problem; its causal mask"));
  shape.kvHeads = flags.integer("kv-heads", shape.heads, 1, shape.heads, "heads of K and V");
  const Dims allQueries(size_t(shape.batch), shape.queries);
  const Dims allKeys(size_t(shape.batch), shape.keys);
  const Dims queries =
      flags.integers("query-lengths", allQueries, 1, shape.queries, "each sequence's real queries");
  const Dims keys =
      flags.integers("key-lengths", allKeys, 1, shape.keys, "each sequence's real keys");
  const bool biased = flags.toggle("bias", "add a random bias to the scores");
  const bool padded = flags.has("query-lengths") || flags.has("key-lengths");
  if (!flags.has("mask") && !flags.has("kv-heads") && !padded && !biased) return std::nullopt;

  if (flags.has("edges") || flags.has("timed-only")) {
    throw Invalid("--edges and --timed-only choose their own masks, heads, lengths and bias");
  }
  if (shape.heads % shape.kvHeads != 0) throw Invalid("--kv-heads must divide the heads in --q");
  if (std::ssize(queries) != shape.batch || std::ssize(keys) != shape.batch) {
    throw Invalid("--query-lengths and --key-lengths take one number for each sequence in --q");
  }
  if (flags.has("window")) {
    if (shape.causal == Causal::kNone) throw Invalid("--window needs a causal --mask");
    shape.window = window;
  }
  if (padded) {
    shape.queryLengths = queries;
    shape.keyLengths = keys;
  }
  return AttentionCase{"yours", shape, type, biased ? randomBias(shape) : Array()};
}

Options readFlags(Flags& flags) {
  const AttentionShape shape = attentionFlags(flags, {2, 4, 128, 192, 64});
  requireFits("--q and --keys: the scores", shape.scores());  // the bias and the replay store them
  const double biasBytes = flags.has("timed-only") ? 0 : 56 / double(shape.batch);
  requireWithinLimits("--q and --keys", shape,
                      {.operand = 32, .headScore = 48, .score = biasBytes, .replayedScore = 64});
  const cudnnDataType_t type = flags.dataType({CUDNN_DATA_HALF, CUDNN_DATA_BFLOAT16});
  const int64_t window = flags.integer("window", 48, 1, 1 << 20, "keys in the sliding window");
  return {shape,
          type,
          window,
          ownCaseFlags(flags, shape, type, window),
          flags.toggle("edges", "try the inputs that break attention instead"),
          flags.toggle("timed-only", "run the causal mask alone, for the benchmark"),
          flags.toggle("no-plain", "with --timed-only, leave out the plain kernel"),
          soleSweepFlag(flags)};
}

}  // namespace

int main(int argc, char** argv) {
  return runLesson("17-attention-masks", argc, argv, readFlags, walk);
}
