// Lesson 29: soft caps, ALiBi and attention sinks, in the same kernel.
//
// Builds on lesson 17. New here: no attribute at all. Each of the three is a few more pointwise
// operations, in a place where the attention engine accepts them.

#include "../../common/cases/attention_limits.h"
#include "../../common/cases/random_attention.h"
#include "../../common/cudnn/attention.h"
#include "../../common/run/steps.h"
#include "../../common/support/table.h"
#include "modified_scores.h"
#include "other_changes.h"

using namespace course;

namespace {

// ---- The three modifiers; these move to common/cudnn/attention_modifiers.h ----

// cap·tanh(S / cap): small scores hardly change, and none gets past ±cap. It must come before the
// masks, or it would lift their -∞ to -cap.
Descriptor softCap(AttentionGraph& graph, const Descriptor& s, float cap) {
  const Descriptor limit = graph.constant(cap);
  const Descriptor ratio = graph.apply(CUDNN_POINTWISE_DIV, {s, limit});
  const Descriptor squashed = graph.apply(CUDNN_POINTWISE_TANH_FWD, {ratio});
  return graph.apply(CUDNN_POINTWISE_MUL, {squashed, limit});
}

// S + slope·(key - query): the further back a key lies, the lower its score. `slopes` is fp32,
// (1, H, 1, 1). The distances come from indices, so no Sq × Skv bias is ever stored.
Descriptor alibi(AttentionGraph& graph, const Descriptor& s, const Descriptor& slopes) {
  const Descriptor query = graph.index(s, 2), key = graph.index(s, 3);
  const Descriptor distance = graph.apply(CUDNN_POINTWISE_SUB, {key, query}, CUDNN_DATA_INT32);
  const Descriptor penalty = graph.apply(CUDNN_POINTWISE_MUL, {distance, slopes});
  return graph.apply(CUDNN_POINTWISE_ADD, {s, penalty});
}

// softmaxWithStats, with one more score in each row that has no value to weigh. It joins the
// maximum and the sum, so a row of P adds up to less than 1. `sinks` is fp32, (1, H, 1, 1).
Descriptor softmaxWithSinks(AttentionGraph& graph, const Descriptor& s, const Descriptor& sinks,
                            const Descriptor& stats, cudnnDataType_t type) {
  const auto perRow = [&] { return graph.edge(CUDNN_DATA_FLOAT, graph.shape.stats()); };
  const Descriptor topOfKeys = perRow(), top = perRow();
  graph.operations.push_back(reduction(CUDNN_REDUCE_TENSOR_MAX, s, topOfKeys));
  graph.operations.push_back(pointwise(CUDNN_POINTWISE_MAX, topOfKeys, sinks, top));
  const Descriptor weights =
      graph.apply(CUDNN_POINTWISE_EXP, {graph.apply(CUDNN_POINTWISE_SUB, {s, top})});

  const Descriptor sinkBelowTop = perRow(), sinkWeight = perRow();
  graph.operations.push_back(pointwise(CUDNN_POINTWISE_SUB, sinks, top, sinkBelowTop));
  graph.operations.push_back(pointwise(CUDNN_POINTWISE_EXP, sinkBelowTop, sinkWeight));

  const Descriptor sumOfKeys = perRow(), sum = perRow(), logSum = perRow();
  graph.operations.push_back(reduction(CUDNN_REDUCE_TENSOR_ADD, weights, sumOfKeys));
  graph.operations.push_back(pointwise(CUDNN_POINTWISE_ADD, sumOfKeys, sinkWeight, sum));
  graph.operations.push_back(pointwise(CUDNN_POINTWISE_LOG, sum, logSum));
  graph.operations.push_back(pointwise(CUDNN_POINTWISE_ADD, top, logSum, stats));
  return graph.append(pointwiseMath(CUDNN_POINTWISE_DIV), {weights, sum}, type);
}

// ---- The walk ----

struct ModifiedCase {
  std::string name;
  ScoreModifiers modifiers;
};

DeviceTensor perHead(Lesson& lesson, const std::string& name, const Array& values) {
  return lesson.input(name, CUDNN_DATA_FLOAT, packed(values.dims), values);
}

void dumpModified(Lesson& lesson, const AttentionShape& shape, const AttentionInputs& inputs,
                  const ScoreModifiers& modifiers, const std::vector<DumpedOutput>& outputs) {
  std::vector<DumpedInput> dumped = dumpedInputs(inputs);
  if (modifiers.slopes) dumped.push_back({"slopes", *modifiers.slopes});
  if (modifiers.sinks) dumped.push_back({"sinks", *modifiers.sinks});
  lesson.dump("modified_causal_attention",
              {{"scale", shape.scale()}, {"cap", modifiers.cap.value_or(0)}}, dumped, outputs);
}

// Returns a row of the table.
Table::Row attend(Lesson& lesson, const AttentionTensors& layer, const ModifiedCase& problem) {
  const Target& target = lesson.target();
  const ScoreModifiers& modifiers = problem.modifiers;

  // 1. Tensors. Slopes and sinks are small tensors in device memory, and the cap goes by value.
  Step step(problem.name);
  const Descriptor q = step.reads('q', layer.q), kT = step.reads('k', layer.k.transposed());
  const Descriptor v = step.reads('v', layer.v), o = step.writes('o', layer.o);
  const Descriptor stats = step.writes('l', *layer.stats);
  std::optional<Descriptor> slopes, sinks;
  if (modifiers.slopes) slopes = step.reads('a', perHead(lesson, "slopes", *modifiers.slopes));
  if (modifiers.sinks) sinks = step.reads('z', perHead(lesson, "sinks", *modifiers.sinks));

  // 2. Operations: scale, modify, mask, softmax.
  AttentionGraph graph{layer.shape};
  Descriptor s = scaledScores(graph, q, kT, {});
  if (modifiers.cap) s = softCap(graph, s, *modifiers.cap);
  if (slopes) s = alibi(graph, s, *slopes);
  s = causalMask(graph, s, {});
  const cudnnDataType_t type = layer.q.type();
  const Descriptor p = sinks ? softmaxWithSinks(graph, s, *sinks, stats, type)
                             : softmaxWithStats(graph, s, stats, type);
  weightedValues(graph, p, v, o, {});
  graph.addTo(step);

  // 3. Heuristics: an engine takes the whole graph, or none of it. Its plan compiles the modifiers
  // into the attention kernel.
  const Plan plan = firstPlan(target, step.graph(target));

  // 4. The workspace and the variant pack.
  step.bind(target, plan);

  // 5. Execute.
  run(lesson, step);

  // 6. Check. The statistics are fp32, so they show far smaller mistakes than O does.
  const AttentionInputs inputs = layer.read();
  const AttentionExpected expected =
      modifiedAttentionReference(layer.shape, inputs, modifiers, type);
  const Checked checked = lesson.check(problem.name, layer.o, expected.o);
  const Checked checkedStats =
      lesson.check(problem.name + ", statistics", *layer.stats, expected.stats);

  // 7. Dump for PyTorch.
  dumpModified(lesson, layer.shape, inputs, modifiers, {{"o", checked}, {"stats", checkedStats}});
  return {problem.name, std::to_string(step.operations().size()), engineText(step),
          cell(timeOf(lesson, problem.name, step))};
}

// ---- Variations ----

struct Options {
  AttentionShape shape;
  cudnnDataType_t type;
  float cap;
  bool timedOnly;
};

// No modifier, each of the three, and all of them.
std::vector<ModifiedCase> modifiedCases(const Options& options) {
  const int64_t heads = options.shape.heads;
  Array slopes({1, heads, 1, 1});  // ALiBi's series: each head's is a fixed share of the last
  for (int64_t h = 0; h < heads; ++h)
    slopes[h] = float(std::exp2(-8 * double(h + 1) / double(heads)));
  const Array sinks = uniform(slopes.dims, kInputSeed, 4);
  return {{"plain", {}},
          {"soft cap", {.cap = options.cap}},
          {"ALiBi", {.slopes = slopes}},
          {"sinks", {.sinks = sinks}},
          {"all three", {options.cap, slopes, sinks}}};
}

void walk(Lesson& lesson, const Options& options) {
  lesson.needs(kAmpere, "fused attention needs Ampere");
  const AttentionTensors layer = randomLayer(lesson, options.shape, options.type);

  Table table("One kernel each", {"scores", "operations", "engine", "µs"});
  for (const ModifiedCase& problem : modifiedCases(options)) {
    if (problem.modifiers.sinks && cudnnGetVersion() < 91300) {
      std::printf("skipped: %s, since sinks need cuDNN 9.13 or newer\n", problem.name.c_str());
    } else {
      table.add(attend(lesson, layer, problem));
    }
  }
  table.print();
  if (!options.timedOnly) askAboutOtherChanges(lesson.target(), layer);
}

Options readFlags(Flags& flags) {
  const Dims q = shapeFlag(flags, "q", {2, 4, 128, 64}, "queries B,H,S,D");
  const AttentionShape shape = {q[0], q[1], q[2], q[2], q[3], q[1], Causal::kTopLeft};
  requireAffordable("the sizes in --q", 4.0 * double(elementCount(q)) * double(shape.keys));
  requireWithinLimits("--q", shape, {.operand = 48, .headScore = 64, .replayedScore = 80});
  return {shape, flags.dataType({CUDNN_DATA_BFLOAT16, CUDNN_DATA_HALF}),
          float(flags.integer("cap", 3, 1, 1000, "the soft cap of the scores")),
          flags.toggle("timed-only", "leave out the changes that are only planned")};
}

}  // namespace

int main(int argc, char** argv) {
  return runLesson("29-score-modifiers", argc, argv, readFlags, walk);
}
