// The definitions for packed_batch.h.
#pragma once

#include <numeric>
#include "../cases/attention_limits.h"
#include "../cases/integer_input.h"
#include "../cudnn/attention.h"
#include "../cudnn/core/inline.h"
#include "../cudnn/graph.h"
#include "../run/dump_attributes.h"
#include "../run/wiring.h"
#include "packed_batch.h"

namespace course {

COURSE_INLINE AttentionShape packedShape(const Dims& queryLengths, const Dims& keyLengths,
                                         int64_t heads, int64_t kvHeads, int64_t dim,
                                         Causal causal) {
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

COURSE_INLINE AttentionShape packedFlags(Flags& flags) {
  const Dims lengths =
      flags.integers("lengths", {130, 0, 1, 64, 77}, 0, 1 << 13, "of the sequences");
  const int64_t heads = flags.integer("heads", 4, 1, 1 << 10, "heads of Q");
  const int64_t kvHeads =
      flags.integer("kv-heads", heads % 2 == 0 ? heads / 2 : heads, 1, heads, "heads of K and V");
  const int64_t dim = flags.integer("dim", 64, 1, 1 << 10, "the head dimension");
  if (heads % kvHeads != 0) throw Invalid("--kv-heads must divide --heads");
  if (std::ranges::max(lengths) < 2) throw Invalid("--lengths needs one of 2 tokens or more");

  AttentionShape shape = packedShape(lengths, lengths, heads, kvHeads, dim, Causal::kTopLeft);
  const std::string all = "--lengths, --heads and --dim";
  requireFits(all + ": the padded Q", shape.q());
  requireAffordable(all, shape.flops());
  // The backward pass has more tensors, and its reference keeps P and dS for each key head.
  const AttentionFootprint forward = {.operand = 32, .headScore = 48, .replayedScore = 64};
  const AttentionFootprint both = {.operand = 80, .score = 64, .replayedScore = 96};
  requireWithinLimits(all, shape, flags.has("forward-only") ? forward : both);
  return shape;
}

COURSE_INLINE DeviceTensor integerList(Lesson& lesson, const std::string& name,
                                       const Dims& numbers) {
  return integerInput(lesson, name, CUDNN_DATA_INT32, {std::ssize(numbers), 1, 1, 1}, numbers);
}

inline DeviceTensor randomTokens(Lesson& lesson, const std::string& name, cudnnDataType_t type,
                                 const Dims& padded, const Dims& lengths, uint32_t seed,
                                 double radius) {
  const Dims dims = {1, padded[1], std::reduce(lengths.begin(), lengths.end()), padded[3]};
  return lesson.input(name, type, bshd(dims), uniform(dims, seed, radius));
}

COURSE_INLINE PackedBatch::PackedBatch(Lesson& lesson, const std::string& name,
                                       const AttentionShape& shape, cudnnDataType_t type)
    : name(name),
      shape(shape),
      q(randomTokens(lesson, name + " q", type, shape.q(), shape.queryLengths, kInputSeed, 2)),
      k(randomTokens(lesson, name + " k", type, shape.kv(), shape.keyLengths, kWeightSeed, 2)),
      v(randomTokens(lesson, name + " v", type, shape.kv(), shape.keyLengths, 1, 1)),
      stored{q.read(), k.read(), v.read()} {}

COURSE_INLINE DeviceTensor PackedBatch::repacked(Lesson& lesson, const DeviceTensor& padded,
                                                 const Dims& lengths) {
  const Array real = withoutPadding(padded.read(), lengths);
  DeviceTensor copy = lesson.output(padded.name(), padded.type(), packed(real.dims));
  copy.write(real);
  return copy;
}

COURSE_INLINE void PackedBatch::dump(Lesson& lesson, const std::vector<DumpedOutput>& outputs,
                                     const Array& dO) const {
  std::vector<DumpedInput> inputs = dumpedInputs(stored);
  if (dO.size() > 0) inputs.push_back({"d_o", dO});
  lesson.dump("packed_attention", attributesOf(shape), inputs, outputs);
}

inline DeviceTensor paddedCopy(Lesson& lesson, const DeviceTensor& tokens, const Dims& lengths) {
  const Array values = withPadding(tokens.read(), lengths);
  return lesson.input(tokens.name() + ", padded", tokens.type(), bshd(values.dims), values);
}

COURSE_INLINE std::optional<double> timeWithPadding(Lesson& lesson, const Target& target,
                                                    const PackedBatch& batch, const Expected& o) {
  const AttentionShape& shape = batch.shape;
  const cudnnDataType_t type = batch.q.type();
  const DeviceTensor output = lesson.output("padded o", type, bshd(shape.q()));
  Wiring wiring;
  const Descriptor q = wiring.reads('q', paddedCopy(lesson, batch.q, shape.queryLengths));
  const Descriptor kT = wiring.readsTransposed('k', paddedCopy(lesson, batch.k, shape.keyLengths));
  const Descriptor v = wiring.reads('v', paddedCopy(lesson, batch.v, shape.keyLengths));
  AttentionShape padded = shape;  // in which no sequence may be empty
  std::ranges::replace(padded.queryLengths, 0, 1);
  std::ranges::replace(padded.keyLengths, 0, 1);
  const SequenceLengths lengths = {
      wiring.reads('m', integerList(lesson, "query lengths", padded.queryLengths)),
      wiring.reads('n', integerList(lesson, "key lengths", padded.keyLengths))};
  const Descriptor stats =
      wiring.writes('l', lesson.output("stats", CUDNN_DATA_FLOAT, packed(shape.stats())));

  AttentionGraph graph{padded};
  const Descriptor s = maskedScores(graph, scaledScores(graph, q, kT, lengths), {}, lengths);
  const Descriptor p = softmaxWithStats(graph, s, stats, type);
  weightedValues(graph, p, v, wiring.writes('o', output), lengths);
  const Plan plan = firstPlan(target, operationGraph(target, graph.operations));
  const BoundPlan bound(lesson, target, plan, wiring.inputs, wiring.outputs, graph.constants);
  bound.run();

  const DeviceTensor real = PackedBatch::repacked(lesson, output, shape.queryLengths);
  batch.dump(lesson, {{"o", lesson.check("padded", real, o)}});
  return bound.time("padded");
}

}  // namespace course
