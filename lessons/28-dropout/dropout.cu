// Lesson 28: dropout in attention, with a mask that is never stored.
//
// Builds on lessons 17 and 18. New here: the RNG operation, its seed and offset, and a check of a
// result that is random.

#include "../../common/cases/attention_limits.h"
#include "../../common/cases/integer_input.h"
#include "../../common/cases/random_attention.h"
#include "../../common/cudnn/attention.h"
#include "../../common/cudnn/attention_backward_stages.h"
#include "../../common/run/steps.h"
#include "../../common/support/table.h"
#include "dropout.h"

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

// ---- The layer, and the checks of its mask ----

struct Layer : AttentionTensors {
  double keep;
  DeviceTensor mask;
  DeviceTensor seed, offset;  // one int64 each

  // Left by takeMask.
  Array taken = {};  // 0 wherever the causal mask hides the key
  AttentionExpected expected = {};
};

// Calls visit(position) for the scores that the causal mask leaves. The kernel may skip the others.
template <class Visit>
void forEachVisibleScore(const AttentionShape& shape, const Visit& visit) {
  for (int64_t row = 0; row < elementCount(shape.stats()); ++row) {
    for (int64_t key = 0; key <= row % shape.queries; ++key) visit(row * shape.keys + key);
  }
}

double visibleScores(const AttentionShape& shape) {
  return double(elementCount(shape.stats())) * double(shape.queries + 1) / 2;
}

// Holds if `share` of the mask's bits is within six standard deviations of `probability`.
void requireShare(Lesson& lesson, const AttentionShape& shape, const std::string& what,
                  double share, double probability) {
  const double allowed = 6 * std::sqrt(probability * (1 - probability) / visibleScores(shape));
  std::printf("%s: %.5f of all; expected %.5f ± %.5f\n", what.c_str(), share, probability, allowed);
  lesson.require(std::abs(share - probability) <= allowed,
                 "the " + what + " are as many as expected");
}

// Reads the mask that a run has left, checks its rate, and computes what is expected from it.
void takeMask(Lesson& lesson, Layer& layer) {
  const AttentionShape& shape = layer.shape;
  const Array written = lesson.hasResults() ? layer.mask.read() : Array(shape.scores(), 1);
  layer.taken = Array(shape.scores());
  double ones = 0, zeros = 0;
  forEachVisibleScore(shape, [&](int64_t i) {
    layer.taken[i] = written[i] == 1;
    ones += layer.taken[i];
    zeros += written[i] == 0;
  });
  if (lesson.hasResults()) {
    lesson.require(ones + zeros == visibleScores(shape), "the mask holds only 0 and 1");
    requireShare(lesson, shape, "ones in the mask", ones / visibleScores(shape), layer.keep);
  }
  const AttentionInputs inputs = layer.read();
  const cudnnDataType_t type = layer.q.type();
  layer.expected = {ofResults(dropoutReference(shape, inputs, layer.taken, layer.keep, type)),
                    attentionReference(shape, inputs, type).stats};
}

// Between the mask that was taken, and the one that is in memory now.
double shareOfSameBits(const Layer& layer) {
  const Array now = layer.mask.read();
  double same = 0;
  forEachVisibleScore(layer.shape, [&](int64_t i) { same += now[i] == layer.taken[i]; });
  return same / visibleScores(layer.shape);
}

void dumpLayer(Lesson& lesson, const Layer& layer, const std::vector<DumpedOutput>& outputs,
               const Array& dO = {}) {
  const AttentionInputs stored = layer.read();
  std::vector<DumpedInput> inputs = dumpedInputs(stored);
  inputs.push_back({"mask", layer.taken});
  if (dO.size() > 0) inputs.push_back({"d_o", dO});
  lesson.dump("causal_attention_with_dropout",
              {{"scale", layer.shape.scale()}, {"keep", layer.keep}}, inputs, outputs);
}

// ---- The walk ----

