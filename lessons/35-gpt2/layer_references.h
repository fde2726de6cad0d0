// Each layer in float64, from the inputs that its step really had. A layer that treats all rows
// alike is checked on its first 32. docs/tolerances/gpt2.md has the bounds.
#pragma once

#include "../../common/gpt2/reference.h"
#include "../../common/gpt2/tensors.h"
#include "../../common/run/dump.h"

namespace course::gpt2 {

struct LayerReference {
  DeviceTensor output;
  Expected expected;

  // For the cross-check, whose operation calls the output `outputName`. None if there is none.
  std::string operation = {}, outputName = "y";
  Attributes attributes = {};
  std::vector<std::pair<std::string, Array>> inputs = {};
};

// Every graph has one, and so has the embedding of a whole text.
bool hasReference(const Step& step);

LayerReference referenceOf(const Step& step);

}  // namespace course::gpt2

#ifndef COURSE_COMPILED
#include "layer_references-inl.h"
#endif
