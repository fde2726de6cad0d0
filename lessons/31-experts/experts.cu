// Lesson 31: a mixture of experts, as one grouped matmul.
//
// Builds on lesson 11. New here: the grouped matmul, whose groups are data and not shapes, and
// tokens that the kernel gathers by itself. Padded batches of plain matmuls stand beside it.

#include <numeric>

#include "../../common/cases/integer_input.h"
#include "../../common/cases/shape_flags.h"
#include "../../common/cudnn/layers.h"
#include "../../common/reference/grouped_matmul.h"
#include "../../common/run/steps.h"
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

struct Options {
  MatmulShape shape;  // M counts tokens
  int64_t experts, topK;
  bool tune;
};

// For each token, its `topK` different experts. Low numbers are chosen more often. Where there are
// experts to spare, no token chooses expert 1, and only the first chooses the last.
std::vector<Dims> unevenChoices(const Options& options) {
  Dims usual(size_t(options.experts));
  std::iota(usual.begin(), usual.end(), 0);
  const bool canSpare = options.experts >= options.topK + 2;
  if (canSpare) {
    usual.pop_back();
    std::erase(usual, 1);
  }
  Lcg generator(kInputSeed);
  std::vector<Dims> choices(size_t(options.shape.m));
  for (Dims& chosen : choices) {
    Dims left = usual;
    while (std::ssize(chosen) < options.topK) {
      const int64_t draw = generator.below(std::ssize(left));
      const auto pick = left.begin() + std::min(draw, generator.below(std::ssize(left)));
      chosen.push_back(*pick);
      left.erase(pick);
    }
  }
  if (canSpare) choices[0][0] = options.experts - 1;
  return choices;
}

struct SortedRows {
  Dims tokens;     // for each row
  Dims firstRows;  // for each expert
};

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

// ---- The layer's memory and its reference ----

struct Layer {
  MatmulShape shape;  // M counts rows: tokens times topK
  SortedRows sorted;
  DeviceTensor tokens, sortedTokens;
  DeviceTensor weights;  // (E, K, N), each matrix column-major, as PyTorch keeps a linear layer's
  DeviceTensor firstRows, tokenIndex;
  DeviceTensor output;
};

Array rowsOf(const Array& tokens, const Dims& wanted) {
  const int64_t width = tokens.dims[2];
  Array rows({1, std::ssize(wanted), width});
  for (int64_t r = 0; r < rows.dims[1]; ++r)
    std::copy_n(rowOf(tokens, 0, wanted[r]), width, &rows[r * width]);
  return rows;
}

Layer randomLayer(Lesson& lesson, const Options& options, const SortedRows& sorted) {
  constexpr cudnnDataType_t kType = CUDNN_DATA_BFLOAT16;
  const auto [m, n, k] = options.shape;
  const int64_t experts = options.experts, rows = m * options.topK;
  const DeviceTensor tokens =
      lesson.input("tokens", kType, packed({1, m, k}), uniform({1, m, k}, kInputSeed));
  return {.shape = {rows, n, k},
          .sorted = sorted,
          .tokens = tokens,
          .sortedTokens = lesson.input("sorted tokens", kType, packed({1, rows, k}),
                                       rowsOf(tokens.read(), sorted.tokens)),
          .weights = lesson.input("weights", kType, transposed(packed({experts, n, k}), 1, 2),
                                  uniform({experts, k, n}, kWeightSeed)),
          .firstRows = integerInput(lesson, "first rows", CUDNN_DATA_INT32, {experts, 1, 1},
                                    sorted.firstRows),
          .tokenIndex =
              integerInput(lesson, "token index", CUDNN_DATA_INT64, {1, rows, 1}, sorted.tokens),
          .output = lesson.output("output", kType, packed({1, rows, n}))};
}

struct Reference {
  Array choices;  // (tokens, topK)
  DotProducts sums;
};

// From the router's choices alone, so that a mistake in sortByExpert shows.
Reference referenceOf(const Layer& layer, const std::vector<Dims>& choicesOfToken) {
  Array choices({std::ssize(choicesOfToken), std::ssize(choicesOfToken.front())});
  std::vector<ExpertRow> rows;
  for (int64_t token = 0; token < std::ssize(choicesOfToken); ++token) {
    for (const int64_t expert : choicesOfToken[token]) {
      choices[std::ssize(rows)] = double(expert);
      rows.push_back({token, expert});
    }
  }
  std::ranges::stable_sort(rows, {}, &ExpertRow::expert);
  return {choices, groupedMatmulReference(layer.tokens.read(), layer.weights.read(), rows)};
}

