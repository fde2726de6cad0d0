// Challenge 38: where a residual block's two paths meet.
//
// The block's last convolution has left x, and its shortcut's has left z. Neither is normalized
// yet: BN_FINALIZE_STATISTICS has given each a gain and a shift. Write the block's output as one
// graph, which stores neither norm:
//   y = relu(g·x + h + p·z + q)

#include "../../../common/challenge/given.h"
#include "../../../common/cudnn/pointwise.h"

using namespace course;

// x, z, y     (N, C, H, W)
// g, h, p, q  (1, C, 1, 1)
Operations joined(const Given& x, const Given& g, const Given& h, const Given& z, const Given& p,
                  const Given& q, const Given& y) {
  // Your code goes here.
  return {};
}
