// --edges: the inputs that break attention. Each must run, or be refused for the reason it states.
#pragma once

#include "../../common/cases/attention_refusals.h"
#include "../../common/support/table.h"
#include "attention_case.h"

namespace course {

// Every scaled score lies near -120.
inline AttentionInputs lowScores(const AttentionShape& shape) {
  const double centre = std::sqrt(120 / std::sqrt(double(shape.dim)));  // scale·D·centre² = 120
  return {uniform(shape.q(), kInputSeed, 0.25, centre),
          uniform(shape.kv(), kWeightSeed, 0.25, -centre), uniform(shape.kv(), 1)};
}

// A boolean mask as a bias: 0 to keep a key and -∞ to drop it. It drops every third key.
inline Array additiveMask(const AttentionShape& shape, std::optional<int64_t> emptyRow = {}) {
  Array mask({1, 1, shape.queries, shape.keys});
  for (int64_t i = 0; i < mask.size(); ++i) {
    if (i % shape.keys % 3 == 2 || i / shape.keys == emptyRow) mask[i] = -HUGE_VAL;
  }
  return mask;
}

struct EdgeCase {
  AttentionCase problem;
  Foreseen foreseen = Foreseen::runs();
};

inline std::vector<EdgeCase> edgeCases(cudnnDataType_t type) {
  const auto causal = [](int64_t length, int64_t dim = 64) {
    return withCausal({2, 2, length, length, dim}, Causal::kTopLeft);
  };
  const AttentionShape small = {2, 2, 96, 96, 64};
  const AttentionShape ragged = {1, 2, 704, 704, 64};  // five tiles of 128 keys, and half of one
  const AttentionShape windowed = withCausal({2, 4, 128, 192, 64}, Causal::kBottomRight, 48);
  const Layout keysInnermost =
      transposed(packed({small.batch, small.heads, small.dim, small.keys}), 2, 3);
  return {
      {{"fp32 inputs", small, CUDNN_DATA_FLOAT}, Foreseen::refused("takes fp16 or bf16")},
      {{"head dimension 60", causal(96, 60), type}, Foreseen::refused("must be a multiple of 8")},
      {{.name = "fp16 statistics", .shape = small, .type = type, .statsType = CUDNN_DATA_HALF},
       Foreseen::refused("known fault statistics-type")},
      {{.name = "K packed transposed", .shape = small, .type = type, .kLayout = keysInnermost},
       Foreseen::refused("known fault attention-strides")},
      {{"length 1", causal(1), type}},
      {{"fp32 mask", small, type, additiveMask(small), CUDNN_DATA_FLOAT}},
      {{"length 261", causal(261), type}},
      {{"length 704", causal(704), type}},
      {{"head dimension 256", causal(96, 256), type}},
      {{"head dimension 264", causal(96, 264), type}},
      {{"head dimension 512", causal(96, 512), type}},
      {{"1 query, 261 keys", withCausal({2, 2, 1, 261, 64}, Causal::kBottomRight), type}},
      {{.name = "scores near -120, causal",
        .shape = causal(261),
        .type = type,
        .values = lowScores}},
      {{.name = "scores near -120, bias",
        .shape = ragged,
        .type = type,
        .bias = additiveMask(ragged),
        .values = lowScores}},
      {{"a fully masked row", small, type, additiveMask(small, 5)}},
      {{"window, bottom right", windowed, type}},
      {{"window, bottom right, padding", withPadding(windowed), type}}};
}

// Runs and checks a case, and returns its time.
using TimeCase = std::function<std::optional<double>(Lesson&, const AttentionCase&)>;

inline void tryHardInputs(Lesson& lesson, cudnnDataType_t type, const TimeCase& timeCase) {
  Table table("Hard inputs", {"case", "µs", "refused because"});
  RefusalJudge judge(lesson);
  for (const EdgeCase& edge : edgeCases(type)) {
    const AttentionCase& problem = edge.problem;
    std::optional<double> microseconds;
    const auto refusal = judge.refusalOf(problem.name, edge.foreseen,
                                         [&] { microseconds = timeCase(lesson, problem); });
    table.add({problem.name, cell(microseconds), refusal.value_or("-")});
  }
  table.print();
  judge.skipIfNoneRan();
}

}  // namespace course
