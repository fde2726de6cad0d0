// --describe: makes a typed problem's descriptors and plans nothing. A recorder that listens then
// has its graph; the names and the scalars, which no call carries, are printed as JSON.
#pragma once

#include "explanation.h"
#include "graph_calls.h"
#include "job.h"

namespace course {

inline std::string jsonOfTensor(const TensorSpec& spec) {
  return jsonObject({{"name", jsonString(spec.name)},
                     {"uid", std::to_string(spec.uid)},
                     {"dims", toString(spec.layout.dims)},
                     {"strides", toString(spec.layout.strides)}});
}

// Every scalar of a typed problem is a float. It is given by its bits, since JSON has no -∞.
inline std::string jsonOfScalar(const Scalar& scalar) {
  return toString({scalar.uid(), int64_t(scalar.bits())});
}

inline std::string descriptionOf(const Problem& problem, const DescribeTyped& describeTyped) {
  const ProblemTensors tensors = tensorsOf(problem);
  const Step described =
      problem.calls.empty() ? describeTyped(problem) : makeCalls(problem.calls).step;
  Descriptor(CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATIONGRAPH_OPS, described.operations());
  return jsonObject({{"arguments", jsonString(argumentsOf(problem))},
                     {"output", toString(problem.result().second)},
                     {"bounded", hasBound(problem) ? "true" : "false"},
                     {"tensors", jsonList(tensors.all(), jsonOfTensor)},
                     {"scalars", jsonList(described.scalars(), jsonOfScalar)}});
}

}  // namespace course
