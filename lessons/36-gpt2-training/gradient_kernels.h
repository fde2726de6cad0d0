// What cuDNN lacks for the backward pass, or would take a further pass over memory for.
#pragma once

#include "../../common/gpt2/tensors.h"

namespace course::gpt2 {

// A training batch in device memory, as int32 (1, B, S).
struct Batch {
  DeviceTensor tokens;
  DeviceTensor targets;  // each place's right next token, or −1 if its guess does not count
  DeviceTensor byToken;  // the places, sorted by their tokens
};

// Writes each row's share of the mean loss, and turns the logits into their gradient in place.
// `counted` is how many targets count.
Step crossEntropy(const DeviceTensor& logits, int64_t vocabulary, const Batch& batch,
                  int64_t counted, const DeviceTensor& losses);

// Where a branch's gradient joins the stream's. The same pass sums the result over all tokens,
// which is the gradient of the bias that was added to the stream there.
class StreamJoin {
 public:
  StreamJoin(Lesson& lesson, int64_t rows, int64_t columns);

  // stream += branch; dBias = Σ stream
  Step addAndSum(const DeviceTensor& stream, const DeviceTensor& branch,
                 const DeviceTensor& dBias) const;

 private:
  DeviceTensor partial_;  // fp32, a row for each slab of rows
};

// The gradient of the embedded rows is stream + branch. The positions' gradient is written, and
// the tokens' is added to what the logits left there.
Step embeddingGradient(const Batch& batch, const DeviceTensor& stream, const DeviceTensor& branch,
                       const Model<DeviceTensor>& gradients);

}  // namespace course::gpt2

#ifndef COURSE_COMPILED
#include "gradient_kernels-inl.h"
#endif
