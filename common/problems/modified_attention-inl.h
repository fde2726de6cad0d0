// The definitions for modified_attention.h.
#pragma once

#include "../cases/attention_limits.h"
#include "../cases/refusal.h"
#include "../cudnn/attention.h"
#include "../cudnn/core/inline.h"
#include "../cudnn/matmul.h"
#include "../run/wiring.h"
#include "../support/table.h"
#include "modified_attention.h"

namespace course {

COURSE_INLINE ModifierOptions modifierFlags(Flags& flags) {
  const Dims q = shapeFlag(flags, "q", {2, 4, 128, 64}, "queries B,H,S,D");
  const AttentionShape shape = {q[0], q[1], q[2], q[2], q[3], q[1], Causal::kTopLeft};
  requireAffordable("the sizes in --q", 4.0 * double(elementCount(q)) * double(shape.keys));
  requireWithinLimits("--q", shape, {.operand = 48, .headScore = 64, .replayedScore = 80});
  return {shape, flags.dataType({CUDNN_DATA_BFLOAT16, CUDNN_DATA_HALF}),
          float(flags.integer("cap", 3, 1, 1000, "the soft cap of the scores")),
          flags.toggle("timed-only", "leave out the changes that are only planned")};
}

COURSE_INLINE std::vector<ModifiedCase> modifiedCases(const ModifierOptions& options) {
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

COURSE_INLINE DeviceTensor perHead(Lesson& lesson, const std::string& name, const Array& values) {
  return lesson.input(name, CUDNN_DATA_FLOAT, packed(values.dims), values);
}

COURSE_INLINE void dumpModified(Lesson& lesson, const AttentionShape& shape,
                                const AttentionInputs& inputs, const ScoreModifiers& modifiers,
                                const std::vector<DumpedOutput>& outputs) {
  std::vector<DumpedInput> dumped = dumpedInputs(inputs);
  if (modifiers.slopes) dumped.push_back({"slopes", *modifiers.slopes});
  if (modifiers.sinks) dumped.push_back({"sinks", *modifiers.sinks});
  lesson.dump("modified_causal_attention",
              {{"scale", shape.scale()}, {"cap", modifiers.cap.value_or(0)}}, dumped, outputs);
}

enum class OtherChange { kGeluOfScores, kRowSum, kMixedKeys, kSigmoid, kGatedOutput };

inline AttentionGraph changedGraph(const AttentionTensors& layer, OtherChange change) {
  const AttentionShape& shape = layer.shape;
  const cudnnDataType_t type = layer.q.type();
  AttentionGraph graph{shape};
  Wiring wiring;
  const Descriptor v = wiring.reads('v', layer.v), o = wiring.writes('o', layer.o);
  Descriptor s =
      scaledScores(graph, wiring.reads('q', layer.q), wiring.readsTransposed('k', layer.k), {});
  if (change == OtherChange::kGeluOfScores) s = graph.apply(CUDNN_POINTWISE_GELU_FWD, {s});
  if (change == OtherChange::kRowSum) {
    const Descriptor sum = graph.edge(CUDNN_DATA_FLOAT, shape.stats());
    graph.operations.push_back(reduction(CUDNN_REDUCE_TENSOR_ADD, s, sum));
    s = graph.apply(CUDNN_POINTWISE_DIV, {s, sum});
  }
  if (change == OtherChange::kMixedKeys) {
    const Descriptor mixing = tensor('w', type, packed({1, 1, shape.keys, shape.keys}));
    const Descriptor mixed = graph.edge(CUDNN_DATA_FLOAT, shape.scores());
    graph.operations.push_back(matmul(s, mixing, mixed));
    s = mixed;
  }
  s = causalMask(graph, s, {});
  const Descriptor p = change == OtherChange::kSigmoid
                           ? graph.append(pointwiseMath(CUDNN_POINTWISE_SIGMOID_FWD), {s}, type)
                           : softmaxWithStats(graph, s, wiring.writes('l', *layer.stats), type);
  if (change != OtherChange::kGatedOutput) {
    weightedValues(graph, p, v, o, {});
    return graph;
  }
  const Descriptor ungated = graph.edge(CUDNN_DATA_FLOAT, shape.q());
  weightedValues(graph, p, v, ungated, {});
  graph.operations.push_back(
      pointwise(CUDNN_POINTWISE_MUL, ungated, tensor('g', type, layer.o.layout()), o));
  return graph;
}

COURSE_INLINE void askAboutOtherChanges(const Target& target, const AttentionTensors& layer) {
  const std::vector<std::pair<std::string, OtherChange>> changes = {
      {"GELU of each score", OtherChange::kGeluOfScores},
      {"each score over its row's sum", OtherChange::kRowSum},
      {"a third matmul, on the scores", OtherChange::kMixedKeys},
      {"sigmoid in place of the softmax", OtherChange::kSigmoid},
      {"O times a gate of its own size", OtherChange::kGatedOutput}};
  Table table("Other changes, planned but not run", {"change", "cuDNN's answer"});
  for (const auto& each : changes) {
    const auto describe = [&] { return changedGraph(layer, each.second).operations; };
    table.add({each.first, whyRefused(target, describe) ? "refused" : "plans"});
  }
  table.print();
}

}  // namespace course
