// Lesson 19: decoding, one token at a time, against a KV cache.
//
// Builds on lesson 17. New here: one plan for every length up to a capacity, and PAGED_CACHE_LOAD,
// which gathers a sequence's keys and values from pages that lie anywhere.

#include <bit>
#include <numeric>

#include "../../common/cases/attention_limits.h"
#include "../../common/cases/shape_flags.h"
#include "../../common/cudnn/attention.h"
#include "../../common/cudnn/graph.h"
#include "../../common/problems/kv_cache.h"
#include "../../common/run/dump_attributes.h"
#include "../../common/run/wiring.h"
#include "../../common/support/table.h"

using namespace course;

namespace {

struct Options {
  AttentionShape shape;  // one query; `keys` is the capacity
  cudnnDataType_t type;
  int64_t pageSize;
  Dims lengths;  // of the first sequence, at each step
  int64_t lag;   // each further sequence is this much shorter
};

// ---- K and V, from either kind of cache ----

// y[b, h, t] = pool[table[b][t / page size], h, t % page size], for t below the sequence's length.
// y is virtual: nothing is gathered in memory, and the attention kernel follows the table itself.
Descriptor loadPages(AttentionGraph& graph, const Descriptor& pool, const Descriptor& table,
                     const Descriptor& lengths, cudnnDataType_t type, const Layout& gathered) {
  Descriptor y = virtualTensor(graph.nextUid++, type, gathered);
  Descriptor load(CUDNN_BACKEND_OPERATION_PAGED_CACHE_LOAD_DESCRIPTOR);
  load.set(CUDNN_ATTR_OPERATION_PAGED_CACHE_LOAD_CONTAINER_DESC, pool);
  load.set(CUDNN_ATTR_OPERATION_PAGED_CACHE_LOAD_PAGE_TABLE_DESC, table);
  load.set(CUDNN_ATTR_OPERATION_PAGED_CACHE_LOAD_SEQUENCE_DESC, lengths);
  load.set(CUDNN_ATTR_OPERATION_PAGED_CACHE_LOAD_YDESC, y);
  load.finalize();
  graph.operations.push_back(load);
  return y;
}

struct KeysAndValues {
  Descriptor kT;  // (B, Hkv, D, capacity)
  Descriptor v;   // (B, Hkv, capacity, D)
};

// The descriptors give the capacity, never the length, so they do not change as the cache fills.
KeysAndValues contiguousOperands(Wiring& wiring, const KvCache& cache) {
  return {wiring.readsTransposed('k', cache.k()), wiring.reads('v', cache.v())};
}

// Both pools are described as they lie. It is the load's output that transposes K.
// K and V may each have a page table of their own. Here both UIDs are bound to one.
KeysAndValues pagedOperands(AttentionGraph& graph, Wiring& wiring, const KvCache& cache,
                            const DeviceTensor& table, const Descriptor& lengths) {
  const cudnnDataType_t type = cache.k().type();
  const Layout gathered = packed(graph.shape.kv());
  const Descriptor kPool = wiring.reads('k', cache.k()), kTable = wiring.reads('K', table);
  const Descriptor vPool = wiring.reads('v', cache.v()), vTable = wiring.reads('V', table);
  return {loadPages(graph, kPool, kTable, lengths, type, transposed(gathered, 2, 3)),
          loadPages(graph, vPool, vTable, lengths, type, gathered)};
}

// ---- The walk ----

// `in` has every token that the sequences will ever hold; the cache gets them a step at a time.
void decode(Lesson& lesson, const Target& target, const Options& options, const DeviceTensor& q,
            const AttentionInputs& in, bool paged) {
  const std::string name = paged ? "paged" : "contiguous";
  AttentionShape shape = options.shape;
  KvCache cache(lesson, shape, options.type, paged ? options.pageSize : shape.keys);

  // 1. Tensors. The lengths and the table are data in device memory, like the cache itself.
  const DeviceTensor queryCounts = lesson.output("m", CUDNN_DATA_INT32, packed(shape.lengths()));
  const DeviceTensor keyCounts = lesson.output("n", CUDNN_DATA_INT32, packed(shape.lengths()));
  const DeviceTensor table = lesson.output("table", CUDNN_DATA_INT32, packed(cache.table().dims));
  const DeviceTensor o = lesson.output("o", options.type, packed(shape.q()));
  Wiring wiring;
  const Descriptor query = wiring.reads('q', q), output = wiring.writes('o', o);  // (B, H, 1, D)
  const SequenceLengths lengths = {wiring.reads('m', queryCounts), wiring.reads('n', keyCounts)};

  // 2. Operations: lesson 17's stages, over each sequence's first `n` keys. There is no causal
  // mask: the newest token sees the whole cache, and a top-left mask would leave it key 0.
  AttentionGraph graph{shape};
  const auto [kT, v] = paged ? pagedOperands(graph, wiring, cache, table, lengths.keys)
                             : contiguousOperands(wiring, cache);
  const Descriptor s = scaledScores(graph, query, kT, lengths);
  const Descriptor stats = graph.edge(CUDNN_DATA_FLOAT, shape.stats());
  const Descriptor p = softmaxWithStats(graph, paddingMask(graph, s, lengths), stats, options.type);
  weightedValues(graph, p, v, output, lengths);

  // 3. Heuristics, asked once for all lengths.
  // 4. One plan, with its workspace and its variant pack.
  const Plan plan = firstPlan(target, operationGraph(target, graph.operations));
  const BoundPlan step(lesson, target, plan, wiring.inputs, wiring.outputs, graph.constants);

  shape.queryLengths = Dims(size_t(shape.batch), 1);
  queryCounts.write(onePerSequence(shape.queryLengths));

  Table steps("One plan, " + name + " cache", {"length", "tokens", "slots taken", "µs", "GB/s"});
  for (const int64_t length : options.lengths) {
    // 5. Execute. A step changes memory and nothing else: no descriptor, plan or variant pack.
    for (int64_t b = 0; b < shape.batch; ++b) {
      cache.growTo(b, std::max<int64_t>(length - b * options.lag, 1), in);
    }
    keyCounts.write(onePerSequence(cache.lengths()));
    table.write(cache.table());
    step.run();

    // 6. Check. The reference sees the tokens, never the cache.
    const std::string label = formatted("%s at %ld", name.c_str(), length);
    shape.keyLengths = cache.lengths();
    const Checked checked = lesson.check(label, o, attentionReference(shape, in, options.type).o);

    // 7. Dump for PyTorch.
    lesson.dump("attention", attributesOf(shape), dumpedInputs(in), {{"o", checked}});

    // A cached byte serves one FLOP for each head of its group, so reading it is the whole cost.
    const int64_t tokens = std::reduce(shape.keyLengths.begin(), shape.keyLengths.end());
    const auto bytes = double(tokens * shape.kvHeads * shape.dim * 2 * 2);  // K and V, 16 bits
    const auto microseconds = step.time(label);
    steps.add({std::to_string(length), std::to_string(tokens), std::to_string(cache.slotsTaken()),
               cell(microseconds), microseconds ? cell(bytes / *microseconds / 1e3) : "-"});
  }
  steps.print();
}

void walk(Lesson& lesson, const Options& options) {
  lesson.needs(kAmpere, "fused attention needs Ampere");
  const Target target(lesson.gpu().stream(), lesson.gpu().profileJson());
  const auto input = [&](const char* name, const Dims& dims, uint32_t seed, double radius) {
    return lesson.input(name, options.type, packed(dims), uniform(dims, seed, radius));
  };
  const DeviceTensor q = input("q", options.shape.q(), kInputSeed, 2);
  const AttentionInputs in = {q.read(), input("k", options.shape.kv(), kWeightSeed, 2).read(),
                              input("v", options.shape.kv(), 1, 1).read()};
  for (const bool paged : {false, true}) decode(lesson, target, options, q, in, paged);
}

Options readFlags(Flags& flags) {
  const Dims kv = shapeFlag(flags, "cache", {3, 2, 512, 64}, "B,Hkv,capacity,D");
  const int64_t capacity = kv[2];
  const int64_t group = flags.integer("group", 4, 1, 256, "query heads for each head of the cache");
  const AttentionShape shape = {kv[0], group * kv[1], 1, capacity, kv[3], kv[1]};
  requireFits("--cache and --group: the queries", shape.q());
  requireFits("--cache and --group: the scores", shape.scores());
  requireWithinLimits("--cache and --group", shape, {.operand = 48, .replayedScore = 64});

  const int64_t pageSize =
      flags.integer("page", std::gcd(capacity, 64), 1, capacity, "tokens in a page");
  if (!std::has_single_bit(uint64_t(pageSize)) || capacity % pageSize != 0) {
    throw Invalid("--page must be a power of 2 that divides the capacity in --cache");
  }
  Dims lengths = {1, 2, 64, 65, 261};
  std::erase_if(lengths, [&](int64_t length) { return length >= capacity; });
  lengths.push_back(capacity);
  lengths = flags.integers("lengths", lengths, 1, capacity, "the first sequence's, step by step");
  if (std::ranges::adjacent_find(lengths, std::greater_equal()) != lengths.end()) {
    throw Invalid("--lengths must increase");
  }
  requireAffordable("--cache and --lengths", shape.flops() * double(lengths.size()));
  return {
      shape, flags.dataType({CUDNN_DATA_HALF, CUDNN_DATA_BFLOAT16}), pageSize, lengths,
      flags.integer("lag", 25, 0, kMaxElements, "tokens by which each sequence trails the last")};
}

}  // namespace

int main(int argc, char** argv) {
  return runLesson("19-attention-decode", argc, argv, readFlags, walk);
}
