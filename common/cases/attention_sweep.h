// What the sweeps of lessons 17 and 18 share. Each seeded random problem is named by the flags that
// repeat it alone.
#pragma once

#include "../cudnn/core/attention_shape.h"
#include "../support/table.h"
#include "attention_refusals.h"
#include "sweep_tally.h"

namespace course {

class AttentionDraws {
 public:
  bool oneIn(int64_t count) { return draws_.below(count) == 0; }
  int64_t upTo(int64_t most) { return 1 + draws_.below(most); }
  Causal causal() { return Causal(draws_.below(3)); }
  cudnnDataType_t type() { return oneIn(2) ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16; }

  // Small, and such that the guard accepts them on every card.
  AttentionShape sizes() {
    const int64_t kvHeads = upTo(3);
    return {.batch = upTo(3),
            .heads = kvHeads * upTo(3),
            .queries = length(),
            .keys = std::max<int64_t>(length(), 2),
            .dim = oneOf({8, 16, 24, 40, 64, 72, 96, 128}),
            .kvHeads = kvHeads};
  }

 private:
  int64_t oneOf(const Dims& values) { return values[draws_.below(std::ssize(values))]; }

  // Often on or beside the end of a tile.
  int64_t length() { return oneIn(3) ? oneOf({1, 63, 64, 65, 127, 128, 129, 256}) : upTo(270); }

  Lcg draws_{kInputSeed};
};

inline std::string sizeFlags(const AttentionShape& shape, cudnnDataType_t type) {
  return formatted("--q %s --keys %ld --kv-heads %ld --dtype %s", commaSeparated(shape.q()).c_str(),
                   shape.keys, shape.kvHeads, numberType(type).spellings.front().c_str());
}

// Each problem must run. Neither a wrong result, a refusal nor a failed call ends the sweep.
class AttentionSweep {
 public:
  explicit AttentionSweep(Lesson& lesson) : lesson_(&lesson), judge_(lesson) {}

  // `solve` checks the problem, and returns how that went.
  void attempt(const std::string& flags, const std::function<std::string()>& solve) {
    std::string outcome;
    try {
      const auto refusal = judge_.refusalOf(flags, Foreseen::runs(), [&] { outcome = solve(); });
      if (refusal) outcome = "refused: " + *refusal;
    } catch (const std::runtime_error& error) {
      anyBroke_ = true;
      lesson_->require(false, flags + " runs");
      outcome = "failed to run: " + shortened(oneLine(error.what()), 200);
    }
    table_.add({flags, outcome});
  }

  void finish() const {
    table_.print();
    if (!anyBroke_) judge_.skipIfNoneRan();
  }

 private:
  Lesson* lesson_;
  RefusalJudge judge_;
  Table table_{"Sweep", {"problem", "outcome"}};
  bool anyBroke_ = false;
};

}  // namespace course
