// Lesson 28: dropout in attention, with a mask that is never stored.
//
// Builds on lessons 17 and 18. New here: the RNG operation, its seed and offset, and a check of a
// result that is random.

#include "../../common/cudnn/attention.h"
#include "../../common/cudnn/attention_backward_stages.h"
#include "../../common/cudnn/descriptor.h"
#include "../../common/cudnn/graph.h"
#include "../../common/problems/dropout_layer.h"
#include "../../common/support/table.h"

using namespace course;

namespace {

// ---- The mask and its uses; these move to common/cudnn/attention_dropout.h ----

// Each element of `mask` is 1 with probability `keep`, and otherwise 0. It follows from the seed,
// the offset and the element's place alone. Both are int64, (1, 1, 1, 1).
Descriptor randomMask(double keep, const Descriptor& seed, const Descriptor& offset,
                      const Descriptor& mask) {
  Descriptor math(CUDNN_BACKEND_RNG_DESCRIPTOR);
  math.set(CUDNN_ATTR_RNG_DISTRIBUTION, CUDNN_RNG_DISTRIBUTION_BERNOULLI);
  math.set(CUDNN_ATTR_RNG_BERNOULLI_DIST_PROBABILITY, keep);  // of a 1: not the rate of dropout
  math.finalize();

  Descriptor operation(CUDNN_BACKEND_OPERATION_RNG_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_RNG_DESC, math);
  operation.set(CUDNN_ATTR_OPERATION_RNG_SEED, seed);
  operation.set(CUDNN_ATTR_OPERATION_RNG_OFFSET_DESC, offset);
  operation.set(CUDNN_ATTR_OPERATION_RNG_YDESC, mask);
  operation.finalize();
  return operation;
}

// P·mask / keep, in `type`. The survivors grow, so that O keeps its expected value.
Descriptor dropped(AttentionGraph& graph, const Descriptor& p, const Descriptor& mask, double keep,
                   cudnnDataType_t type) {
  const Descriptor survivors = graph.apply(CUDNN_POINTWISE_MUL, {p, mask});
  const Descriptor growth = graph.constant(float(1 / keep));
  return graph.append(pointwiseMath(CUDNN_POINTWISE_MUL), {survivors, growth}, type);
}

// r = keep·Σ dO·O. The factor lets dS take 1 / keep out of its bracket.
void keptRowSums(AttentionGraph& graph, const Descriptor& dO, const Descriptor& o, double keep,
                 const Descriptor& r) {
  const Descriptor products = graph.edge(CUDNN_DATA_FLOAT, graph.shape.q());
  const Descriptor sums = graph.edge(CUDNN_DATA_FLOAT, graph.shape.stats());
  graph.operations.push_back(pointwise(CUDNN_POINTWISE_MUL, dO, o, products));
  graph.operations.push_back(reduction(CUDNN_REDUCE_TENSOR_ADD, products, sums));
  graph.operations.push_back(pointwise(CUDNN_POINTWISE_MUL, sums, graph.constant(float(keep)), r));
}

// dS = scale·P·(dP·mask - r) / keep, where dP = dO·Vᵀ and P is the softmax before dropout.
Descriptor droppedScoreGradients(AttentionGraph& graph, const Descriptor& p, const Descriptor& dP,
                                 const Descriptor& mask, const Descriptor& r, double keep,
                                 const Descriptor& scale) {
  Descriptor dS = graph.apply(CUDNN_POINTWISE_MUL, {dP, mask});
  dS = graph.apply(CUDNN_POINTWISE_SUB, {dS, r});
  dS = graph.apply(CUDNN_POINTWISE_MUL, {dS, p});
  dS = graph.apply(CUDNN_POINTWISE_MUL, {dS, graph.constant(float(1 / keep))});
  return graph.apply(CUDNN_POINTWISE_MUL, {dS, scale});
}

// ---- The walk ----

struct Forward {
  AttentionGraph graph;  // owns the constants, which the plan reads at each execution
  BoundPlan bound;
};

// With `visible`, the mask is an output like any other. Without, it is virtual, as in training.
Forward forward(Lesson& lesson, const Target& target, DropoutLayer& layer, bool visible) {
  const AttentionShape& shape = layer.shape;

  // 1. Tensors. The seed and the offset lie in device memory, so a new mask needs no new plan.
  AttentionGraph graph{shape};
  Wiring wiring;
  const Descriptor q = wiring.reads('q', layer.q), kT = wiring.readsTransposed('k', layer.k);
  const Descriptor v = wiring.reads('v', layer.v), o = wiring.writes('o', layer.o);
  const Descriptor stats = wiring.writes('l', *layer.stats);
  const Descriptor seed = wiring.reads('s', layer.seed), offset = wiring.reads('f', layer.offset);
  const Descriptor mask =
      visible ? wiring.writes('M', layer.mask) : graph.edge(CUDNN_DATA_FLOAT, shape.scores());

  // 2. Operations. Dropout comes after the softmax's division, so the statistics do not see it.
  const Descriptor s = maskedScores(graph, scaledScores(graph, q, kT, {}), {}, {});
  const Descriptor p = softmaxWithStats(graph, s, stats, CUDNN_DATA_FLOAT);
  graph.operations.push_back(randomMask(layer.keep, seed, offset, mask));
  weightedValues(graph, dropped(graph, p, mask, layer.keep, layer.q.type()), v, o, {});

  // 3. Heuristics.
  // 4. The plan is still one kernel.
  const Plan plan = firstPlan(target, operationGraph(target, graph.operations));

  // 5. Execute.
  const BoundPlan bound(lesson, target, plan, wiring.inputs, wiring.outputs, graph.constants);
  bound.run();

  // 6. Check. No reference can foretell the mask, so it reads the one that cuDNN made visible.
  if (visible) layer.takeMask(lesson);
  const std::string label = visible ? "visible mask" : "virtual mask";
  const Checked checked = lesson.check(label, layer.o, layer.expected.o);
  const Checked checkedStats =
      lesson.check(label + ", statistics", *layer.stats, layer.expected.stats);

  // 7. Dump for PyTorch, with the mask among the inputs.
  layer.dump(lesson, {{"o", checked}, {"stats", checkedStats}});
  return {std::move(graph), bound};
}

// ---- The backward pass gets no mask: it has the same RNG operation, seed and offset ----

void backward(Lesson& lesson, const Target& target, const DropoutLayer& layer) {
  const AttentionShape& shape = layer.shape;
  const cudnnDataType_t type = layer.q.type();
  const DropoutGradients gradients(lesson, layer);
  AttentionGraph graph{shape};
  Wiring wiring;
  const Descriptor q = wiring.reads('q', layer.q), kT = wiring.readsTransposed('k', layer.k);
  const Descriptor vT = wiring.readsTransposed('v', layer.v);
  const Descriptor o = wiring.reads('o', layer.o), stats = wiring.reads('l', *layer.stats);
  const Descriptor dO = wiring.reads('g', gradients.dO), r = wiring.writes('r', gradients.rowSums);
  const Descriptor accumulator = wiring.writes('a', gradients.accumulator);
  const Descriptor seed = wiring.reads('s', layer.seed), offset = wiring.reads('f', layer.offset);

  const Descriptor mask = graph.edge(CUDNN_DATA_FLOAT, shape.scores());
  graph.operations.push_back(randomMask(layer.keep, seed, offset, mask));
  keptRowSums(graph, dO, o, layer.keep, r);
  const Descriptor scale = graph.constant(shape.scale());
  const Descriptor p = rebuiltProbabilities(graph, q, kT, scale, {}, stats);
  const Descriptor survivors = dropped(graph, p, mask, layer.keep, CUDNN_DATA_FLOAT);
  sumOverQueries(graph, type, survivors, dO, wiring.writes('V', gradients.dv));
  const Descriptor dP = graph.edge(CUDNN_DATA_FLOAT, shape.scores());
  graph.operations.push_back(matmul(dO, vT, dP));
  const Descriptor dS = droppedScoreGradients(graph, p, dP, mask, r, layer.keep, scale);
  sumOverQueries(graph, type, dS, q, wiring.writes('K', gradients.dk));
  sumOverKeys(graph, dS, kT, layer.k.layout(), accumulator, wiring.writes('Q', gradients.dq));

  const Plan plan = firstPlan(target, operationGraph(target, graph.operations));
  BoundPlan(lesson, target, plan, wiring.inputs, wiring.outputs, graph.constants).run();
  gradients.check(lesson, layer);
}

// ---- Variations ----

// Nothing in cuDNN advances the offset. A caller who forgets to gets the same mask at every step.
void redraw(Lesson& lesson, const DropoutLayer& layer, const BoundPlan& visible) {
  visible.run();
  lesson.require(layer.shareOfSameBits() == 1, "the same seed and offset give the same bits");

  const Array offset = layer.offset.read();
  const auto drawsInAStep = double(elementCount(layer.shape.scores()));
  layer.offset.write(Array(offset.dims, offset[0] + drawsInAStep));
  visible.run();
  const double byChance = std::pow(layer.keep, 2) + std::pow(1 - layer.keep, 2);
  layer.requireShare(lesson, "bits that another offset leaves alone", layer.shareOfSameBits(),
                     byChance);
  layer.offset.write(offset);
}

void walk(Lesson& lesson, const DropoutOptions& options) {
  lesson.needs(kAmpere, "fused attention needs Ampere");
  const Target target(lesson.gpu().stream(), lesson.gpu().profileJson());
  DropoutLayer layer(lesson, options);
  const Forward visible = forward(lesson, target, layer, true);
  if (lesson.hasResults()) redraw(lesson, layer, visible.bound);

  const Forward training = forward(lesson, target, layer, false);
  std::printf("forward: %s µs; with the mask stored: %s µs\n",
              cell(training.bound.time("virtual mask")).c_str(),
              cell(visible.bound.time("visible mask")).c_str());
  if (options.forwardOnly) return;
  backward(lesson, target, layer);
}

}  // namespace

int main(int argc, char** argv) { return runLesson("28-dropout", argc, argv, dropoutFlags, walk); }
