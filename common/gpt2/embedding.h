// From tokens to rows of numbers, for which cuDNN has no operation.
#pragma once

#include "tensors.h"

namespace course::gpt2 {

// x = the token's row of the model + the position's, for every place of `tokens`, which is int32
// (1, B, S). Given the sequences' `lengths`, x has a row only for the newest token of each.
Step embedding(const DeviceTensor& tokens, const Model<DeviceTensor>& model, const DeviceTensor& x,
               const std::optional<DeviceTensor>& lengths = {});

}  // namespace course::gpt2

#ifndef COURSE_COMPILED
#include "embedding-inl.h"
#endif
