// --bench: GPT-2 124M's prefill and decoding, each checked and then timed.
#pragma once

#include "../../common/gpt2/checkpoint.h"
#include "../../common/gpt2/noise.h"
#include "../../common/gpt2/profile.h"
#include "../../common/reference/block_steps.h"
#include "../../common/reference/matmul.h"
#include "../../common/run/steps.h"

namespace course::gpt2 {

// Every sequence of a batch has the same tokens, so one reference serves all the passes.
class TimedPasses {
 public:
  static constexpr int64_t kPrefillLength = 1024, kDecodeLength = 512;

  TimedPasses(Lesson& lesson, const Checkpoint& model)
      : lesson_(&lesson),
        weights_(lesson, "weights", model.shape),
        file_(storedForCrossCheck(model)) {
    weights_.load(model.weights);
    for (int64_t i = 0; i < kPrefillLength; ++i)
      tokens_.push_back(int64_t(noise(kInputSeed, i) % model.shape.vocabulary));
    const ForwardValues values = forwardReference(model.shape, weights_.reader(), {tokens_});
    truth_ =
        logitsAt({kDecodeLength - 1, kPrefillLength - 1}, model.shape, weights_.reader(), values);
    ceilings_ = measuredCeilings(lesson, weights_.flat);
  }

  const Weights& weights() const { return weights_; }

  TokenLists texts(int64_t batch, int64_t length) const {
    const Dims text(tokens_.begin(), tokens_.begin() + length);
    TokenLists copies(static_cast<size_t>(batch), text);
    return copies;
  }

  // `logits` are those of texts of that length.
  void checkAndTime(const std::string& label, Network& pass, const DeviceTensor& logits,
                    int64_t length) const {
    const int64_t vocabulary = weights_.shape.vocabulary;
    pass.launch();  // only from the second launch on is it the CUDA graph that runs
    logits.fillWithNan();
    pass.launch();
    const double* truth = rowOf(truth_, 0, length == kDecodeLength ? 0 : 1);
    const Expected expected = withinBudget({{vocabulary}, {}}, {truth, truth + vocabulary},
                                           forwardRoundings(weights_.shape), kType);
    const int64_t lastRow = (rowsOf(logits) - 1) * columnsOf(logits);
    const Checked checked =
        lesson_->check(label, logits.view("logits", packed({vocabulary}), lastRow), expected);
    lesson_->dump("gpt2_logits", {{"model", file_.string()}, {"lengths", Dims{length}}},
                  {{"tokens", flatArray(tokens_)}}, {{"last", checked}});
    const double microseconds = timeOf(*lesson_, label, pass.steps()).value();
    std::printf("%s: %.1f µs, in a CUDA graph of %zu nodes\n", label.c_str(), microseconds,
                pass.nodeCount());
    printPieces(*lesson_, "Pieces of " + label, pass.steps(), ceilings_, neededWork);
  }

 private:
  Lesson* lesson_;
  Weights weights_;
  fs::path file_;
  Dims tokens_;
  Array truth_;
  Work ceilings_ = {};
};

// The lesson gives its two passes, and with them the type of their memory. Each ends with the
// logits: sampling would lengthen the texts while they are timed.
template <class Generation>
void benchmarkGeneration(Lesson& lesson, bool tune,
                         Steps (*prefill)(const Weights&, const Generation&),
                         Steps (*decode)(const Weights&, const Generation&)) {
  if (!lesson.gpu().present()) throw Skip("--bench needs a GPU");
  const TimedPasses passes(lesson, seededCheckpoint(kGpt2Small, kWeightSeed));
  const Weights& weights = passes.weights();
  PlanCache cache = openPlanCache(lesson);
  const auto measure = [&](const std::string& label, const Steps& steps, const Generation& memory) {
    Network pass(lesson.target(), steps, networkOptions(lesson.gpu(), cache, {.tune = tune}));
    passes.checkAndTime(label, pass, memory.logits, columnsOf(memory.text.tokens));
    if (tune) timeUntuned(lesson, label, steps);
  };

  const Generation prompts(lesson, weights.shape, 8, TimedPasses::kPrefillLength);
  prompts.load(passes.texts(8, TimedPasses::kPrefillLength));
  measure("prefill", prefill(weights, prompts), prompts);
  for (const int64_t batch : {1, 32}) {
    const Generation memory(lesson, weights.shape, batch, TimedPasses::kDecodeLength);
    memory.load(passes.texts(batch, TimedPasses::kDecodeLength));
    Network fillCache = untunedNetwork(lesson, prefill(weights, memory));
    fillCache.launch();
    measure(formatted("decoding, batch %ld", batch), decode(weights, memory), memory);
  }
  printSources(cache);
}

}  // namespace course::gpt2
