// Reads the exported weights, their labels and a cropped picture. docs/formats.md has the formats.
#pragma once

#include <cuda_fp16.h>

#include <sstream>

#include "../../common/run/verdict.h"
#include "../../common/support/files.h"
#include "../../common/support/npy.h"
#include "../../common/support/random.h"
#include "layer.h"

namespace course::resnet {

struct Model {
  std::vector<std::byte> weights;  // fp16, in the order of the layers
  std::vector<std::string> labels;
};

Model readModel(const fs::path& folder, const std::vector<Layer>& layers);

// A variance of one over the fan-in keeps the activations well inside fp16's range.
Model randomModel(const std::vector<Layer>& layers);

// (1, 3, H, W), normalized as the training pictures were.
Array readPicture(const fs::path& path);

}  // namespace course::resnet

#ifndef COURSE_COMPILED
#include "model_files-inl.h"
#endif
