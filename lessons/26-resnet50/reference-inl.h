// The definitions for reference.h.
#pragma once

#include "../../common/cudnn/core/inline.h"
#include "reference.h"

namespace course::resnet {

COURSE_INLINE Expected layerReference(const Layer& layer, const Parameters& parameters,
                                      const Array& x, const Array& z, const NumericalNotes& notes) {
  if (layer.kind == Kind::kMaxPool) return maxPoolReference(layer.pooling(), x);
  if (layer.kind == Kind::kAveragePool) return averagePoolReference(layer.pooling(), x, true);

  const ConvolutionShape& shape = layer.shape;
  const std::vector<double> xValues = channelsLast(x), wValues = channelsLast(parameters.w);
  const int64_t channels = shape.x[1], size = shape.w[2], side = shape.x[2];
  constexpr int64_t kSmallSample = 1 << 17;  // priced as if each output had this many terms
  DotProducts sums{chooseSample(shape.y(), kSmallSample), shape.productsPerOutput(), {}, {}};
  for (int64_t i = 0; i < sums.sample.size(); ++i) {
    const Index at = sums.sample.index(i);
    DotProduct dot;
    for (int64_t tap = 0; tap < size * size; ++tap) {
      const int64_t h = at[2] * shape.stride[0] + tap / size - shape.prePad[0];
      const int64_t w = at[3] * shape.stride[1] + tap % size - shape.prePad[1];
      if (h < 0 || h >= side || w < 0 || w >= side) continue;
      dot.add(&xValues[(h * side + w) * channels], &wValues[at[1] * sums.length + tap * channels],
              channels);
    }
    sums.values.push_back(dot.value());
    sums.magnitudes.push_back(dot.magnitude());
  }
  // Tuning may pick any engine, and no note says whether its epilogue works in 16 bits.
  Expected expected = withinBound(sums, CUDNN_DATA_HALF, notes);
  if (layer.z) expected = plus(storedAs(CUDNN_DATA_HALF, expected), z);
  if (layer.bias) expected = plus(storedAs(CUDNN_DATA_HALF, expected), parameters.bias);
  return layer.relu ? relu(expected) : expected;
}

COURSE_INLINE Array sideBySide(const Array& x, const Array& f) {
  const int64_t stride = x.dims[2] / f.dims[2];
  Array both({1, x.dims[1] + f.dims[1], f.dims[2], f.dims[3]});
  for (int64_t i = 0; i < both.size(); ++i) {
    const Index at = indexOf(i, both.dims);
    both[i] = at[1] < x.dims[1] ? x.at({0, at[1], stride * at[2], stride * at[3]})
                                : f.at({0, at[1] - x.dims[1], at[2], at[3]});
  }
  return both;
}

// Every output of a convolution, for one image. Plain sums are ample for the logits' bound.
inline Array wholeConvolution(const ConvolutionShape& shape, const Array& x, const Array& w) {
  const int64_t filters = shape.w[0], size = shape.w[2], side = shape.x[2];
  const int64_t length = shape.productsPerOutput(), outSide = shape.y()[2];
  std::vector<double> byTerm(w.values.size());  // (C·R·S, K)
  for (int64_t k = 0; k < filters; ++k) {
    for (int64_t term = 0; term < length; ++term) byTerm[term * filters + k] = w[k * length + term];
  }
  Array y(shape.y());
  parallelFor(outSide * outSide, [&](int64_t pixel) {
    std::vector<double> sums(static_cast<size_t>(filters));
    for (int64_t tap = 0; tap < size * size; ++tap) {
      const int64_t row = pixel / outSide * shape.stride[0] + tap / size - shape.prePad[0];
      const int64_t column = pixel % outSide * shape.stride[1] + tap % size - shape.prePad[1];
      if (row < 0 || row >= side || column < 0 || column >= side) continue;
      for (int64_t c = 0; c < shape.x[1]; ++c) {
        const double value = x[(c * side + row) * side + column];
        if (value == 0) continue;  // common, after a ReLU
        const double* weights = &byTerm[(c * size * size + tap) * filters];
        for (int64_t k = 0; k < filters; ++k) sums[k] += value * weights[k];
      }
    }
    for (int64_t k = 0; k < filters; ++k) y[k * outSide * outSide + pixel] = sums[k];
  });
  return y;
}

COURSE_INLINE Array networkReference(const std::vector<Layer>& layers,
                                     const std::vector<Parameters>& parameters,
                                     const Array& image) {
  std::array<Array, kSlots> slots = {image};
  for (size_t index = 0; index < layers.size(); ++index) {
    const Layer& layer = layers[index];
    Array y(layer.shape.y());
    if (layer.kind == Kind::kConvolution) {
      y = wholeConvolution(layer.shape, slots[layer.x], parameters[index].w);
      for (int64_t i = 0; i < y.size(); ++i) {
        if (layer.z) y[i] += slots[*layer.z][i];
        if (layer.bias) y[i] += parameters[index].bias[i / (y.dims[2] * y.dims[3])];
        if (layer.relu) y[i] = std::max(y[i], 0.0);
      }
    } else {
      const Expected pooled = layerReference(layer, {}, slots[layer.x], {}, {});
      for (int64_t i = 0; i < y.size(); ++i) y[i] = pooled.elements[i].value;
    }
    slots[layer.y] = std::move(y);
  }
  return slots[kLogits];
}

COURSE_INLINE Expected logitsWithinBudget(const std::vector<Array>& distinct, int64_t batch,
                                          size_t layerCount) {
  std::vector<double> budgets;
  for (const Array& logits : distinct) {
    double squares = 0;
    for (const double value : logits.values) squares += value * value;
    budgets.push_back(double(layerCount) * numberType(CUDNN_DATA_HALF).roundoff *
                      std::sqrt(squares / kClasses));
  }
  const std::string formula =
      formatted("a = L·u·rms(logits), L = %zu layers; a budget, not a proof", layerCount);
  return expect({{batch, kClasses, 1, 1}, {}}, formula, [&](const Index& at) -> Bounded {
    const size_t image = size_t(at[0]) % distinct.size();
    return {distinct[image][at[1]], budgets[image]};
  });
}

}  // namespace course::resnet
