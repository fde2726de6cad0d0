// GPT-2's sizes, and where each parameter lies in the one array that holds them all.
#pragma once

#include <vector>

#include "../cudnn/core/layout.h"

namespace course::gpt2 {

struct Shape {
  int64_t layers, width, heads;
  int64_t context;  // the most tokens in a sequence
  int64_t vocabulary;

  // 50,257 is odd, and the tensor cores want rows of whole 16 bytes. The further rows are zero.
  int64_t paddedVocabulary() const { return (vocabulary + 127) / 128 * 128; }

  int64_t matrixElements() const {
    return (paddedVocabulary() + context + 12 * layers * width) * width;
  }
  int64_t parameters() const { return matrixElements() + (13 * layers + 2) * width; }

  bool operator==(const Shape&) const = default;
};

inline constexpr Shape kGpt2Small = {12, 768, 12, 1024, 50257};
inline constexpr int64_t kMostParameters = 400'000'000;
inline constexpr int64_t kByteVocabulary = 256;  // a model whose tokens are the bytes of UTF-8
inline constexpr float kNormEpsilon = 1e-5F;

// One parameter. A matrix is (outputs, inputs), as PyTorch keeps a linear layer's, and a vector
// is one row.
struct Slot {
  std::string name;
  int64_t first, rows, columns;

  Dims dims() const { return {1, rows, columns}; }
  int64_t size() const { return rows * columns; }
};

// A linear layer, or a norm, whose `weights` are its scale. `Part` is a Slot or a tensor.
template <class Part>
struct Layer {
  Part weights, bias;
};

template <class Part>
struct Block {
  Layer<Part> norm1, qkv, out, norm2, up, down;
};

template <class Part>
struct Model {
  Part tokens, positions;  // the two embeddings; `tokens` also turns the last state into logits
  std::vector<Block<Part>> blocks;
  Layer<Part> finalNorm;
};

// Calls make(slot) -> Part for each parameter. All the matrices come before all the vectors, since
// only they get weight decay.
template <class Part, class Make>
Model<Part> modelOf(const Shape& shape, const Make& make) {
  const int64_t width = shape.width;
  int64_t nextMatrix = 0, nextVector = shape.matrixElements();
  const auto part = [&](const std::string& name, int64_t rows, int64_t columns) -> Part {
    int64_t& next = rows == 1 ? nextVector : nextMatrix;
    const Slot slot = {name, next, rows, columns};
    next += slot.size();
    return make(slot);
  };
  const auto linear = [&](const std::string& name, int64_t outputs, int64_t inputs) -> Layer<Part> {
    return {part(name + ".weights", outputs, inputs), part(name + ".bias", 1, outputs)};
  };
  const auto norm = [&](const std::string& name) -> Layer<Part> {
    return {part(name + ".scale", 1, width), part(name + ".bias", 1, width)};
  };
  const Part tokens = part("tokens", shape.paddedVocabulary(), width);
  const Part positions = part("positions", shape.context, width);
  std::vector<Block<Part>> blocks;
  for (int64_t layer = 0; layer < shape.layers; ++layer) {
    const std::string at = std::to_string(layer) + ".";
    blocks.push_back({norm(at + "norm1"), linear(at + "qkv", 3 * width, width),
                      linear(at + "out", width, width), norm(at + "norm2"),
                      linear(at + "up", 4 * width, width), linear(at + "down", width, 4 * width)});
  }
  return {tokens, positions, blocks, norm("final")};
}

inline Model<Slot> slotsOf(const Shape& shape) {
  return modelOf<Slot>(shape, [](const Slot& slot) { return slot; });
}

inline std::vector<Slot> everySlot(const Shape& shape) {
  std::vector<Slot> slots;
  modelOf<Slot>(shape, [&](const Slot& slot) { return slots.emplace_back(slot); });
  return slots;
}

}  // namespace course::gpt2