// With `visible`, the mask is an output like any other. Without, it is virtual, as in training.
Step forward(Lesson& lesson, Layer& layer, bool visible) {
  const Target& target = lesson.target();
  const AttentionShape& shape = layer.shape;

  // 1. Tensors. The seed and the offset lie in device memory, so a new mask needs no new plan.
  Step step(visible ? "visible mask" : "virtual mask");
  AttentionGraph graph{shape};
  const Descriptor q = step.reads('q', layer.q), kT = step.reads('k', layer.k.transposed());
  const Descriptor v = step.reads('v', layer.v), o = step.writes('o', layer.o);
  const Descriptor stats = step.writes('l', *layer.stats);
  const Descriptor seed = step.reads('s', layer.seed), offset = step.reads('f', layer.offset);
  const Descriptor mask =
      visible ? step.writes('M', layer.mask) : graph.edge(CUDNN_DATA_FLOAT, shape.scores());

  // 2. Operations. Dropout comes after the softmax's division, so the statistics do not see it.
  const Descriptor s = maskedScores(graph, scaledScores(graph, q, kT, {}), {}, {});
  const Descriptor p = softmaxWithStats(graph, s, stats, CUDNN_DATA_FLOAT);
  graph.operations.push_back(randomMask(layer.keep, seed, offset, mask));
  weightedValues(graph, dropped(graph, p, mask, layer.keep, layer.q.type()), v, o, {});
  graph.addTo(step);

  // 3. Heuristics. The plan is still one kernel.
  const Plan plan = firstPlan(target, step.graph(target));

  // 4. The workspace and the variant pack.
  step.bind(target, plan);

  // 5. Execute.
  run(lesson, step);

  // 6. Check. No reference can foretell the mask, so it reads the one that cuDNN made visible.
  if (visible) takeMask(lesson, layer);
  const Checked checked = lesson.check(step.name(), layer.o, layer.expected.o);
  const Checked checkedStats =
      lesson.check(step.name() + ", statistics", *layer.stats, layer.expected.stats);

  // 7. Dump for PyTorch, with the mask among the inputs.
  dumpLayer(lesson, layer, {{"o", checked}, {"stats", checkedStats}});
  return step;
}

// ---- The backward pass gets no mask: it has the same RNG operation, seed and offset ----

struct Gradients {
  DeviceTensor dO, dq, dk, dv;
  DeviceTensor rowSums, accumulator;  // fp32 scratch
};

Step backwardStep(const Layer& layer, const Gradients& gradients) {
  const AttentionShape& shape = layer.shape;
  const cudnnDataType_t type = layer.q.type();
  Step step("backward");
  const Descriptor q = step.reads('q', layer.q), kT = step.reads('k', layer.k.transposed());
  const Descriptor vT = step.reads('v', layer.v.transposed());
  const Descriptor o = step.reads('o', layer.o), stats = step.reads('l', *layer.stats);
  const Descriptor dO = step.reads('g', gradients.dO), r = step.writes('r', gradients.rowSums);
  const Descriptor accumulator = step.writes('a', gradients.accumulator);
  const Descriptor seed = step.reads('s', layer.seed), offset = step.reads('f', layer.offset);

  AttentionGraph graph{shape};
  const Descriptor mask = graph.edge(CUDNN_DATA_FLOAT, shape.scores());
  graph.operations.push_back(randomMask(layer.keep, seed, offset, mask));
  keptRowSums(graph, dO, o, layer.keep, r);
  const Descriptor scale = graph.constant(shape.scale());
  const Descriptor p = rebuiltProbabilities(graph, q, kT, scale, {}, stats);
  const Descriptor survivors = dropped(graph, p, mask, layer.keep, CUDNN_DATA_FLOAT);
  sumOverQueries(graph, type, survivors, dO, step.writes('V', gradients.dv));
  const Descriptor dP = graph.edge(CUDNN_DATA_FLOAT, shape.scores());
  graph.operations.push_back(matmul(dO, vT, dP));
  const Descriptor dS = droppedScoreGradients(graph, p, dP, mask, r, layer.keep, scale);
  sumOverQueries(graph, type, dS, q, step.writes('K', gradients.dk));
  sumOverKeys(graph, dS, kT, layer.k.layout(), accumulator, step.writes('Q', gradients.dq));
  graph.addTo(step);
  return step;
}

