// The definitions for training.h.
#pragma once

#include <numeric>

#include "../../common/cudnn/core/inline.h"
#include "training.h"

namespace course::gpt2 {

inline NormStatistics statisticsFor(Lesson& lesson, int64_t rows) {
  return {floatTensor(lesson, "mean", {rows, 1, 1, 1}),
          floatTensor(lesson, "invStd", {rows, 1, 1, 1})};
}

// A row for each token, of `widths` times the model's width.
inline DeviceTensor activation(Lesson& lesson, const std::string& name, const TrainingSizes& sizes,
                               int64_t widths = 1) {
  return matrix(lesson, name, sizes.rows(), widths * sizes.shape.width);
}

inline DeviceTensor places(Lesson& lesson, const std::string& name, const TrainingSizes& sizes) {
  return matrix(lesson, name, sizes.batch, sizes.shape.context, CUDNN_DATA_INT32);
}

COURSE_INLINE Training::Training(Lesson& lesson, const TrainingSizes& sizes)
    : sizes(sizes),
      attentionShape(causalShape(sizes.shape, sizes.batch, sizes.shape.context)),
      batch{places(lesson, "tokens", sizes), places(lesson, "targets", sizes),
            places(lesson, "byToken", sizes)},
      weights(lesson, "weights", sizes.shape),
      gradients(lesson, "gradients", sizes.shape),
      optimizer(lesson, sizes.shape),
      stream{activation(lesson, "embedded", sizes)},
      normed(activation(lesson, "normed", sizes)),
      statistics(statisticsFor(lesson, sizes.rows())),
      logits(matrix(lesson, "logits", sizes.rows(), sizes.shape.paddedVocabulary())),
      losses(floatTensor(lesson, "losses", {sizes.rows()})),
      dStream(activation(lesson, "dStream", sizes)),
      dBranch(activation(lesson, "dBranch", sizes)),
      dNormed(activation(lesson, "dNormed", sizes)),
      dAttended(activation(lesson, "dAttended", sizes)),
      dQkv(activation(lesson, "dQkv", sizes, 3)),
      dHidden(activation(lesson, "dHidden", sizes, 4)),
      ones(matrix(lesson, "ones", 1, sizes.rows())),
      rowSums(floatTensor(lesson, "row sums", attentionShape.stats())),
      join(lesson, sizes.rows(), sizes.shape.width) {
  ones.write(Array(ones.dims(), 1));
  if (!sizes.deterministic) accumulator = floatTensor(lesson, "accumulator", attentionShape.q());
  for (int64_t layer = 0; layer < sizes.shape.layers; ++layer) {
    stream.push_back(activation(lesson, "stream", sizes));
    kept.push_back({.normed1 = activation(lesson, "normed1", sizes),
                    .qkv = activation(lesson, "qkv", sizes, 3),
                    .attended = activation(lesson, "attended", sizes),
                    .middle = activation(lesson, "middle", sizes),
                    .normed2 = activation(lesson, "normed2", sizes),
                    .beforeGelu = activation(lesson, "beforeGelu", sizes, 4),
                    .hidden = activation(lesson, "hidden", sizes, 4),
                    .statistics1 = statisticsFor(lesson, sizes.rows()),
                    .statistics2 = statisticsFor(lesson, sizes.rows()),
                    .logSums = floatTensor(lesson, "logSums", attentionShape.stats())});
  }
}

COURSE_INLINE void Training::load(const Checkpoint& checkpoint) const {
  weights.load(checkpoint.weights);
  optimizer.load(checkpoint);
}

COURSE_INLINE void Training::feed(const Examples& examples, const Schedule& schedule) const {
  std::vector<int32_t> byToken(examples.tokens.size());
  std::iota(byToken.begin(), byToken.end(), 0);
  std::ranges::stable_sort(byToken, {}, [&](int32_t place) { return examples.tokens[place]; });
  upload(batch.tokens, examples.tokens);
  upload(batch.targets, examples.targets);
  upload(batch.byToken, byToken);
  optimizer.set(schedule);
}

}  // namespace course::gpt2
