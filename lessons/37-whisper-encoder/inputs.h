// Where the weights and the features come from: a file that `make 37` wrote, or a seed.
#pragma once

#include "../../common/run/verdict.h"
#include "../../common/support/files.h"
#include "../../common/support/npy.h"
#include "../../common/support/random.h"
#include "encoder.h"

namespace course::whisper {

using Halves = std::vector<std::byte>;  // fp16 values, as they lie in the GPU's memory

// docs/formats.md has the format. No path gives no values.
inline Halves readHalves(const std::string& flag, const fs::path& path, const std::string& kind,
                         int64_t count) {
  if (path.empty()) return {};
  const std::string subject = flag + ": " + path.string();
  if (!fs::is_regular_file(path)) throw Invalid(subject + " is not a file");

  constexpr size_t kLongestHeader = 64;
  const auto bytes = size_t(count * numberType(kType).bytes);
  const std::string file = fs::file_size(path) <= kLongestHeader + bytes ? readFile(path) : "";
  const std::string version = kind + " 1 ";
  if (!file.starts_with(version))
    throw Invalid(subject + " is no " + kind + " file of version 1, as `make 37` writes them");
  const std::string_view values = std::string_view(file).substr(file.find('\n') + 1);
  if (values.size() != bytes || !file.starts_with(version + std::to_string(crc32(values)) + "\n"))
    throw Invalid(subject + " is truncated or damaged; delete it, and `make 37` writes it again");
  const auto* first = reinterpret_cast<const std::byte*>(values.data());
  return {first, first + bytes};
}

// Scaled so that each layer's outputs are about as large as its inputs.
inline void seedWeights(const Weights& w) {
  uint32_t seed = kWeightSeed;
  const auto fill = [&](const DeviceTensor& tensor, double radius, double centre = 0) {
    tensor.write(uniform(tensor.dims(), ++seed, radius, centre));
  };
  std::vector<Affine> products = {w.conv1, w.conv2}, norms = {w.finalNorm};
  for (const Block& each : w.blocks) {
    products.insert(products.end(), {each.qkv, each.out, each.up, each.down});
    norms.insert(norms.end(), {each.norm1, each.norm2});
  }
  for (const auto& [weights, bias] : products) {
    const int64_t terms = elementCount(weights.dims()) / elementCount(bias.dims());
    fill(weights, std::sqrt(3 / double(terms)));
    fill(bias, 0.25);
  }
  for (const auto& [scale, bias] : norms) {
    fill(scale, 0.25, 1);
    fill(bias, 0.25);
  }
  fill(w.positions, 1);
}

inline void loadWeights(const Weights& w, const Halves& exported) {
  if (exported.empty()) return seedWeights(w);
  w.all.buffer().write(0, exported);
}

// Every clip is the recording. Without one, each is a noise of its own.
inline void loadFeatures(const Activations& a, const Halves& recording) {
  if (recording.empty()) return a.features.write(uniform(a.features.dims(), kInputSeed));
  for (int64_t clip = 0; clip < a.batch; ++clip)
    a.features.buffer().write(clip * std::ssize(recording), recording);
}

}  // namespace course::whisper