void backward(Lesson& lesson, const Layer& layer) {
  const cudnnDataType_t type = layer.q.type();
  const Layout& likeQ = layer.q.layout();
  const Gradients gradients = {
      .dO = lesson.input("dO", type, likeQ, uniform(likeQ.dims, 2)),
      .dq = lesson.output("dq", type, likeQ),
      .dk = lesson.output("dk", type, layer.k.layout()),
      .dv = lesson.output("dv", type, layer.v.layout()),
      .rowSums = lesson.output("row sums", CUDNN_DATA_FLOAT, layer.stats->layout()),
      .accumulator = lesson.output("accumulator", CUDNN_DATA_FLOAT, likeQ)};

  // O and the statistics come from the reference, so that an error is the backward pass's own.
  const Array dO = gradients.dO.read();
  const AttentionGradients expected =
      dropoutGradientsReference(layer.shape, layer.read(), dO, layer.taken, layer.keep, type);
  layer.o.write(expected.o);
  layer.stats->write(expected.stats);

  run(lesson, planned(lesson.target(), backwardStep(layer, gradients)));
  dumpLayer(lesson, layer,
            {{"dq", lesson.check("dQ", gradients.dq, ofResults(expected.dq))},
             {"dk", lesson.check("dK", gradients.dk, ofResults(expected.dk))},
             {"dv", lesson.check("dV", gradients.dv, ofResults(expected.dv))}},
            dO);
}

// ---- Variations ----

// Nothing in cuDNN advances the offset. A caller who forgets to gets the same mask at every step.
void redraw(Lesson& lesson, const Layer& layer, const Step& visible) {
  run(lesson, visible);
  lesson.require(shareOfSameBits(layer) == 1, "the same seed and offset give the same bits");

  const Array offset = layer.offset.read();
  const auto drawsInAStep = double(elementCount(layer.shape.scores()));
  layer.offset.write(Array(offset.dims, offset[0] + drawsInAStep));
  run(lesson, visible);
  const double byChance = std::pow(layer.keep, 2) + std::pow(1 - layer.keep, 2);
  requireShare(lesson, layer.shape, "bits that another offset leaves alone", shareOfSameBits(layer),
               byChance);
  layer.offset.write(offset);
}

struct Options {
  AttentionShape shape;
  cudnnDataType_t type;
  double keep;
  int64_t seed;
  bool forwardOnly;
};

void walk(Lesson& lesson, const Options& options) {
  lesson.needs(kAmpere, "fused attention needs Ampere");
  Layer layer = {randomLayer(lesson, options.shape, options.type), options.keep,
                 lesson.output("mask", CUDNN_DATA_FLOAT, packed(options.shape.scores())),
                 integerInput(lesson, "seed", CUDNN_DATA_INT64, {1, 1, 1, 1}, {options.seed}),
                 integerInput(lesson, "offset", CUDNN_DATA_INT64, {1, 1, 1, 1}, {0})};
  const Step visible = forward(lesson, layer, true);
  if (lesson.hasResults()) redraw(lesson, layer, visible);

  const Step training = forward(lesson, layer, false);
  const std::string withMask = cell(timeOf(lesson, visible.name(), visible));
  const std::string without = cell(timeOf(lesson, training.name(), training));
  std::printf("forward: %s µs; with the mask stored: %s µs\n", without.c_str(), withMask.c_str());
  if (!options.forwardOnly) backward(lesson, layer);
}

Options readFlags(Flags& flags) {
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

}  // namespace

int main(int argc, char** argv) { return runLesson("28-dropout", argc, argv, readFlags, walk); }
