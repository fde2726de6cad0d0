// --sweep: random mixes of masks, heads, lengths and bias.
#pragma once

#include "../../common/cases/attention_sweep.h"
#include "attention_case.h"

namespace course {

inline std::string flagsOf(const AttentionCase& problem) {
  const AttentionShape& shape = problem.shape;
  std::string flags = sizeFlags(shape, problem.type) + " --mask " + kCausalNames[int(shape.causal)];
  if (shape.window > 0) flags += formatted(" --window %ld", shape.window);
  if (shape.padded()) {
    flags += " --query-lengths " + commaSeparated(shape.queryLengths) + " --key-lengths " +
             commaSeparated(shape.keyLengths);
  }
  return problem.bias.size() > 0 ? flags + " --bias" : flags;
}

// If banded, each sequence too has at least as many keys as queries.
inline void drawPadding(AttentionDraws& draws, AttentionShape& shape, bool banded) {
  for (int64_t b = 0; b < shape.batch; ++b) {
    const int64_t keys = draws.upTo(shape.keys);
    shape.keyLengths.push_back(keys);
    shape.queryLengths.push_back(
        draws.upTo(banded ? std::min(keys, shape.queries) : shape.queries));
  }
}

inline AttentionCase drawCase(AttentionDraws& draws) {
  AttentionShape shape = draws.sizes();
  const cudnnDataType_t type = draws.type();
  shape.causal = draws.causal();
  if (shape.causal != Causal::kNone && draws.oneIn(2)) shape.window = draws.upTo(shape.keys);
  const bool banded = shape.causal == Causal::kBottomRight || shape.window > 0;
  if (banded && shape.queries > shape.keys) std::swap(shape.queries, shape.keys);
  if (draws.oneIn(2)) drawPadding(draws, shape, banded);

  AttentionCase problem = {"", shape, type};
  if (shape.causal != Causal::kBottomRight && draws.oneIn(3)) problem.bias = randomBias(shape);
  problem.name = flagsOf(problem);
  return problem;
}

// Checks a case, and returns its worst error over tolerance.
using WorstRatioOf = std::function<double(const AttentionCase&)>;

inline void sweepMasks(Lesson& lesson, int64_t count, const WorstRatioOf& worstRatioOf) {
  AttentionDraws draws;
  AttentionSweep sweep(lesson);
  for (int64_t i = 0; i < count; ++i) {
    const AttentionCase problem = drawCase(draws);
    sweep.attempt(problem.name, [&] {
      const double ratio = worstRatioOf(problem);
      return lesson.hasResults() ? formatted("worst error/tolerance %.3f", ratio) : "planned";
    });
  }
  sweep.finish();
}

}  // namespace course
