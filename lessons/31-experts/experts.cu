// Lesson 31: a mixture of experts, as one grouped matmul.
//
// Builds on lesson 11. New here: the grouped matmul, whose groups are data and not shapes, and
// tokens that the kernel gathers by itself.

#include "../../common/cudnn/descriptor.h"
#include "../../common/cudnn/graph.h"
#include "../../common/cudnn/matmul.h"
#include "../../common/problems/expert_layer.h"
#include "../../common/run/tuned_plan.h"
#include "../../common/run/wiring.h"
#include "../../common/support/table.h"

using namespace course;

namespace {

// ---- The operation; this moves to common/cudnn/grouped_matmul.h ----

struct GroupedMatmulTensors {
  Descriptor tokens;     // (1, R, K), sorted by expert; with an index, (1, T, K) in any order
  Descriptor weights;    // (E, K, N)
  Descriptor firstRows;  // int32 (E, 1, 1). An expert's rows end where the next one's start
  Descriptor output;     // (1, R, N), sorted by expert
  std::optional<Descriptor> tokenIndex = {};  // int64 (1, R, 1): the token that each row reads
};

// output[row] = tokens[row]·weights[the row's expert]
Descriptor groupedMatmul([[maybe_unused]] const GroupedMatmulTensors& tensors) {
#if CUDNN_VERSION >= 91800
  const auto& [tokens, weights, firstRows, output, tokenIndex] = tensors;
  Descriptor product(CUDNN_BACKEND_OPERATION_MOE_GROUPED_MATMUL_DESCRIPTOR);
  product.set(
      CUDNN_ATTR_OPERATION_MOE_GROUPED_MATMUL_MODE,
      tokenIndex ? CUDNN_MOE_GROUPED_MATMUL_MODE_GATHER : CUDNN_MOE_GROUPED_MATMUL_MODE_NONE);
  product.set(CUDNN_ATTR_OPERATION_MOE_GROUPED_MATMUL_MATH_PREC, CUDNN_DATA_FLOAT);
  product.set(CUDNN_ATTR_OPERATION_MOE_GROUPED_MATMUL_TOKEN_DESC, tokens);
  product.set(CUDNN_ATTR_OPERATION_MOE_GROUPED_MATMUL_WEIGHT_DESC, weights);
  product.set(CUDNN_ATTR_OPERATION_MOE_GROUPED_MATMUL_FIRST_TOKEN_OFFSET_DESC, firstRows);
  product.set(CUDNN_ATTR_OPERATION_MOE_GROUPED_MATMUL_OUTPUT_DESC, output);
  if (tokenIndex)
    product.set(CUDNN_ATTR_OPERATION_MOE_GROUPED_MATMUL_TOKEN_INDEX_DESC, *tokenIndex);
  product.finalize();
  return product;
#else
  throw NeedsOtherCudnn("the grouped matmul needs cuDNN 9.18 or newer");
#endif
}

// ---- From the router's choices to the two index tensors ----

// A token that chose two experts becomes two rows. An inference engine sorts them on the GPU.
SortedRows sortByExpert(const std::vector<Dims>& choicesOfToken, int64_t experts) {
  SortedRows rows;
  for (int64_t expert = 0; expert < experts; ++expert) {
    rows.firstRows.push_back(std::ssize(rows.tokens));  // also if no token chose this expert
    for (int64_t token = 0; token < std::ssize(choicesOfToken); ++token) {
      if (std::ranges::count(choicesOfToken[token], expert) > 0) rows.tokens.push_back(token);
    }
  }
  return rows;
}

// ---- The walk ----

// Returns a row of the table.
Table::Row grouped(Lesson& lesson, const Target& target, const ExpertLayer& layer, bool gathers,
                   bool tune) {
  // 1. Tensors. No dimension tells how many rows an expert has: `firstRows` does, on the GPU.
  Wiring wiring;
  GroupedMatmulTensors tensors = {
      .tokens = wiring.reads('x', gathers ? layer.tokens : layer.sortedTokens),
      .weights = wiring.reads('w', layer.weights),
      .firstRows = wiring.reads('f', layer.firstRows),
      .output = wiring.writes('y', layer.output)};
  // The index is int64. cuDNN 9.19 also accepts int32, but its kernel reads that as int64 too.
  if (gathers) tensors.tokenIndex = wiring.reads('i', layer.tokenIndex);

  // 2. One operation for all the experts.
  const Descriptor graph = operationGraph(target, {groupedMatmul(tensors)});

  // 3. Heuristics. They cannot know how the rows are shared out, so their ranking is a guess.
  // 4. The plan: the first-ranked one, or the winner of lesson 06's search over engines and knobs.
  const BoundPlan bound =
      tune ? tunedPlan(lesson, target, graph, wiring.inputs, wiring.outputs, {}, anyEngine,
                       {.candidates = 32, .milliseconds = 4000})
           : BoundPlan(lesson, target, firstPlan(target, graph), wiring.inputs, wiring.outputs);

  // 5. Execute.
  bound.run();

  // 6. Check against a reference that looks up each row's expert in the router's own choices.
  const std::string name = gathers ? "grouped, gathering" : "grouped";
  const Checked checked = lesson.check(name, layer.output, layer.expected(bound.notes()));

  // 7. Dump for PyTorch.
  layer.dump(lesson, checked);
  return {name, "1", cell(bound.time(name))};
}

// ---- Variations ----

// The sizes are now in the descriptors. So the host must know them, and a new routing means new
// plans. An expert with no rows gets no plan: a tensor cannot have a dimension of 0.
Table::Row matmulForEachExpert(Lesson& lesson, const Target& target, const ExpertLayer& layer) {
  const auto [rows, n, k] = layer.shape;
  const Dims& firstRows = layer.sorted.firstRows;
  std::vector<BoundPlan> plans;
  for (int64_t expert = 0; expert < std::ssize(firstRows); ++expert) {
    const int64_t first = firstRows[expert];
    const int64_t count =
        (expert + 1 < std::ssize(firstRows) ? firstRows[expert + 1] : rows) - first;
    if (count == 0) continue;
    const Layout ownWeights = transposed(packed({1, n, k}), 1, 2);
    Wiring wiring;
    const Descriptor x =
        wiring.reads('x', layer.sortedTokens.view("x", packed({1, count, k}), first * k));
    const Descriptor w = wiring.reads('w', layer.weights.view("w", ownWeights, expert * k * n));
    const Descriptor y =
        wiring.writes('y', layer.output.view("y", packed({1, count, n}), first * n));
    const Plan plan = firstPlan(target, operationGraph(target, {matmul(x, w, y)}));
    plans.emplace_back(lesson, target, plan, wiring.inputs, wiring.outputs);
  }
  const Launch launchAll = [&] {
    for (const BoundPlan& plan : plans) plan.launch();
  };
  layer.output.fillWithNan();
  launchAll();
  const std::string name = "a matmul for each expert";
  layer.dump(lesson, lesson.check(name, layer.output, layer.expected(notesOf(plans))));
  return {name, std::to_string(plans.size()), cell(lesson.time(name, launchAll))};
}

void walk(Lesson& lesson, const ExpertOptions& options) {
  lesson.needs(kAmpere, "the grouped matmul needs Ampere");
  if (cudnnGetVersion() < 91800) throw Skip("the grouped matmul needs cuDNN 9.18 or newer");
  const Target target(lesson.gpu().stream(), lesson.gpu().profileJson());
  const std::vector<Dims> choices = unevenChoices(options);
  const ExpertLayer layer(lesson, options, choices, sortByExpert(choices, options.experts));
  std::printf("first rows: %s, of %ld\n", toString(layer.sorted.firstRows).c_str(), layer.shape.m);

  Table table("Three ways to the same output", {"form", "plans", "µs"});
  table.add(grouped(lesson, target, layer, false, options.tune));
  table.add(grouped(lesson, target, layer, true, options.tune));
  table.add(matmulForEachExpert(lesson, target, layer));
  table.print();
}

}  // namespace

int main(int argc, char** argv) { return runLesson("31-experts", argc, argv, expertFlags, walk); }
