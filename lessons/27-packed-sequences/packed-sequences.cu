// Lesson 27: sequences of different lengths, with no padding.
//
// Builds on lessons 17 and 18. New here: ragged offsets, which tell where each sequence starts.

#include <numeric>

#include "../../common/cases/attention_limits.h"
#include "../../common/cases/integer_input.h"
#include "../../common/cudnn/attention_packed.h"
#include "../../common/cudnn/layers.h"
#include "../../common/reference/packed_attention.h"
#include "../../common/run/dump_attributes.h"
#include "../../common/run/steps.h"
#include "../../common/support/table.h"

using namespace course;

namespace {

// ---- A ragged tensor; these two move to common/cudnn/ragged.h ----

// Where each sequence starts, and where the last one ends. They count elements, not tokens.
Dims raggedOffsets(const Dims& lengths, int64_t elementsPerToken) {
  Dims offsets = {0};
  for (const int64_t length : lengths) {
    offsets.push_back(offsets.back() + length * elementsPerToken);
    if (length < 0 || offsets.back() > INT32_MAX)
      throw NoEngine("lengths must not be negative, nor their offsets pass an int32");
  }
  return offsets;
}

// `layout` is still that of a padded batch, but sequence b starts at offsets[b], not at b times the
// first stride. `offsets` describes an int32 tensor (B + 1, 1, 1, 1) in device memory.
Descriptor raggedTensor(int64_t uid, cudnnDataType_t type, const Layout& layout,
                        const Descriptor& offsets) {
  Descriptor result = unfinishedTensor(uid, type, layout);
  result.set(CUDNN_ATTR_TENSOR_RAGGED_OFFSET_DESC, offsets);
  result.finalize();
  return result;
}

// How a tensor is packed. Q and O share one packing, and K and V another.
struct Packing {
  Layout layout;
  Descriptor offsets;

  Descriptor reads(Step& step, int64_t uid, const DeviceTensor& memory) const {
    return step.reads(raggedTensor(uid, memory.type(), layout, offsets), memory);
  }

  Descriptor writes(Step& step, int64_t uid, const DeviceTensor& memory) const {
    return step.writes(raggedTensor(uid, memory.type(), layout, offsets), memory);
  }