void dumpLayer(Lesson& lesson, const Layer& layer, const Array& choices, const Checked& checked) {
  lesson.dump("experts", {},
              {{"x", layer.tokens.read()}, {"w", layer.weights.read()}, {"choices", choices}},
              {{"y", checked}});
}

// ---- The walk ----

// Returns a row of the table.
Table::Row grouped(Lesson& lesson, const Layer& layer, const Reference& reference, bool gathers,
                   bool tune) {
  const Target& target = lesson.target();

  // 1. Tensors. No dimension tells how many rows an expert has: `firstRows` does, on the GPU.
  Step step(gathers ? "grouped, gathering" : "grouped");
  GroupedMatmulTensors tensors = {
      .tokens = step.reads('x', gathers ? layer.tokens : layer.sortedTokens),
      .weights = step.reads('w', layer.weights),
      .firstRows = step.reads('f', layer.firstRows),
      .output = step.writes('y', layer.output)};
  // The index is int64. cuDNN 9.19 also accepts int32, but its kernel reads that as int64 too.
  if (gathers) tensors.tokenIndex = step.reads('i', layer.tokenIndex);

  // 2. One operation for all the experts.
  step.add(groupedMatmul(tensors));

  // 3. Heuristics. They cannot know how the rows are shared out, so their ranking is a guess.
  const Plan plan = firstPlan(target, step.graph(target));

  // 4. Its workspace and variant pack. --tune is lesson 06's search over engines and knobs.
  step.bind(target, plan);
  if (tune) {
    step =
        planned(target, step, {.policy = {.candidates = 32}, .tune = true, .milliseconds = 1000});
  }

  // 5. Execute.
  run(lesson, step);

  // 6. Check against a reference that looks up each row's expert in the router's own choices.
  const Expected expected = withinBound(reference.sums, layer.tokens.type(), step.notes());
  const Checked checked = lesson.check(step.name(), layer.output, expected);

  // 7. Dump for PyTorch.
  dumpLayer(lesson, layer, reference.choices, checked);
  return {step.name(), "1", std::to_string(layer.shape.m), cell(timeOf(lesson, step.name(), step))};
}

// ---- Variations ----

// Neighbouring experts that share a batched matmul. Each is padded to the rows of the fullest.
struct Batch {
  int64_t firstExpert, experts;
  int64_t firstRow, capacity;  // among the padded rows
};

struct PaddedRows {
  std::vector<Batch> batches;
  Dims tokens;  // for each padded row
  Dims places;  // for each real row, its place among the padded ones
};

PaddedRows padded(const SortedRows& sorted, int64_t expertsInBatch) {
  const int64_t experts = std::ssize(sorted.firstRows);
  Dims bounds = sorted.firstRows;
  bounds.push_back(std::ssize(sorted.tokens));
  PaddedRows rows;
  for (int64_t first = 0; first < experts; first += expertsInBatch) {
    const int64_t end = std::min(first + expertsInBatch, experts);
    int64_t capacity = 0;
    for (int64_t e = first; e < end; ++e) capacity = std::max(capacity, bounds[e + 1] - bounds[e]);
    if (capacity == 0) continue;  // a tensor cannot have a dimension of 0
    rows.batches.push_back({first, end - first, std::ssize(rows.tokens), capacity});
    for (int64_t e = first; e < end; ++e) {
      for (int64_t row = bounds[e]; row < bounds[e] + capacity; ++row) {
        const bool isReal = row < bounds[e + 1];
        if (isReal) rows.places.push_back(std::ssize(rows.tokens));
        rows.tokens.push_back(isReal ? sorted.tokens[row] : 0);  // any token will do as padding
      }
    }
  }
  return rows;
}

