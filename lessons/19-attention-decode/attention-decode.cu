// Lesson 19: decoding, one token at a time, against a KV cache.
//
// Builds on lesson 17. New here: one plan for every length up to a capacity, and PAGED_CACHE_LOAD,
// which gathers a sequence's keys and values from pages that lie anywhere.

#include <bit>
#include <numeric>

#include "../../common/cases/attention_limits.h"
#include "../../common/cases/shape_flags.h"
#include "../../common/cudnn/attention.h"
#include "../../common/reference/attention.h"
#include "../../common/run/dump_attributes.h"
#include "../../common/run/steps.h"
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

// ---- The cache, as a model's server would keep it ----

// K and V are each a pool of pages, (pages, Hkv, page size, D). Token t of sequence b is in page
// table[b][t / page size]. A contiguous cache is the case of one page for each sequence.
class KvCache {
 public:
  KvCache(Lesson& lesson, const AttentionShape& shape, cudnnDataType_t type, int64_t pageSize)
      : pageSize_(pageSize),
        table_({shape.batch, 1, shape.keys / pageSize, 1}),
        lengths_(size_t(shape.batch), 0),
        k_(lesson.output("k cache", type,
                         packed({table_.size(), shape.kvHeads, pageSize, shape.dim}))),
        v_(lesson.output("v cache", type, k_.layout())) {
    // Unused slots hold a value that would swamp any output that it leaked into. They must not be
    // NaN: a kernel may load a whole tile of V and weigh its tail by 0, and 0·NaN is NaN.
    const Array stale(k_.dims(), 1000);
    k_.write(stale);
    v_.write(stale);
  }

  // Appends tokens of `in` to a sequence until it has `length`, taking pages as it needs them.
  void growTo(int64_t sequence, int64_t length, const AttentionInputs& in) {
    for (int64_t& token = lengths_[sequence]; token < length;) {
      const int64_t slot = token % pageSize_, count = std::min(pageSize_ - slot, length - token);
      double& page = table_[sequence * table_.dims[2] + token / pageSize_];
      if (slot == 0) page = double(nextFreePage_++);
      copyTokens(in.k, sequence, token, count, k_, int64_t(page), slot);
      copyTokens(in.v, sequence, token, count, v_, int64_t(page), slot);
      token += count;
    }
  }

  const DeviceTensor& k() const { return k_; }
  const DeviceTensor& v() const { return v_; }
  const Array& table() const { return table_; }  // (B, 1, pages for each sequence, 1)
  const Dims& lengths() const { return lengths_; }
  int64_t slotsTaken() const { return nextFreePage_ * pageSize_; }

 private:
  // In a model, the K and V projections write here. cuDNN only ever reads the cache.
  static void copyTokens(const Array& from, int64_t sequence, int64_t first, int64_t count,
                         const DeviceTensor& pool, int64_t page, int64_t slot) {
    const int64_t heads = from.dims[1], dim = from.dims[3];
    Array tokens({1, heads, count, dim});
    for (int64_t head = 0; head < heads; ++head) {
      std::copy_n(tokenOf(from, sequence, head, first), count * dim, &tokens[head * count * dim]);
    }
    const Dims& strides = pool.layout().strides;
    pool.view("tokens", {tokens.dims, strides}, page * strides[0] + slot * dim).write(tokens);
  }

  int64_t pageSize_;
  Array table_;
  Dims lengths_;
  DeviceTensor k_, v_;
  int64_t nextFreePage_ = 0;
};

// As a tensor of lengths holds them: (B, 1, 1, 1).
Array onePerSequence(const Dims& numbers) {
  Array array({std::ssize(numbers), 1, 1, 1});
  array.values.assign(numbers.begin(), numbers.end());
  return array;
}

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
KeysAndValues contiguousOperands(Step& step, const KvCache& cache) {
  return {step.reads('k', cache.k().transposed()), step.reads('v', cache.v())};
}

// Both pools are described as they lie. It is the load's output that transposes K.
// K and V may each have a page table of their own. Here both UIDs are bound to one.
KeysAndValues pagedOperands(AttentionGraph& graph, Step& step, const KvCache& cache,
                            const DeviceTensor& table, const Descriptor& lengths) {
  const cudnnDataType_t type = cache.k().type();
  const Layout gathered = packed(graph.shape.kv());
  const Descriptor kPool = step.reads('k', cache.k()), kTable = step.reads('K', table);
  const Descriptor vPool = step.reads('v', cache.v()), vTable = step.reads('V', table);
  return {loadPages(graph, kPool, kTable, lengths, type, transposed(gathered, 2, 3)),
          loadPages(graph, vPool, vTable, lengths, type, gathered)};
}

