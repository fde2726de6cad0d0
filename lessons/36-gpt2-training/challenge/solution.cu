// One solution of challenge 36.

#include "../../../common/challenge/given.h"
#include "../../../common/cudnn/matmul.h"
#include "../../../common/cudnn/pointwise.h"

using namespace course;

Operations accumulatedGradient(const Given& x, const Given& g, const Given& s, const Given& y) {
  const Descriptor gT = tensor(g.uid, g.type, transposed(g.layout, 1, 2));
  const Descriptor gradient = virtualTensor(1, CUDNN_DATA_FLOAT, y.layout);
  return {matmul(gT, describe(x), gradient),
          pointwise(CUDNN_POINTWISE_ADD, gradient, describe(s), describe(y))};
}
