// --hard: inputs that have broken real systems.
#pragma once

#include "backward_problem.h"

namespace course {

// The first feature of every query opposes that of every key, as one huge activation does in a
// trained model. Each score, scaled by 1/√D, then lies near -120.
inline AttentionInputs lowLogits(const AttentionShape& shape) {
  AttentionInputs in = randomAttention(shape);
  for (int64_t i = 0; i < in.q.size(); i += shape.dim) in.q[i] = 16;
  for (int64_t i = 0; i < in.k.size(); i += shape.dim) in.k[i] = -120 * std::sqrt(shape.dim) / 16;
  return in;
}

inline std::vector<BackwardProblem> hardProblems(cudnnDataType_t type, int capability) {
  const auto sized = [&](int64_t length, int64_t dim, Causal causal) {
    return AttentionBackward{{1, 2, length, length, dim, 2, causal}, type};
  };
  AttentionBackward biased = sized(704, 64, Causal::kNone);
  biased.biased = true;
  AttentionBackward direct = biased;
  direct.dqSum = DqSum::kDirect;
  AttentionBackward mixed = sized(128, 64, Causal::kTopLeft);
  mixed.dO = bshd(mixed.shape.q());  // as it comes back from the output projection
  const int major = capability / 10;
  const bool takesWideHeads = major == 9 || (major == 10 && cudnnGetVersion() >= 92300);
  const Foreseen runs = Foreseen::runs(), tooWide = Foreseen::refused("a head dimension past 128");
  return {
      {"length 1", sized(1, 64, Causal::kNone), runs},
      {"length 261", sized(261, 64, Causal::kNone), runs},
      {"length 704", sized(704, 64, Causal::kTopLeft), runs},
      {.name = "logits near -120, causal mask",
       .spec = sized(704, 64, Causal::kTopLeft),
       .values = lowLogits},
      {.name = "logits near -120, additive mask",
       .spec = biased,
       .foreseen = Foreseen::refused("known fault attention-last-tile"),
       .values = lowLogits},
      {.name = "the same, with a direct dQ", .spec = direct, .values = lowLogits},
      {"dO laid out unlike O", mixed, runs},
      {"head dimension 256", sized(128, 256, Causal::kTopLeft), takesWideHeads ? runs : tooWide},
      {"head dimension 512", sized(128, 512, Causal::kTopLeft), tooWide}};
}

}  // namespace course
