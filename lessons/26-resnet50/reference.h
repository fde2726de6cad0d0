// One layer, and the whole network, in float64. docs/tolerances/resnet.md explains the bounds.
#pragma once

#include "../../common/reference/convolution.h"
#include "../../common/reference/pooling.h"
#include "layer.h"

namespace course::resnet {

struct Parameters {
  Array w, bias;  // empty where the layer has none
};

// A few thousand outputs of a layer, for one image.
Expected layerReference(const Layer& layer, const Parameters& parameters, const Array& x,
                        const Array& z, const NumericalNotes& notes);

// What a merged layer convolves: the pixels of x that its shortcut would read, and then f.
Array sideBySide(const Array& x, const Array& f);

// The logits of one image, with nothing rounded on the way.
Array networkReference(const std::vector<Layer>& layers, const std::vector<Parameters>& parameters,
                       const Array& image);

// Image n of the batch has the logits distinct[n % distinct.size()].
Expected logitsWithinBudget(const std::vector<Array>& distinct, int64_t batch, size_t layerCount);

}  // namespace course::resnet

#ifndef COURSE_COMPILED
#include "reference-inl.h"
#endif
