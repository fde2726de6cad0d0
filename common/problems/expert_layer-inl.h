// The definitions for expert_layer.h.
#pragma once

#include <numeric>
#include "../cases/integer_input.h"
#include "../cudnn/core/inline.h"
#include "expert_layer.h"

namespace course {

COURSE_INLINE ExpertOptions expertFlags(Flags& flags) {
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

COURSE_INLINE std::vector<Dims> unevenChoices(const ExpertOptions& options) {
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

COURSE_INLINE NumericalNotes notesOf(const std::vector<BoundPlan>& plans) {
  NumericalNotes notes;
  for (const BoundPlan& plan : plans)
    notes.insert(notes.end(), plan.notes().begin(), plan.notes().end());
  return notes;
}

inline Array rowsOf(const Array& tokens, const Dims& wanted) {
  const int64_t width = tokens.dims[2];
  Array rows({1, std::ssize(wanted), width});
  for (int64_t r = 0; r < rows.dims[1]; ++r)
    std::copy_n(rowOf(tokens, 0, wanted[r]), width, &rows[r * width]);
  return rows;
}

COURSE_INLINE ExpertLayer::ExpertLayer(Lesson& lesson, const ExpertOptions& options,
                                       const std::vector<Dims>& choices, const SortedRows& sorted)
    : shape{options.shape.m * options.topK, options.shape.n, options.shape.k},
      sorted(sorted),
      tokens(lesson.input("tokens", CUDNN_DATA_BFLOAT16, packed({1, options.shape.m, shape.k}),
                          uniform({1, options.shape.m, shape.k}, kInputSeed))),
      sortedTokens(lesson.input("sorted tokens", tokens.type(), packed({1, shape.m, shape.k}),
                                rowsOf(tokens.read(), sorted.tokens))),
      weights(lesson.input("weights", tokens.type(),
                           transposed(packed({options.experts, shape.n, shape.k}), 1, 2),
                           uniform({options.experts, shape.k, shape.n}, kWeightSeed))),
      firstRows(integerInput(lesson, "first rows", CUDNN_DATA_INT32, {options.experts, 1, 1},
                             sorted.firstRows)),
      tokenIndex(
          integerInput(lesson, "token index", CUDNN_DATA_INT64, {1, shape.m, 1}, sorted.tokens)),
      output(lesson.output("output", tokens.type(), packed({1, shape.m, shape.n}))),
      choices_({options.shape.m, options.topK}) {
  std::vector<ExpertRow> rows;
  for (int64_t token = 0; token < options.shape.m; ++token) {
    for (const int64_t expert : choices[token]) {
      choices_[std::ssize(rows)] = double(expert);
      rows.push_back({token, expert});
    }
  }
  std::ranges::stable_sort(rows, {}, &ExpertRow::expert);
  sums_ = groupedMatmulReference(tokens.read(), weights.read(), rows);
}

COURSE_INLINE Expected ExpertLayer::expected(const NumericalNotes& notes) const {
  return withinBound(sums_, tokens.type(), notes);
}

COURSE_INLINE void ExpertLayer::dump(Lesson& lesson, const Checked& checked) const {
  lesson.dump("experts", {}, {{"x", tokens.read()}, {"w", weights.read()}, {"choices", choices_}},
              {{"y", checked}});
}

}  // namespace course
