// The definitions for checkpoint.h.
#pragma once

#include <cuda_bf16.h>
#include <span>

#include "../cudnn/core/inline.h"
#include "../cudnn/core/parallel.h"
#include "../run/verdict.h"
#include "checkpoint.h"
#include "noise.h"

namespace course::gpt2 {

inline constexpr std::string_view kMagic = "GPT2CKPT";
inline constexpr int64_t kFormat = 1;

// After the magic bytes. Every field takes 8 bytes, so there is no padding.
struct FileHeader {
  int64_t format;
  uint64_t checksum;  // of the whole file after the magic bytes, with this field as 0
  Shape shape;
  int64_t arrays;  // 1, or 3 with AdamW's
  int64_t pieceBytes;
  int64_t step;
  Recipe recipe;
};

// The sum of its 32-bit words. A CRC would take a second for GPT-2's 500 MB.
inline uint64_t wordSum(std::string_view bytes) {
  uint64_t sum = 0;
  for (size_t at = 0; at + 4 <= bytes.size(); at += 4) {
    uint32_t word = 0;
    std::memcpy(&word, &bytes[at], 4);
    sum += word;
  }
  return sum;
}

template <class T>
std::string_view bytesOf(const T* first, size_t count) {
  return {reinterpret_cast<const char*>(first), count * sizeof(T)};
}

COURSE_INLINE void requireRunnable(const std::string& what, const Shape& shape) {
  const auto require = [&](bool held, const char* rule) {
    if (!held) throw Invalid(what + ": " + rule);
  };
  require(1 <= shape.layers && shape.layers <= 64, "a model may have 1 to 64 layers");
  require(8 <= shape.width && shape.width <= 4096, "its width may be 8 to 4096");
  require(2 <= shape.context && shape.context <= 4096, "its context may be 2 to 4096 tokens");
  require(2 <= shape.vocabulary && shape.vocabulary <= 1 << 17, "it may have 2 to 2^17 tokens");
  require(1 <= shape.heads && shape.heads <= shape.width && shape.width % (8 * shape.heads) == 0 &&
              shape.width / shape.heads <= 128,
          "each head needs a multiple of 8 of the width, up to 128");
  require(shape.parameters() <= kMostParameters, "it is past the limit of 400 million parameters");
}

// A matrix has a deviation of 0.02 at GPT-2's width. Those that write into the residual stream
// have less, so that the stream does not grow with the depth.
inline double deviationOf(const Slot& slot, const Shape& shape) {
  if (slot.rows == 1) return 0.02;
  const bool intoStream = slot.name.ends_with("out.weights") || slot.name.ends_with("down.weights");
  return 0.55 / std::sqrt(double(slot.columns * (intoStream ? 2 * shape.layers : 1)));
}

COURSE_INLINE Checkpoint seededCheckpoint(const Shape& shape, uint64_t seed) {
  std::vector<float> weights(size_t(shape.parameters()));
  for (const Slot& slot : everySlot(shape)) {
    const double centre = slot.name.ends_with(".scale") ? 1 : 0;
    const double radius = std::sqrt(3.0) * deviationOf(slot, shape);
    const int64_t count = slot.name == "tokens" ? shape.vocabulary * shape.width : slot.size();
    parallelFor(count, [&](int64_t i) {
      const double value = centre + radius * (2 * unitNoise(seed, slot.first + i) - 1);
      weights[slot.first + i] = __bfloat162float(__float2bfloat16(float(value)));
    });
  }
  return {shape, std::move(weights)};
}

COURSE_INLINE fs::path storedForCrossCheck(const Checkpoint& seeded) {
  const uint64_t sum = wordSum(bytesOf(seeded.weights.data(), seeded.weights.size()));
  fs::path path = programFolder() / "gpt2-seeded" / formatted("%016lx.gpt2", sum);
  fs::create_directories(path.parent_path());
  if (!fs::exists(path)) writeCheckpoint(path, seeded);
  return path;
}

COURSE_INLINE bool looksLikeCheckpoint(const fs::path& path) {
  std::string start(kMagic.size(), '\0');
  return fs::is_regular_file(path) &&
         std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start)) &&
         start == kMagic;
}

// Each piece is a byte for its length, and then its bytes.
inline std::vector<std::string> piecesIn(std::string_view bytes, int64_t most) {
  std::vector<std::string> pieces;
  for (size_t at = 0; at < bytes.size() && std::ssize(pieces) < most;) {
    pieces.emplace_back(bytes.substr(at + 1, uint8_t(bytes[at])));
    at += 1 + pieces.back().size();
  }
  return pieces;
}

COURSE_INLINE Checkpoint readCheckpoint(const std::string& flag, const fs::path& path) {
  const std::string what = flag + ": " + path.string();
  if (!fs::exists(path)) throw Invalid(what + " does not exist");
  if (!looksLikeCheckpoint(path)) throw Invalid(what + " is not a checkpoint of this course");
  std::ifstream file(path, std::ios::binary);
  file.ignore(kMagic.size());
  uint64_t sum = 0;
  const auto read = [&](auto* first, size_t count) {
    file.read(reinterpret_cast<char*>(first), std::streamsize(count * sizeof *first));
    if (!file) throw Invalid(what + " is truncated");
    sum += wordSum(bytesOf(first, count));
  };

  FileHeader header = {};
  read(&header, 1);
  sum -= wordSum(bytesOf(&header.checksum, 1));
  if (header.format != kFormat) {
    throw Invalid(formatted("%s has format %ld, and this course reads format %ld", what.c_str(),
                            header.format, kFormat));
  }
  requireRunnable(what, header.shape);
  const bool sane = (header.arrays == 1 || header.arrays == 3) && 0 <= header.pieceBytes &&
                    header.pieceBytes <= 256 * header.shape.vocabulary + 4;
  if (!sane) throw Invalid(what + " is damaged");

  Checkpoint checkpoint = {.shape = header.shape, .recipe = header.recipe, .step = header.step};
  const std::array arrays = {&checkpoint.weights, &checkpoint.means, &checkpoint.squares};
  for (std::vector<float>* array : std::span(arrays).first(size_t(header.arrays))) {
    array->resize(size_t(header.shape.parameters()));
    read(array->data(), array->size());
  }
  std::string pieces(size_t(header.pieceBytes), '\0');
  read(pieces.data(), pieces.size());
  if (sum != header.checksum) throw Invalid(what + " is damaged");
  checkpoint.pieces = piecesIn(pieces, header.shape.vocabulary);
  return checkpoint;
}

COURSE_INLINE void writeCheckpoint(const fs::path& path, const Checkpoint& checkpoint) {
  std::string body;
  for (const auto* array : {&checkpoint.weights, &checkpoint.means, &checkpoint.squares})
    body += bytesOf(array->data(), array->size());
  FileHeader header = {.format = kFormat,
                       .shape = checkpoint.shape,
                       .arrays = checkpoint.means.empty() ? 1 : 3,
                       .step = checkpoint.step,
                       .recipe = checkpoint.recipe};
  header.checksum = wordSum(bytesOf(&header, 1)) + wordSum(body);
  replaceDurably(path, body.insert(0, std::string(kMagic).append(bytesOf(&header, 1))));
}

}  // namespace course::gpt2
