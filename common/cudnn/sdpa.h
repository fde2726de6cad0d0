// Attention as the single SDPA operation, which lesson 16 teaches. In cuDNN 9.19 it has no causal
// mask; that came in 9.21. attention.h has masks on every release.
#pragma once

#include <optional>

#include "descriptor.h"

namespace course {

struct SdpaTensors {
  Descriptor q;                          // (B, H, Sq, D)
  Descriptor k, v;                       // (B, Hkv, Skv, D): K is not transposed
  Descriptor o;                          // like Q
  Descriptor scale;                      // a scalarTensor of rank 4; 1/√D is no default
  std::optional<Descriptor> stats = {};  // fp32 (B, H, Sq, 1): log Σ exp, for the backward pass
};

// o = softmax(scale·q·kᵀ)·v.
inline Descriptor sdpaForward([[maybe_unused]] const SdpaTensors& tensors) {
#if CUDNN_VERSION >= 91301
  Descriptor operation(CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC, tensors.q);
  operation.set(CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC, tensors.k);
  operation.set(CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC, tensors.v);
  operation.set(CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC, tensors.o);
  operation.set(CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC, tensors.scale);
  if (tensors.stats) operation.set(CUDNN_ATTR_OPERATION_SDPA_FWD_STATSDESC, *tensors.stats);
  operation.finalize();
  return operation;
#else
  throw NeedsOtherCudnn("the SDPA operation needs cuDNN 9.13.1 or newer");
#endif
}

}  // namespace course
