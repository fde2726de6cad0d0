// Challenge 26: the end of a residual block with a layer scale.
//
// A layer scale weighs each channel of a block's last convolution by a learned gate:
//   y = relu((conv(x, w) + b) ⊙ g + z)
// where ⊙ multiplies element by element, and z is the shortcut. The filter is 1×1, with no padding
// and a stride of 1. Write it as one graph.

#include "../../../common/challenge/given.h"
#include "../../../common/cudnn/convolution.h"
#include "../../../common/cudnn/pointwise.h"

using namespace course;

// x  (N, C, H, W)
// w  (K, C, 1, 1)
// b  (1, K, 1, 1)
// g  (1, K, 1, 1)
// z  (N, K, H, W)
// y  (N, K, H, W)
Operations gatedExpansion(const Given& x, const Given& w, const Given& b, const Given& g,
                          const Given& z, const Given& y) {
  // Your code goes here.
  return {};
}
