// Pictures with known classes: a shape of any colour, size and place, on a noisy ground.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <random>

#include "../../common/support/random.h"

namespace course::training {

// Whether a point lies in the shape, which fills the square from -1 to 1.
struct Shape {
  const char* name;
  bool (*covers)(double x, double y);
};

inline constexpr std::array<Shape, 8> kShapes = {{
    {"disc", [](double x, double y) { return std::hypot(x, y) < 1; }},
    {"ring", [](double x, double y) { return std::abs(std::hypot(x, y) - 0.8) < 0.2; }},
    {"square", [](double, double) { return true; }},
    {"frame", [](double x, double y) { return std::abs(x) > 0.6 || std::abs(y) > 0.6; }},
    {"triangle", [](double x, double y) { return std::abs(x) < (y + 1) / 2; }},
    {"plus", [](double x, double y) { return std::abs(x) < 0.3 || std::abs(y) < 0.3; }},
    {"cross", [](double x, double y) { return std::abs(std::abs(x) - std::abs(y)) < 0.35; }},
    {"bars", [](double, double y) { return std::abs(std::abs(y) - 0.4) > 0.2; }},
}};

struct Examples {
  Array pictures;  // (N, 3, side, side)
  Array labels;
};

inline void draw(const Shape& shape, uint32_t seed, int64_t side, double* planes) {
  Lcg random(seed);
  const double radius = double(side) * (0.3 + 0.1 * random.uniform());
  const double room = double(side) / 2 - radius, middle = double(side - 1) / 2;
  const double centreX = middle + room * random.uniform();
  const double centreY = middle + room * random.uniform();
  for (int64_t colour = 0; colour < 3; ++colour) {
    const double ground = -0.6 + 0.4 * random.uniform(), ink = 0.6 + 0.4 * random.uniform();
    for (int64_t row = 0; row < side; ++row) {
      for (int64_t column = 0; column < side; ++column) {
        const double x = (double(column) - centreX) / radius, y = (double(row) - centreY) / radius;
        const bool isInside = std::abs(x) < 1 && std::abs(y) < 1 && shape.covers(x, y);
        *planes++ = (isInside ? ink : ground) + 0.5 * random.uniform();
      }
    }
  }
}

// Another number gives other pictures.
inline Examples examplesOf(int64_t number, int64_t batch, int64_t side) {
  std::seed_seq mixed = {int64_t{kInputSeed}, number};
  std::vector<uint32_t> seeds(batch);
  mixed.generate(seeds.begin(), seeds.end());
  Examples examples = {Array({batch, 3, side, side}), Array({batch})};
  for (int64_t n = 0; n < batch; ++n) {
    const size_t label = seeds[n] % kShapes.size();
    examples.labels[n] = double(label);
    draw(kShapes[label], seeds[n], side, &examples.pictures[n * 3 * side * side]);
  }
  return examples;
}

// The first few side by side, by their brightness. A letter is twice as high as it is wide.
inline void printPictures(const Array& pictures, const std::vector<std::string>& captions) {
  const int64_t side = pictures.dims[2];
  for (int64_t row = 0; row < side; row += 2) {
    std::string line;
    for (int64_t n = 0; n < std::ssize(captions); ++n) {
      line += "|";
      for (int64_t column = 0; column < side; ++column) {
        double sum = 0;
        for (int64_t colour = 0; colour < 3; ++colour) sum += pictures.at({n, colour, row, column});
        line += " .+#"[std::clamp(int(sum * 0.6 + 2), 0, 3)];
      }
    }
    std::printf("%s|\n", line.c_str());
  }
  for (const std::string& caption : captions) std::printf("| %-*s", int(side) - 1, caption.c_str());
  std::puts("|");
}

}  // namespace course::training
