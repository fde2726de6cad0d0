// What the stages of attention's composite graphs are added to. Lesson 17 shows it in use.
#pragma once

#include <optional>

#include "core/attention_shape.h"
#include "pointwise.h"
#include "step.h"

namespace course {

// What no descriptor holds, so that the guard cannot see it. Throws NoEngine.
inline void requireMeaningful(const AttentionShape& shape) {
  const auto require = [](bool held, const char* rule) {
    if (!held) throw NoEngine(rule);
  };
  require(shape.kvHeads > 0 && shape.heads % shape.kvHeads == 0,
          "the heads of K and V must divide those of Q");
  require(shape.window == 0 || shape.causal != Causal::kNone, "a window needs a causal mask");

  // The kernel reads the lengths on the GPU, where cuDNN cannot check them.
  const int64_t sequences = shape.padded() ? shape.batch : 0;
  require(std::ssize(shape.queryLengths) == sequences && std::ssize(shape.keyLengths) == sequences,
          "each sequence needs two lengths");
  for (int64_t b = 0; b < sequences; ++b) {
    const int64_t queries = shape.queryLengths[b], keys = shape.keyLengths[b];
    require(0 <= queries && queries <= shape.queries && 0 <= keys && keys <= shape.keys,
            "each sequence needs two lengths, from 0 to the padded size");
    // cuDNN 9.22 gives NaN for queries alone.
    require((queries == 0) == (keys == 0), "an empty sequence has neither queries nor keys");
  }
}

// A graph under construction. It has too many edges to name, so they are numbered as they come.
struct AttentionGraph {
  explicit AttentionGraph(AttentionShape described) : shape(std::move(described)) {
    requireMeaningful(shape);
  }

  AttentionShape shape;
  std::vector<Descriptor> operations = {};
  std::vector<Scalar> constants = {};
  int64_t nextUid = 1000;

  // Once every stage is there.
  void addTo(Step& step) const {
    step.add(operations);
    for (const Scalar& scalar : constants) step.add(scalar);
  }

  Descriptor edge(cudnnDataType_t type, const Dims& dims) {
    return virtualTensor(nextUid++, type, packed(dims));
  }

  // A float or an int32_t, passed by value.
  template <class Number>
  Descriptor constant(Number value) {
    static_assert(sizeof value == 4);
    const auto type = std::is_integral_v<Number> ? CUDNN_DATA_INT32 : CUDNN_DATA_FLOAT;
    constants.emplace_back(nextUid, value);
    Descriptor result = unfinishedTensor(nextUid++, type, packed({1, 1, 1, 1}), sizeof value);
    result.set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, true);
    result.finalize();
    return result;
  }

  // mode(x, b, t), with one to three inputs, computed in `type` and shaped like the scores.
  Descriptor apply(cudnnPointwiseMode_t mode, const std::vector<Descriptor>& inputs,
                   cudnnDataType_t type = CUDNN_DATA_FLOAT) {
    return append(pointwiseMath(mode, type), inputs, type);
  }

  // Each score's own coordinate: along axis 2 its query, along axis 3 its key.
  Descriptor index(const Descriptor& scores, int64_t axis) {
    Descriptor math(CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
    math.set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_POINTWISE_GEN_INDEX);
    math.set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_DATA_FLOAT);
    math.set(CUDNN_ATTR_POINTWISE_AXIS, axis);
    math.finalize();
    return append(math, {scores}, CUDNN_DATA_INT32);
  }

  Descriptor append(const Descriptor& math, const std::vector<Descriptor>& inputs,
                    cudnnDataType_t type) {
    Descriptor y = edge(type, shape.scores());
    Descriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
    operation.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, math);
    operation.set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, inputs.at(0));
    if (inputs.size() > 1) operation.set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, inputs[1]);
    if (inputs.size() > 2) operation.set(CUDNN_ATTR_OPERATION_POINTWISE_TDESC, inputs[2]);
    operation.set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, y);
    operation.finalize();
    operations.push_back(operation);
    return y;
  }
};

// The real lengths of a padded batch: int32, (B, 1, 1, 1), in device memory.
struct SequenceLengths {
  Descriptor queries, keys;
};
using Padding = std::optional<SequenceLengths>;

}  // namespace course
