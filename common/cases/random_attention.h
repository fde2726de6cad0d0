// The tensors of an attention layer: packed BHSD, with random inputs.
#pragma once

#include "attention_problem.h"

namespace course {

// With statistics.
inline AttentionTensors randomLayer(Lesson& lesson, const AttentionShape& shape,
                                    cudnnDataType_t type) {
  const Layout q = packed(shape.q()), kv = packed(shape.kv());
  const AttentionInputs values = randomAttention(shape);
  return {shape,
          lesson.input("q", type, q, values.q),
          lesson.input("k", type, kv, values.k),
          lesson.input("v", type, kv, values.v),
          lesson.output("o", type, q),
          lesson.output("stats", CUDNN_DATA_FLOAT, packed(shape.stats()))};
}

}  // namespace course
