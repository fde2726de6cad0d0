// Other changes to attention's graph: which of them does cuDNN plan? None is run.
#pragma once

#include "../../common/cases/attention_problem.h"
#include "../../common/cases/refusal.h"
#include "../../common/cudnn/attention.h"
#include "../../common/cudnn/matmul.h"
#include "../../common/support/table.h"

namespace course {

enum class OtherChange { kGeluOfScores, kRowSum, kMixedKeys, kSigmoid, kGatedOutput };

inline Step changedAttention(const AttentionTensors& layer, OtherChange change) {
  const AttentionShape& shape = layer.shape;
  const cudnnDataType_t type = layer.q.type();
  Step step("changed attention");
  const Descriptor q = step.reads('q', layer.q), kT = step.reads('k', layer.k.transposed());
  const Descriptor v = step.reads('v', layer.v), o = step.writes('o', layer.o);

  AttentionGraph graph{shape};
  Descriptor s = scaledScores(graph, q, kT, {});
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
                           : softmaxWithStats(graph, s, step.writes('l', *layer.stats), type);
  if (change == OtherChange::kGatedOutput) {
    const Descriptor ungated = graph.edge(CUDNN_DATA_FLOAT, shape.q());
    weightedValues(graph, p, v, ungated, {});
    graph.operations.push_back(
        pointwise(CUDNN_POINTWISE_MUL, ungated, tensor('g', type, layer.o.layout()), o));
  } else {
    weightedValues(graph, p, v, o, {});
  }
  graph.addTo(step);
  return step;
}

inline void askAboutOtherChanges(const Target& target, const AttentionTensors& layer) {
  const std::vector<std::pair<std::string, OtherChange>> changes = {
      {"GELU of each score", OtherChange::kGeluOfScores},
      {"each score over its row's sum", OtherChange::kRowSum},
      {"a third matmul, on the scores", OtherChange::kMixedKeys},
      {"sigmoid in place of the softmax", OtherChange::kSigmoid},
      {"O times a gate of its own size", OtherChange::kGatedOutput}};
  Table table("Other changes, planned but not run", {"change", "cuDNN's answer"});
  for (const auto& each : changes) {
    const auto describe = [&] { return changedAttention(layer, each.second); };
    table.add({each.first, whyRefused(target, describe) ? "refused" : "plans"});
  }
  table.print();
}

}  // namespace course
