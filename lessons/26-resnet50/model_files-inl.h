// The definitions for model_files.h.
#pragma once

#include "../../common/cudnn/core/inline.h"
#include "model_files.h"

namespace course::resnet {

inline size_t weightBytes(const std::vector<Layer>& layers) {
  return size_t(weightCount(layers)) * sizeof(__half);
}

COURSE_INLINE Model readModel(const fs::path& folder, const std::vector<Layer>& layers) {
  const auto damaged = [&](const char* file) {
    return Invalid("--model: " + (folder / file).string() +
                   " is missing, truncated or damaged; delete the export, and `make` redoes it");
  };
  const auto contents = [&](const char* file) {
    if (!fs::is_regular_file(folder / file)) throw damaged(file);
    return readFile(folder / file);
  };
  const std::string file = contents("weights.bin");
  const size_t start = file.find('\n') + 1;
  const std::string_view values = std::string_view(file).substr(start);
  if (values.size() != weightBytes(layers) ||
      !file.starts_with("resnet50 1 " + std::to_string(crc32(values)) + "\n")) {
    throw damaged("weights.bin");
  }
  const auto* first = reinterpret_cast<const std::byte*>(values.data());
  Model model{{first, first + values.size()}, {}};
  std::istringstream lines(contents("labels.txt"));
  for (std::string line; std::getline(lines, line);) model.labels.push_back(line);
  if (model.labels.size() != kClasses) throw damaged("labels.txt");
  return model;
}

COURSE_INLINE Model randomModel(const std::vector<Layer>& layers) {
  Model model{std::vector<std::byte>(weightBytes(layers)), {}};
  Lcg generator(kWeightSeed);
  for (const Layer& layer : layers) {
    const double radius = std::sqrt(3.0 / double(layer.shape.productsPerOutput()));
    for (int64_t i = layer.firstWeight, end = i + layer.weightCount(); i < end; ++i) {
      const __half_raw value = __float2half(float(radius * generator.uniform()));
      std::memcpy(&model.weights[size_t(i) * sizeof value], &value, sizeof value);
    }
  }
  for (int i = 0; i < kClasses; ++i) model.labels.push_back("class " + std::to_string(i));
  return model;
}

COURSE_INLINE Array readPicture(const fs::path& path) {
  constexpr std::string_view kHeader = "P6\n224 224\n255\n";
  constexpr double kMean[] = {0.485, 0.456, 0.406}, kDeviation[] = {0.229, 0.224, 0.225};
  Array picture({1, 3, kSide, kSide});
  const std::string file = fs::is_regular_file(path) ? readFile(path) : "";
  if (!file.starts_with(kHeader) || file.size() != kHeader.size() + picture.values.size()) {
    throw Invalid("--image: " + path.string() +
                  " is not a whole 224×224 PPM file; `make` converts other pictures");
  }
  forEachOffset(nhwc(picture.dims), 0, picture.size(), [&](int64_t position, int64_t offset) {
    const double level = uint8_t(file[kHeader.size() + size_t(offset)]) / 255.0;
    picture[position] = (level - kMean[offset % 3]) / kDeviation[offset % 3];
  });
  return picture;
}

}  // namespace course::resnet
