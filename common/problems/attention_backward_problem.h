// A problem for attention's backward pass: its flags, its tensors and its reference.
#pragma once

#include "../cases/attention_limits.h"
#include "../cudnn/attention_backward_spec.h"
#include "../reference/attention_gradients.h"
#include "attention_backward_inputs.h"
#include "attention_refusals.h"

namespace course {

struct BackwardProblem {
  std::string name;
  AttentionBackward spec;
  Foreseen foreseen = Foreseen::runs();
  bool lowLogits = false;
  bool timed = true;
};

// --q, --keys, --kv-heads and --no-mask.
AttentionShape backwardShapeFlags(Flags& flags);

struct BackwardTensors {
  BackwardInputs in;
  DeviceTensor o, stats;  // what the forward pass saved
  DeviceTensor dq, dk, dv;
  std::optional<DeviceTensor> bias = {};
};

// Still full of NaN, so that a refused problem costs no reference.
BackwardTensors backwardTensors(Lesson& lesson, const BackwardProblem& problem);

// The inputs as they are stored, and what follows from them in float64.
struct BackwardTruth {
  Array q, k, v, dO;
  bool causal;
  AttentionGradients expected = {};
};

// Fills the inputs. O and stats come from the reference, so an error is the backward pass's own.
BackwardTruth fillFromReference(Lesson& lesson, const BackwardProblem& problem,
                                const BackwardTensors& layer);

}  // namespace course

#ifndef COURSE_COMPILED
#include "attention_backward_problem-inl.h"
#endif
