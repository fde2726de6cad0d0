// What attention's backward pass is asked to do, and what it may take to do it.
#pragma once

#include "core/attention_shape.h"
#include "device_tensor.h"

namespace course {

// How dQ is summed over the keys. Only kDirect gives the same bits on every run.
enum class DqSum { kAccumulating, kDirect };

struct AttentionBackward {
  AttentionShape shape;
  cudnnDataType_t type;
  DqSum dqSum = DqSum::kAccumulating;
  bool biased = false;             // by a (1, 1, Sq, Skv) tensor
  Layout q = packed(shape.q());    // O and dQ too
  Layout kv = packed(shape.kv());  // K, V, dK and dV
  Layout dO = q;

  Layout bias() const { return packed({1, 1, shape.queries, shape.keys}); }

  // Room for four copies of Q, K and V, and 1 MiB for padding to whole tiles. K and V count once
  // for each query head, as their gradients do before a group is added up. A plan that asks for
  // more is keeping an Sq × Skv matrix, which is what fused attention is meant to avoid.
  int64_t workspaceCap() const {
    const int64_t group = shape.heads / shape.kvHeads;
    const int64_t inputBytes = 2 * (elementCount(q.dims) + 2 * group * elementCount(kv.dims));
    return 4 * inputBytes + (1 << 20);
  }
};

struct AttentionBackwardTensors {
  DeviceTensor q, k, v, dO;
  DeviceTensor o, stats;  // what the forward pass saved
  DeviceTensor dq, dk, dv;
  std::optional<DeviceTensor> bias = {};
};

}  // namespace course