  Packing transposed() const { return {course::transposed(layout, 2, 3), offsets}; }
};

struct Packings {
  Packing queries, keys;
  SequenceLengths lengths;
};

DeviceTensor integerList(Lesson& lesson, const std::string& name, const Dims& numbers) {
  return integerInput(lesson, name, CUDNN_DATA_INT32, {std::ssize(numbers), 1, 1, 1}, numbers);
}

// The offsets say where a sequence starts, and the lengths where it ends. The kernel needs both.
Packings describePackings(Lesson& lesson, Step& step, const AttentionShape& shape) {
  const Dims queryOffsets = raggedOffsets(shape.queryLengths, shape.heads * shape.dim);
  const Dims keyOffsets = raggedOffsets(shape.keyLengths, shape.kvHeads * shape.dim);
  return {{bshd(shape.q()), step.reads('M', integerList(lesson, "query offsets", queryOffsets))},
          {bshd(shape.kv()), step.reads('N', integerList(lesson, "key offsets", keyOffsets))},
          {step.reads('m', integerList(lesson, "query lengths", shape.queryLengths)),
           step.reads('n', integerList(lesson, "key lengths", shape.keyLengths))}};
}

// ---- A batch of packed sequences ----

struct PackedBatch {
  std::string name;
  AttentionShape shape;
  DeviceTensor q, k, v;  // (1, H, T, D), a token after another
  AttentionInputs stored = {q.read(), k.read(), v.read()};
};

// The sizes are those of the longest sequences.
AttentionShape packedShape(const Dims& queryLengths, const Dims& keyLengths, int64_t heads,
                           int64_t kvHeads, int64_t dim, Causal causal) {
  return {.batch = std::ssize(queryLengths),
          .heads = heads,
          .queries = std::ranges::max(queryLengths),
          .keys = std::ranges::max(keyLengths),
          .dim = dim,
          .kvHeads = kvHeads,
          .causal = causal,
          .queryLengths = queryLengths,
          .keyLengths = keyLengths};
}

DeviceTensor randomTokens(Lesson& lesson, const std::string& name, cudnnDataType_t type,
                          const Dims& padded, const Dims& lengths, uint32_t seed, double radius) {
  const Dims dims = {1, padded[1], std::reduce(lengths.begin(), lengths.end()), padded[3]};
  return lesson.input(name, type, bshd(dims), uniform(dims, seed, radius));
}

PackedBatch randomBatch(Lesson& lesson, const std::string& name, const AttentionShape& shape,
                        cudnnDataType_t type) {
  return {name, shape,
          randomTokens(lesson, name + " q", type, shape.q(), shape.queryLengths, kInputSeed, 2),
          randomTokens(lesson, name + " k", type, shape.kv(), shape.keyLengths, kWeightSeed, 2),
          randomTokens(lesson, name + " v", type, shape.kv(), shape.keyLengths, 1, 1)};
}

// Of a result that has padding, to check it by.
DeviceTensor packedCopy(Lesson& lesson, const DeviceTensor& padded, const Dims& lengths) {
  const Array real = withoutPadding(padded.read(), lengths);
  DeviceTensor copy = lesson.output(padded.name(), padded.type(), packed(real.dims));
  copy.write(real);
  return copy;
}

// With `dO`, the outputs may be gradients too.
void dumpBatch(Lesson& lesson, const PackedBatch& batch, const std::vector<DumpedOutput>& outputs,
               const Array& dO = {}) {
  std::vector<DumpedInput> inputs = dumpedInputs(batch.stored);
  if (dO.size() > 0) inputs.push_back({"d_o", dO});
  lesson.dump("packed_attention", attributesOf(batch.shape), inputs, outputs);
}

// ---- The walk ----

struct Attended {
  Expected o;
  std::optional<double> microseconds;
};

Attended forward(Lesson& lesson, const PackedBatch& batch) {
  const Target& target = lesson.target();
  const AttentionShape& shape = batch.shape;
  const cudnnDataType_t type = batch.q.type();

  // 1. Tensors. The statistics are small, and stay padded: packed ones have come out wrong.
  const DeviceTensor output = lesson.output("o", type, batch.q.layout());
  const DeviceTensor stats = lesson.output("stats", CUDNN_DATA_FLOAT, packed(shape.stats()));
  Step step(batch.name);
  const auto [queries, keys, lengths] = describePackings(lesson, step, shape);
  const Descriptor q = queries.reads(step, 'q', batch.q);             // (B, H, Sq, D)
  const Descriptor kT = keys.transposed().reads(step, 'k', batch.k);  // (B, Hkv, D, Skv)
  const Descriptor v = keys.reads(step, 'v', batch.v);                // (B, Hkv, Skv, D)
  const Descriptor o = queries.writes(step, 'o', output);             // (B, H, Sq, D)

  // 2. Operations: lesson 17's for a padded batch, unchanged. Only the tensors know of packing.
  AttentionGraph graph{shape};
  const Descriptor s = maskedScores(graph, scaledScores(graph, q, kT, lengths), {}, lengths);
  const Descriptor p = softmaxWithStats(graph, s, step.writes('l', stats), type);
  weightedValues(graph, p, v, o, lengths);
  graph.addTo(step);

  // 3. Heuristics. They see the batch and the longest length, and nothing of the other lengths. So
  // this one plan serves any lengths up to the longest.
  const Plan plan = firstPlan(target, step.graph(target));

  // 4. The workspace and the variant pack. The offsets have UIDs, and are bound like any input.
  step.bind(target, plan);

  // 5. Execute.
  run(lesson, step);

  // 6. Check against a reference that attends to each sequence by itself.
  const AttentionExpected expected = packedAttentionReference(shape, batch.stored, type);
  const Checked checked = lesson.check(batch.name, output, expected.o);
  const DeviceTensor realStats = packedCopy(lesson, stats, shape.queryLengths);
  const Checked checkedStats = lesson.check(batch.name + ", statistics", realStats, expected.stats);

  // 7. Dump for PyTorch.
  dumpBatch(lesson, batch, {{"o", checked}, {"stats", checkedStats}});
  return {expected.o, timeOf(lesson, batch.name, step)};
}

// ---- The backward pass: each gradient is packed like its tensor ----

void backward(Lesson& lesson, const PackedBatch& batch) {
  const AttentionShape& shape = batch.shape;
  const cudnnDataType_t type = batch.q.type();
  const Layout likeQ = batch.q.layout(), likeK = batch.k.layout();

  // As in lesson 18, O and the statistics come from the reference.
  const DeviceTensor dO = lesson.input(batch.name + " dO", type, likeQ, uniform(likeQ.dims, 2));
  const AttentionGradients expected =
      packedGradientsReference(shape, batch.stored, dO.read(), type);
  const DeviceTensor o = lesson.output("o", type, likeQ);
  const DeviceTensor stats = lesson.output("stats", CUDNN_DATA_FLOAT, packed(shape.stats()));
  o.write(expected.o);
  stats.write(withPadding(expected.stats, shape.queryLengths));

  const DeviceTensor dq = lesson.output("dq", type, likeQ);
  const DeviceTensor dk = lesson.output("dk", type, likeK), dv = lesson.output("dv", type, likeK);
  const DeviceTensor r = lesson.output("row sums", CUDNN_DATA_FLOAT, stats.layout());
  const DeviceTensor sums = lesson.output("accumulator", CUDNN_DATA_FLOAT, packed(shape.q()));
  Step step("backward");
  const auto [queries, keys, lengths] = describePackings(lesson, step, shape);
  AttentionGraph graph{shape};
  packedBackward(graph, type,
                 {.q = queries.reads(step, 'q', batch.q),
                  .kT = keys.transposed().reads(step, 'k', batch.k),
                  .vT = keys.transposed().reads(step, 'v', batch.v),
                  .o = queries.reads(step, 'o', o),
                  .dO = queries.reads(step, 'g', dO),
                  .dQ = queries.writes(step, 'Q', dq),
                  .dK = keys.writes(step, 'K', dk),
                  .dV = keys.writes(step, 'V', dv),
                  .stats = step.reads('l', stats),
                  .r = step.writes('r', r),
                  .accumulator = step.writes('a', sums),
                  .lengths = lengths,
                  .keyOffsets = keys.offsets});
  graph.addTo(step);
  run(lesson, planned(lesson.target(), step));

  dumpBatch(lesson, batch,
            {{"dq", lesson.check(batch.name + " dQ", dq, expected.dq)},
             {"dk", lesson.check(batch.name + " dK", dk, expected.dk)},
             {"dv", lesson.check(batch.name + " dV", dv, expected.dv)}},
            dO.read());
}

// ---- The same batch with padding ----

DeviceTensor paddedCopy(Lesson& lesson, const DeviceTensor& tokens, const Dims& lengths) {
  const Array values = withPadding(tokens.read(), lengths);
  return lesson.input(tokens.name() + ", padded", tokens.type(), bshd(values.dims), values);
}

// Runs lesson 17's graph on padded copies, checks it, and returns its time.
std::optional<double> timeWithPadding(Lesson& lesson, const PackedBatch& batch, const Expected& o) {
  const AttentionShape& shape = batch.shape;
  AttentionShape padded = shape;  // in which no sequence may be empty
  std::ranges::replace(padded.queryLengths, 0, 1);
  std::ranges::replace(padded.keyLengths, 0, 1);
  const AttentionOperands operands = {
      .q = paddedCopy(lesson, batch.q, shape.queryLengths),
      .k = paddedCopy(lesson, batch.k, shape.keyLengths),
      .v = paddedCopy(lesson, batch.v, shape.keyLengths),
      .o = lesson.output("padded o", batch.q.type(), bshd(shape.q())),
      .stats = lesson.output("stats", CUDNN_DATA_FLOAT, packed(shape.stats())),
      .queryLengths = integerList(lesson, "query lengths", padded.queryLengths),
      .keyLengths = integerList(lesson, "key lengths", padded.keyLengths)};
  const Step step = planned(lesson.target(), attention("padded", padded, operands));
  run(lesson, step);

  const DeviceTensor real = packedCopy(lesson, operands.o, shape.queryLengths);
  dumpBatch(lesson, batch, {{"o", lesson.check(step.name(), real, o)}});
  return timeOf(lesson, step.name(), step);
}

void compareWithPadding(Lesson& lesson, const PackedBatch& batch, const Attended& attended) {
  Table table("Packed and padded", {"form", "tokens in memory", "µs"});
  table.add({"packed", std::to_string(batch.q.dims()[2]), cell(attended.microseconds)});
  table.add({"padded", std::to_string(batch.shape.batch * batch.shape.queries),
             cell(timeWithPadding(lesson, batch, attended.o))});
  table.print();
}

// ---- The run ----

struct Options {
  AttentionShape shape;
  cudnnDataType_t type;
  bool forwardOnly;
};

void walk(Lesson& lesson, const Options& options) {
  lesson.needs(kAmpere, "fused attention needs Ampere");
  const PackedBatch batch = randomBatch(lesson, "packed", options.shape, options.type);
  compareWithPadding(lesson, batch, forward(lesson, batch));
  if (options.forwardOnly) return;
  backward(lesson, batch);

  // A step of decoding: one query for each sequence, and four query heads for each head of K.
  const AttentionShape decoding = packedShape({1, 1}, {300, 45}, 8, 2, 64, Causal::kNone);
  try {
    forward(lesson, randomBatch(lesson, "one query", decoding, options.type));
  } catch (const NeedsOtherCudnn& rule) {
    std::printf("skipped: %s\n", rule.what());
  }
}

Options readFlags(Flags& flags) {
  const Dims lengths =
      flags.integers("lengths", {130, 0, 1, 64, 77}, 0, 1 << 13, "of the sequences");
  const int64_t heads = flags.integer("heads", 4, 1, 1 << 10, "heads of Q");
  const int64_t kvHeads =
      flags.integer("kv-heads", heads % 2 == 0 ? heads / 2 : heads, 1, heads, "heads of K and V");
  const int64_t dim = flags.integer("dim", 64, 1, 1 << 10, "the head dimension");
  if (heads % kvHeads != 0) throw Invalid("--kv-heads must divide --heads");
  if (std::ranges::max(lengths) < 2) throw Invalid("--lengths needs one of 2 tokens or more");

  const AttentionShape shape = packedShape(lengths, lengths, heads, kvHeads, dim, Causal::kTopLeft);
  const std::string all = "--lengths, --heads and --dim";
  requireFits(all + ": the padded Q", shape.q());
  requireAffordable(all, shape.flops());
  // The backward pass has more tensors, and its reference keeps P and dS for each key head.
  const AttentionFootprint forward = {.operand = 32, .headScore = 48, .replayedScore = 64};
  const AttentionFootprint both = {.operand = 80, .score = 64, .replayedScore = 96};
  requireWithinLimits(all, shape, flags.has("forward-only") ? forward : both);
  return {shape, flags.dataType({CUDNN_DATA_BFLOAT16, CUDNN_DATA_HALF}),
          flags.toggle("forward-only", "leave out the backward pass and the step of decoding")};
}

}  // namespace

int main(int argc, char** argv) {
  return runLesson("27-packed-sequences", argc, argv, readFlags, walk);
}