// Lesson 11's graph. The capacity is now in the descriptors, so the host must know it.
Step batchedMatmul(const Batch& batch, const DeviceTensor& tokens, const DeviceTensor& weights,
                   const DeviceTensor& output) {
  const auto [firstExpert, experts, firstRow, capacity] = batch;
  const int64_t k = weights.dims()[1], n = weights.dims()[2];
  const Layout ownWeights = transposed(packed({experts, n, k}), 1, 2);
  return linear(formatted("experts from %ld on", firstExpert),
                tokens.view("x", packed({experts, capacity, k}), firstRow * k),
                weights.view("w", ownWeights, firstExpert * k * n),
                output.view("y", packed({experts, capacity, n}), firstRow * n));
}

Table::Row inBatches(Lesson& lesson, const Layer& layer, const Reference& reference,
                     const std::string& name, int64_t expertsInBatch, bool tune) {
  const PaddedRows rows = padded(layer.sorted, expertsInBatch);
  const int64_t count = std::ssize(rows.tokens);
  const cudnnDataType_t type = layer.tokens.type();
  const DeviceTensor x = lesson.output("padded tokens", type, packed({1, count, layer.shape.k}));
  const DeviceTensor y = lesson.output("padded output", type, packed({1, count, layer.shape.n}));
  x.write(rowsOf(layer.tokens.read(), rows.tokens));

  Steps steps;
  for (const Batch& batch : rows.batches) steps += batchedMatmul(batch, x, layer.weights, y);
  steps = planned(
      lesson.target(), steps,
      {.policy = {.candidates = 2}, .precompiledFirst = true, .tune = tune, .searchKnobs = false});
  run(lesson, steps);
  layer.output.write(rowsOf(y.read(), rows.places));

  NumericalNotes notes;  // all that any of the plans says of its arithmetic
  for (const Step& step : steps)
    notes.insert(notes.end(), step.notes().begin(), step.notes().end());
  const Expected expected = withinBound(reference.sums, type, notes);
  dumpLayer(lesson, layer, reference.choices, lesson.check(name, layer.output, expected));
  return {name, std::to_string(steps.size()), std::to_string(count),
          cell(timeOf(lesson, name, steps))};
}

void walk(Lesson& lesson, const Options& options) {
  lesson.needs(kAmpere, "the grouped matmul needs Ampere");
  if (cudnnGetVersion() < 91800) throw Skip("the grouped matmul needs cuDNN 9.18 or newer");
  const std::vector<Dims> choices = unevenChoices(options);
  const Layer layer = randomLayer(lesson, options, sortByExpert(choices, options.experts));
  const Reference reference = referenceOf(layer, choices);
  std::printf("first rows: %s, of %ld\n", toString(layer.sorted.firstRows).c_str(), layer.shape.m);

  const auto [shape, experts, topK, tune] = options;
  Table table("Five ways to the same output", {"form", "plans", "rows", "µs"});
  table.add(grouped(lesson, layer, reference, false, tune));
  table.add(grouped(lesson, layer, reference, true, tune));
  table.add(inBatches(lesson, layer, reference, "a matmul for each expert", 1, tune));
  table.add(inBatches(lesson, layer, reference, "a few batches", (experts + 3) / 4, tune));
  table.add(inBatches(lesson, layer, reference, "one batch", experts, tune));
  table.print();
}

Options readFlags(Flags& flags) {
  const MatmulShape shape = matmulFlags(flags, {.m = 200, .n = 128, .k = 256});
  const int64_t experts = flags.integer("experts", 5, 1, 256, "matrices of weights");
  const int64_t topK = flags.integer("top-k", std::min<int64_t>(2, experts), 1, experts,
                                     "experts that each token chooses");
  const std::string all = "--mnk, --experts and --top-k";
  const Dims weights = {experts, shape.k, shape.n}, rows = {topK, shape.m, shape.k + shape.n};
  requireFits(all + ": the weights", weights);
  requireFits(all + ": the rows", rows);
  requireAffordable(all, 2 * double(topK * shape.m) * double(shape.k * shape.n));
  requireMemory(all, double(elementCount(weights) + elementCount(rows)), 48);
  if (shape.k % 8 != 0 || shape.n % 8 != 0) {
    throw Invalid("--mnk: N and K must be multiples of 8, so that each row starts at 16 bytes");
  }
  return {shape, experts, topK, flags.toggle("tune", "search engines and knobs")};
}

}  // namespace

int main(int argc, char** argv) { return runLesson("31-experts", argc, argv, readFlags, walk); }
