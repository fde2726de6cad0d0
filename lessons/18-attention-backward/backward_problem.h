// One problem for the walk, as the flags, the hard inputs and the sweep all describe it.
#pragma once

#include "../../common/cases/attention_problem.h"
#include "../../common/cases/attention_refusals.h"
#include "../../common/cudnn/attention_backward_spec.h"

namespace course {

struct BackwardProblem {
  std::string name;
  AttentionBackward spec;
  Foreseen foreseen = Foreseen::runs();
  AttentionInputs (*values)(const AttentionShape&) = randomAttention;
  bool timed = true;
};

}  // namespace course
