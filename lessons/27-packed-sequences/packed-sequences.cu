// Lesson 27: sequences of different lengths, with no padding.
//
// Builds on lessons 17 and 18. New here: ragged offsets, which tell where each sequence starts.

#include "../../common/cudnn/attention_packed.h"
#include "../../common/cudnn/graph.h"
#include "../../common/problems/packed_batch.h"
#include "../../common/run/wiring.h"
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

  Descriptor reads(Wiring& wiring, int64_t uid, const DeviceTensor& memory) const {
    wiring.inputs.push_back({uid, memory});
    return raggedTensor(uid, memory.type(), layout, offsets);
  }

  Descriptor writes(Wiring& wiring, int64_t uid, const DeviceTensor& memory) const {
    wiring.outputs.push_back({uid, memory});
    return raggedTensor(uid, memory.type(), layout, offsets);
  }

  Packing transposed() const { return {course::transposed(layout, 2, 3), offsets}; }
};

struct Packings {
  Packing queries, keys;
  SequenceLengths lengths;
};

// The offsets say where a sequence starts, and the lengths where it ends. The kernel needs both.
Packings describePackings(Lesson& lesson, Wiring& wiring, const AttentionShape& shape) {
  const Dims queryOffsets = raggedOffsets(shape.queryLengths, shape.heads * shape.dim);
  const Dims keyOffsets = raggedOffsets(shape.keyLengths, shape.kvHeads * shape.dim);
  return {{bshd(shape.q()), wiring.reads('M', integerList(lesson, "query offsets", queryOffsets))},
          {bshd(shape.kv()), wiring.reads('N', integerList(lesson, "key offsets", keyOffsets))},
          {wiring.reads('m', integerList(lesson, "query lengths", shape.queryLengths)),
           wiring.reads('n', integerList(lesson, "key lengths", shape.keyLengths))}};
}

// ---- The walk ----

struct Attended {
  Expected o;
  std::optional<double> microseconds;
};

Attended forward(Lesson& lesson, const Target& target, const PackedBatch& batch) {
  const AttentionShape& shape = batch.shape;
  const cudnnDataType_t type = batch.q.type();

  // 1. Tensors. The statistics are small, and stay padded: packed ones have come out wrong.
  const DeviceTensor output = lesson.output("o", type, batch.q.layout());
  const DeviceTensor stats = lesson.output("stats", CUDNN_DATA_FLOAT, packed(shape.stats()));
  Wiring wiring;
  const auto [queries, keys, lengths] = describePackings(lesson, wiring, shape);
  const Descriptor q = queries.reads(wiring, 'q', batch.q);             // (B, H, Sq, D)
  const Descriptor kT = keys.transposed().reads(wiring, 'k', batch.k);  // (B, Hkv, D, Skv)
  const Descriptor v = keys.reads(wiring, 'v', batch.v);                // (B, Hkv, Skv, D)
  const Descriptor o = queries.writes(wiring, 'o', output);             // (B, H, Sq, D)

  // 2. Operations: lesson 17's for a padded batch, unchanged. Only the tensors know of packing.
  AttentionGraph graph{shape};
  const Descriptor s = maskedScores(graph, scaledScores(graph, q, kT, lengths), {}, lengths);
  const Descriptor p = softmaxWithStats(graph, s, wiring.writes('l', stats), type);
  weightedValues(graph, p, v, o, lengths);

  // 3. Heuristics. They see the batch and the longest length, and nothing of the other lengths.
  // 4. So this one plan serves any lengths up to the longest.
  const Plan plan = firstPlan(target, operationGraph(target, graph.operations));

  // 5. Execute. The offsets have UIDs, and are bound like any input.
  const BoundPlan bound(lesson, target, plan, wiring.inputs, wiring.outputs, graph.constants);
  bound.run();

  // 6. Check against a reference that attends to each sequence by itself.
  const AttentionExpected expected = packedAttentionReference(shape, batch.stored, type);
  const Checked checked = lesson.check(batch.name, output, expected.o);
  const DeviceTensor realStats = PackedBatch::repacked(lesson, stats, shape.queryLengths);
  const Checked checkedStats = lesson.check(batch.name + ", statistics", realStats, expected.stats);

  // 7. Dump for PyTorch.
  batch.dump(lesson, {{"o", checked}, {"stats", checkedStats}});
  return {expected.o, bound.time(batch.name)};
}

