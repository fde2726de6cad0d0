// The definitions for generation_benchmark.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "../reference/block_steps.h"
#include "../reference/matmul.h"
#include "ceilings.h"
#include "checkpoint.h"
#include "generation_benchmark.h"
#include "noise.h"

namespace course::gpt2 {

// Every sequence of a batch has the same tokens, so one reference serves all the passes.
class TimedPasses {
 public:
  static constexpr int64_t kPrefillLength = 1024, kDecodeLength = 512;

  TimedPasses(Lesson& lesson, const Target& target, const Checkpoint& model)
      : lesson_(&lesson),
        weights_(lesson, "weights", model.shape),
        file_(storedForCrossCheck(model)) {
    weights_.load(lesson.gpu(), model.weights);
    for (int64_t i = 0; i < kPrefillLength; ++i)
      tokens_.push_back(int64_t(noise(kInputSeed, i) % model.shape.vocabulary));
    const ForwardValues values = forwardReference(model.shape, weights_.reader(), {tokens_});
    truth_ =
        logitsAt({kDecodeLength - 1, kPrefillLength - 1}, model.shape, weights_.reader(), values);
    ceilings_ = measuredCeilings(lesson, target, weights_);
  }

  const Weights& weights() const { return weights_; }

  Generation loaded(int64_t batch, int64_t length) const {
    Generation memory(*lesson_, weights_.shape, batch, length);
    memory.load(TokenLists(size_t(batch), Dims(tokens_.begin(), tokens_.begin() + length)));
    return memory;
  }

  void checkAndTime(const std::string& label, const Program& program,
                    const Generation& memory) const {
    const int64_t vocabulary = weights_.shape.vocabulary, length = columnsOf(memory.text.tokens);
    memory.logits.fillWithNan();
    program.launch();
    const double* truth = rowOf(truth_, 0, length == kDecodeLength ? 0 : 1);
    const Expected expected = withinBudget({{vocabulary}, {}}, {truth, truth + vocabulary},
                                           forwardRoundings(weights_.shape), kType);
    const int64_t lastRow = (rowsOf(memory.logits) - 1) * columnsOf(memory.logits);
    const Checked checked = lesson_->check(
        label, memory.logits.view("logits", packed({vocabulary}), lastRow), expected);
    lesson_->dump("gpt2_logits", {{"model", file_.string()}, {"lengths", Dims{length}}},
                  {{"tokens", flatArray(tokens_)}}, {{"last", checked}});
    const double microseconds = program.time(label);
    std::printf("%s: %.1f µs, in a CUDA graph of %zu nodes\n", label.c_str(), microseconds,
                program.nodeCount());
    program.printProfile("Pieces of " + label, ceilings_);
  }

 private:
  Lesson* lesson_;
  Weights weights_;
  fs::path file_;
  Dims tokens_;
  Array truth_;
  Ceilings ceilings_ = {};
};

COURSE_INLINE void benchmarkGeneration(Lesson& lesson, const Target& target, bool tune,
                                       GenerationSteps prefill, GenerationSteps decode) {
  if (!lesson.gpu().present()) throw Skip("--bench needs a GPU");
  const TimedPasses passes(lesson, target, seededCheckpoint(kGpt2Small, kWeightSeed));
  Planner planner(lesson, target, {.tune = tune}), untuned(lesson, target, {});
  const auto measure = [&](const std::string& label, const Steps& steps, const Generation& memory) {
    passes.checkAndTime(label, Program(planner, steps), memory);
    if (tune) timeUntuned(untuned, label, steps);
  };

  const Generation prompts = passes.loaded(8, TimedPasses::kPrefillLength);
  measure("prefill", prefill(passes.weights(), prompts), prompts);
  for (const int64_t batch : {1, 32}) {
    const Generation memory = passes.loaded(batch, TimedPasses::kDecodeLength);
    const Program fillCache(untuned, prefill(passes.weights(), memory));
    fillCache.launch();
    measure(formatted("decoding, batch %ld", batch), decode(passes.weights(), memory), memory);
  }
  planner.printSources();
}

}  // namespace course::gpt2