// ---- The walk ----

// `in` has every token that the sequences will ever hold; the cache gets them a step at a time.
void decode(Lesson& lesson, const Options& options, const DeviceTensor& q,
            const AttentionInputs& in, bool paged) {
  const Target& target = lesson.target();
  const std::string name = paged ? "paged" : "contiguous";
  AttentionShape shape = options.shape;
  KvCache cache(lesson, shape, options.type, paged ? options.pageSize : shape.keys);

  // 1. Tensors. The lengths and the table are data in device memory, like the cache itself.
  const DeviceTensor queryCounts = lesson.output("m", CUDNN_DATA_INT32, packed(shape.lengths()));
  const DeviceTensor keyCounts = lesson.output("n", CUDNN_DATA_INT32, packed(shape.lengths()));
  const DeviceTensor table = lesson.output("table", CUDNN_DATA_INT32, packed(cache.table().dims));
  const DeviceTensor o = lesson.output("o", options.type, packed(shape.q()));
  Step step(name);
  const Descriptor query = step.reads('q', q), output = step.writes('o', o);  // (B, H, 1, D)
  const SequenceLengths lengths = {step.reads('m', queryCounts), step.reads('n', keyCounts)};

  // 2. Operations: lesson 17's stages, over each sequence's first `n` keys. There is no causal
  // mask: the newest token sees the whole cache, and a top-left mask would leave it key 0.
  AttentionGraph graph{shape};
  const auto [kT, v] = paged ? pagedOperands(graph, step, cache, table, lengths.keys)
                             : contiguousOperands(step, cache);
  const Descriptor s = scaledScores(graph, query, kT, lengths);
  const Descriptor stats = graph.edge(CUDNN_DATA_FLOAT, shape.stats());
  const Descriptor p = softmaxWithStats(graph, paddingMask(graph, s, lengths), stats, options.type);
  weightedValues(graph, p, v, output, lengths);
  graph.addTo(step);

  // 3. Heuristics, asked once for all lengths.
  const Plan plan = firstPlan(target, step.graph(target));

  // 4. One workspace and one variant pack.
  step.bind(target, plan);

  shape.queryLengths = Dims(size_t(shape.batch), 1);
  queryCounts.write(onePerSequence(shape.queryLengths));

  Table times("One plan, " + name + " cache", {"length", "tokens", "slots taken", "µs", "GB/s"});
  for (const int64_t length : options.lengths) {
    // 5. Execute. New tokens change memory and nothing else: no descriptor, plan or variant pack.
    for (int64_t b = 0; b < shape.batch; ++b) {
      cache.growTo(b, std::max<int64_t>(length - b * options.lag, 1), in);
    }
    keyCounts.write(onePerSequence(cache.lengths()));
    table.write(cache.table());
    run(lesson, step);

    // 6. Check. The reference sees the tokens, never the cache.
    const std::string label = formatted("%s at %ld", name.c_str(), length);
    shape.keyLengths = cache.lengths();
    const Checked checked = lesson.check(label, o, attentionReference(shape, in, options.type).o);

    // 7. Dump for PyTorch.
    lesson.dump("attention", attributesOf(shape), dumpedInputs(in), {{"o", checked}});

    // A cached byte serves one FLOP for each head of its group, so reading it is the whole cost.
    const int64_t tokens = std::reduce(shape.keyLengths.begin(), shape.keyLengths.end());
    const auto bytes = double(tokens * shape.kvHeads * shape.dim * 2 * 2);  // K and V, 16 bits
    const auto microseconds = timeOf(lesson, label, step);
    times.add({std::to_string(length), std::to_string(tokens), std::to_string(cache.slotsTaken()),
               cell(microseconds), microseconds ? cell(bytes / *microseconds / 1e3) : "-"});
  }
  times.print();
}

void walk(Lesson& lesson, const Options& options) {
  lesson.needs(kAmpere, "fused attention needs Ampere");
  const auto input = [&](const char* name, const Dims& dims, uint32_t seed, double radius) {
    return lesson.input(name, options.type, packed(dims), uniform(dims, seed, radius));
  };
  const DeviceTensor q = input("q", options.shape.q(), kInputSeed, 2);
  const AttentionInputs in = {q.read(), input("k", options.shape.kv(), kWeightSeed, 2).read(),
                              input("v", options.shape.kv(), 1, 1).read()};
  for (const bool paged : {false, true}) decode(lesson, options, q, in, paged);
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