// ---- The backward pass: each gradient is packed like its tensor ----

void backward(Lesson& lesson, const Target& target, const PackedBatch& batch) {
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
  Wiring wiring;
  const auto [queries, keys, lengths] = describePackings(lesson, wiring, shape);
  AttentionGraph graph{shape};
  packedBackward(graph, type,
                 {.q = queries.reads(wiring, 'q', batch.q),
                  .kT = keys.transposed().reads(wiring, 'k', batch.k),
                  .vT = keys.transposed().reads(wiring, 'v', batch.v),
                  .o = queries.reads(wiring, 'o', o),
                  .dO = queries.reads(wiring, 'g', dO),
                  .dQ = queries.writes(wiring, 'Q', dq),
                  .dK = keys.writes(wiring, 'K', dk),
                  .dV = keys.writes(wiring, 'V', dv),
                  .stats = wiring.reads('l', stats),
                  .r = wiring.writes('r', r),
                  .accumulator = wiring.writes('a', sums),
                  .lengths = lengths,
                  .keyOffsets = keys.offsets});
  const Plan plan = firstPlan(target, operationGraph(target, graph.operations));
  BoundPlan(lesson, target, plan, wiring.inputs, wiring.outputs, graph.constants).run();

  batch.dump(lesson,
             {{"dq", lesson.check(batch.name + " dQ", dq, expected.dq)},
              {"dk", lesson.check(batch.name + " dK", dk, expected.dk)},
              {"dv", lesson.check(batch.name + " dV", dv, expected.dv)}},
             dO.read());
}

// ---- Variations ----

struct Options {
  AttentionShape shape;
  cudnnDataType_t type;
  bool forwardOnly;
};

void compareWithPadding(Lesson& lesson, const Target& target, const PackedBatch& batch,
                        const Attended& attended) {
  Table table("Packed and padded", {"form", "tokens in memory", "µs"});
  table.add({"packed", std::to_string(batch.q.dims()[2]), cell(attended.microseconds)});
  table.add({"padded", std::to_string(batch.shape.batch * batch.shape.queries),
             cell(timeWithPadding(lesson, target, batch, attended.o))});
  table.print();
}

void walk(Lesson& lesson, const Options& options) {
  lesson.needs(kAmpere, "fused attention needs Ampere");
  const Target target(lesson.gpu().stream(), lesson.gpu().profileJson());
  const PackedBatch batch(lesson, "packed", options.shape, options.type);
  compareWithPadding(lesson, target, batch, forward(lesson, target, batch));
  if (options.forwardOnly) return;
  backward(lesson, target, batch);

  // A step of decoding: one query for each sequence, and four query heads for each head of K.
  const AttentionShape step = packedShape({1, 1}, {300, 45}, 8, 2, 64, Causal::kNone);
  try {
    forward(lesson, target, PackedBatch(lesson, "one query", step, options.type));
  } catch (const NeedsOtherCudnn& rule) {
    std::printf("skipped: %s\n", rule.what());
  }
}

Options readFlags(Flags& flags) {
  return {packedFlags(flags), flags.dataType({CUDNN_DATA_BFLOAT16, CUDNN_DATA_HALF}),
          flags.toggle("forward-only", "leave out the backward pass and the step of decoding")};
}

}  // namespace

int main(int argc, char** argv) {
  return runLesson("27-packed-sequences", argc, argv, readFlags, walk);
}
