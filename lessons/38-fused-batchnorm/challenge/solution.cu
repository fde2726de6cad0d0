// One solution of challenge 38.

#include "../../../common/challenge/given.h"
#include "../../../common/cudnn/pointwise.h"

using namespace course;

Operations joined(const Given& x, const Given& g, const Given& h, const Given& z, const Given& p,
                  const Given& q, const Given& y) {
  const auto edge = [&](int64_t uid) { return virtualTensor(uid, CUDNN_DATA_FLOAT, y.layout); };
  const Descriptor scaledX = edge(1), branch = edge(2), scaledZ = edge(3), shortcut = edge(4);
  const Descriptor sum = edge(5);
  return {pointwise(CUDNN_POINTWISE_MUL, describe(x), describe(g), scaledX),
          pointwise(CUDNN_POINTWISE_ADD, scaledX, describe(h), branch),
          pointwise(CUDNN_POINTWISE_MUL, describe(z), describe(p), scaledZ),
          pointwise(CUDNN_POINTWISE_ADD, scaledZ, describe(q), shortcut),
          pointwise(CUDNN_POINTWISE_ADD, branch, shortcut, sum),
          pointwise(CUDNN_POINTWISE_RELU_FWD, sum, describe(y))};
}
