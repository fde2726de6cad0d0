// Challenge 17: a prefix mask.
//
// A prefix language model, such as PaliGemma, reads its prompt in both directions and its answer
// causally. So a query sees each key up to its own position, and also every key of the prompt.
// Add the mask's operations to `graph`, and return the masked scores. The grader adds the rest.
// The library has the lesson's coordinate() as graph.index(), and its hideUnless() as keepWhere().
// cuDNN 9.19 refuses this graph if it has a CUDNN_POINTWISE_LOGICAL_OR, so do without one.

#include "../../../common/cudnn/attention_masks.h"

using namespace course;

// s       (B, H, S, S)         the scaled scores
// prefix  (B, H, S, 1), int32  how many tokens the sequence's prompt has. Each query has a copy:
//                              cuDNN 9.19 accepts (B, 1, 1, 1), but gives it to the first one alone
Descriptor prefixMask(AttentionGraph& graph, const Descriptor& s, const Descriptor& prefix) {
  // Your code goes here.
  return s;
}
