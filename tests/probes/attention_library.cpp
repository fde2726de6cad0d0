// Runs, as a lesson would, the library's forms of what lessons 16 and 19 write out for themselves.

#include "../../common/cases/attention_problem.h"
#include "../../common/cases/integer_input.h"
#include "../../common/cudnn/attention.h"
#include "../../common/cudnn/paged_cache.h"
#include "../../common/cudnn/sdpa.h"
#include "../../common/run/steps.h"

using namespace course;

namespace {

constexpr cudnnDataType_t kType = CUDNN_DATA_HALF;
constexpr int64_t kPageSize = 16;

AttentionTensors randomTensors(Lesson& lesson, const AttentionShape& shape) {
  const AttentionInputs values = randomAttention(shape);
  return {shape, lesson.input("q", kType, packed(shape.q()), values.q),
          lesson.input("k", kType, packed(shape.kv()), values.k),
          lesson.input("v", kType, packed(shape.kv()), values.v),
          lesson.output("o", kType, packed(shape.q()))};
}

void checkSdpa(Lesson& lesson) {
  AttentionTensors layer = randomTensors(lesson, {2, 4, 24, 40, 16, 2});
  layer.stats = lesson.output("statistics", CUDNN_DATA_FLOAT, packed(layer.shape.stats()));
  Step step("sdpa");
  step.add(sdpaForward({step.reads('q', layer.q), step.reads('k', layer.k),
                        step.reads('v', layer.v), step.writes('o', layer.o),
                        step.scalar('a', layer.shape.scale()), step.writes('l', *layer.stats)}));
  run(lesson, planned(lesson.target(), step));
  AttentionJudge(layer).check(lesson, "sdpa");
}

// The real tokens, in the pages that the table names. The other slots would swamp any output.
DeviceTensor poolOf(Lesson& lesson, const AttentionShape& shape, const Array& tokens,
                    const Dims& table) {
  Array pool({std::ssize(table), shape.kvHeads, kPageSize, shape.dim}, 1000);
  for (int64_t b = 0; b < shape.batch; ++b) {
    for (int64_t token = 0; token < shape.keyLengths[b]; ++token) {
      const int64_t page = table[(b * shape.keys + token) / kPageSize];
      for (int64_t head = 0; head < shape.kvHeads; ++head) {
        const int64_t slot = (page * shape.kvHeads + head) * kPageSize + token % kPageSize;
        std::copy_n(tokenOf(tokens, b, head, token), shape.dim, &pool[slot * shape.dim]);
      }
    }
  }
  return lesson.input("pool", kType, packed(pool.dims), pool);
}

void checkPaged(Lesson& lesson) {
  const AttentionShape shape = {2, 4, 1, 64, 16, 2, Causal::kNone, 0, {1, 1}, {37, 20}};
  const AttentionJudge judge(randomTensors(lesson, shape));
  const auto integers = [&](const std::string& name, const Dims& dims, const Dims& numbers) {
    return integerInput(lesson, name, CUDNN_DATA_INT32, dims, numbers);
  };
  const Dims pages = {2, 3, 4, 0, 0, 1, 0, 0};  // the second sequence lies before the first
  const DeviceTensor table = integers("table", {2, 1, 4, 1}, pages);
  const DeviceTensor kPool = poolOf(lesson, shape, judge.inputs.k, pages);
  const DeviceTensor vPool = poolOf(lesson, shape, judge.inputs.v, pages);

  Step step("paged");
  AttentionGraph graph{shape};
  const SequenceLengths lengths = {
      step.reads('m', integers("queries", shape.lengths(), shape.queryLengths)),
      step.reads('n', integers("keys", shape.lengths(), shape.keyLengths))};
  const Descriptor kT = Step::edge('t', transposed(packed(shape.kv()), 2, 3), kType);
  const Descriptor v = Step::edge('u', packed(shape.kv()), kType);
  graph.operations = {
      pagedCacheLoad(step.reads('k', kPool), step.reads('K', table), lengths.keys, kT),
      pagedCacheLoad(step.reads('v', vPool), step.reads('V', table), lengths.keys, v)};
  const Descriptor s = scaledScores(graph, step.reads('q', judge.tensors.q), kT, lengths);
  const Descriptor stats = graph.edge(CUDNN_DATA_FLOAT, shape.stats());
  const Descriptor p = softmaxWithStats(graph, paddingMask(graph, s, lengths), stats, kType);
  weightedValues(graph, p, v, step.writes('o', judge.tensors.o), lengths);
  graph.addTo(step);
  run(lesson, planned(lesson.target(), step));
  judge.check(lesson, "paged");
}

void walk(Lesson& lesson, int /*options*/) {
  checkSdpa(lesson);
  checkPaged(lesson);
}

}  // namespace

int main(int argc, char** argv) {
  return runLesson(
      "16-attention", argc, argv, [](Flags&) { return 0; }, walk);
}
