// Challenge 36: add a weight gradient to that of the earlier batches.
//
// A batch that does not fit in memory is split, and the gradients of its parts are added up in
// fp32. A linear layer computed x·wᵀ for T tokens, and g is the gradient of that result. s is the
// sum of w's gradients so far. Write the next sum to y, in one graph and with no copy.

#include "../../../common/challenge/given.h"
#include "../../../common/cudnn/matmul.h"
#include "../../../common/cudnn/pointwise.h"

using namespace course;

// x  (1, T, K)  fp16
// g  (1, T, N)  fp16
// s  (1, N, K)  fp32
// y  (1, N, K)  fp32
Operations accumulatedGradient(const Given& x, const Given& g, const Given& s, const Given& y) {
  // Your code goes here.
  return {};
}
