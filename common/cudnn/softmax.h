// A stable softmax as three graphs, since in cuDNN 9.19 a reduction's output cannot feed another
// operation of its graph. Lesson 09 explains them.
#pragma once

#include "pointwise.h"
#include "reduction.h"
#include "step.h"

namespace course {

// The rows of a row-major matrix as N, and its columns as C: the form that reductions take.
inline Layout matrixLayout(int64_t rows, int64_t columns) { return nhwc({rows, columns, 1, 1}); }

// Along the rows of x, into y; both have a matrixLayout. What passes between the graphs is fp32, in
// new memory.
inline Steps softmaxSteps(const Target& target, const DeviceTensor& x, const DeviceTensor& y) {
  const Layout perRow = matrixLayout(x.dims()[0], 1);
  const DeviceTensor m(target, "maxima", CUDNN_DATA_FLOAT, perRow);
  const DeviceTensor e(target, "exponentials", CUDNN_DATA_FLOAT, x.layout());
  const DeviceTensor s(target, "sums", CUDNN_DATA_FLOAT, perRow);

  Step maximum("maximum");
  maximum.add(reduction(CUDNN_REDUCE_TENSOR_MAX, maximum.reads('x', x), maximum.writes('m', m)));

  Step sum("exponential and sum");
  const Descriptor shifted = sum.edge('d', x.layout());
  const Descriptor exponential = sum.writes('e', e);  // stored, and also summed
  sum.add(pointwise(CUDNN_POINTWISE_SUB, sum.reads('x', x), sum.reads('m', m), shifted));
  sum.add(pointwise(CUDNN_POINTWISE_EXP, shifted, exponential));
  sum.add(reduction(CUDNN_REDUCE_TENSOR_ADD, exponential, sum.writes('s', s)));

  Step division("division");
  division.add(pointwise(CUDNN_POINTWISE_DIV, division.reads('e', e), division.reads('s', s),
                         division.writes('y', y)));
  return {maximum, sum, division};
}

}  // namespace course
