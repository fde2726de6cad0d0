// The definitions for reference.h.
#pragma once

#include "../../common/cudnn/core/inline.h"
#include "../../common/reference/block_steps.h"
#include "../../common/reference/convolution_gradients.h"
#include "reference.h"

namespace course::training {

inline Array valuesOf(const DotProducts& sums) {
  if (!sums.sample.whole()) throw std::invalid_argument("the model is too large for float64");
  Array values(sums.sample.dims);
  values.values = sums.values;
  return values;
}

inline Array sumOf(Array a, const Array& b) {
  for (int64_t i = 0; i < a.size(); ++i) a[i] += b[i];
  return a;
}

inline int64_t pixelsOf(const Dims& dims) { return dims[2] * dims[3]; }

// Calls visit(position, channel) for each element.
template <class Visit>
void withChannels(const Dims& dims, const Visit& visit) {
  const int64_t count = elementCount(dims), pixels = pixelsOf(dims);
  for (int64_t i = 0; i < count; ++i) visit(i, i / pixels % dims[1]);
}

// The mean of term(position, channel) in each channel.
template <class Term>
Array channelMeans(const Dims& dims, const Term& term) {
  std::vector<KahanSum> sums(dims[1]);
  withChannels(dims, [&](int64_t i, int64_t c) { sums[c].add(term(i, c)); });
  Array means({dims[1]});
  for (int64_t c = 0; c < dims[1]; ++c)
    means[c] = sums[c].value() / double(dims[0] * pixelsOf(dims));
  return means;
}

inline Array gated(Array values, const Array& decision) {
  for (int64_t i = 0; i < values.size(); ++i) values[i] = decision[i] > 0 ? values[i] : 0;
  return values;
}

// ---- Forward ----

COURSE_INLINE Reference::Reference(const Architecture& net, const Parameters& parameters,
                                   const Array& pictures, const Array& labels, Decisions decisions)
    : net_(net), parameters_(parameters), decisions_(std::move(decisions)) {
  Array x = pool(relu(forward(net.stem, pictures)));
  for (const auto& [reduce, middle, expand, projection] : net.blocks) {
    const Array branch = forward(expand, relu(forward(middle, relu(forward(reduce, x)))));
    x = relu(sumOf(branch, projection ? forward(*projection, x) : x));
  }
  classify(x, labels);
}

COURSE_INLINE Array Reference::forward(const LayerShape& layer, const Array& input) {
  Array x = valuesOf(convolutionReference(layer.shape, input, parameters_.filtersOf(layer)));
  Kept& kept = kept_[layer.name] = {input, x, {}, {}, {}};
  kept.mean = channelMeans(x.dims, [&](int64_t i, int64_t) { return x[i]; });
  kept.variance =
      channelMeans(x.dims, [&](int64_t i, int64_t c) { return std::pow(x[i] - kept.mean[c], 2); });
  kept.invStd = kept.variance;
  for (double& each : kept.invStd.values) each = 1 / std::sqrt(each + kVarianceEpsilon);

  const Array scale = channelsOf(parameters_.scales, layer);
  const Array bias = channelsOf(parameters_.biases, layer);
  withChannels(x.dims, [&](int64_t i, int64_t c) {
    kept.normalized[i] = (x[i] - kept.mean[c]) * kept.invStd[c];
    x[i] = scale[c] * kept.normalized[i] + bias[c];
  });
  return x;
}

COURSE_INLINE Array Reference::relu(Array values) {
  if (decided_ == decisions_.size()) decisions_.push_back(values);
  return gated(std::move(values), decisions_[decided_++]);
}

// Of equal values, the first wins.
COURSE_INLINE Array Reference::pool(const Array& values) {
  const Array& decision = decisions_.front();
  const int64_t side = values.dims[2];
  Array pooled(net_.pooling.y());
  for (int64_t i = 0; i < pooled.size(); ++i) {
    const Index at = indexOf(i, pooled.dims);
    const int64_t plane = i / pixelsOf(pooled.dims) * side * side;
    int64_t winner = -1;
    for (int64_t tap = 0; tap < 9; ++tap) {
      const int64_t row = 2 * at[2] + tap / 3 - 1, column = 2 * at[3] + tap % 3 - 1;
      if (row < 0 || column < 0) continue;
      const int64_t position = plane + row * side + column;
      if (winner < 0 || decision[position] > decision[winner]) winner = position;
    }
    winners_.push_back(winner);
    pooled[i] = values[winner];
  }
  return pooled;
}

COURSE_INLINE void Reference::classify(const Array& values, const Array& labels) {
  const LayerShape& layer = net_.classifier;
  const int64_t pixels = pixelsOf(values.dims), classes = layer.channels();
  Array& features = kept_[layer.name].input = Array(layer.shape.x);
  for (int64_t i = 0; i < values.size(); ++i) features[i / pixels] += values[i] / double(pixels);
  logits_ = valuesOf(convolutionReference(layer.shape, features, parameters_.filtersOf(layer)));
  const Array bias = channelsOf(parameters_.biases, layer);
  withChannels(logits_.dims, [&](int64_t i, int64_t k) { logits_[i] += bias[k]; });

  losses_ = Array(labels.dims);
  dLogits_ = logits_;
  for (int64_t n = 0; n < labels.size(); ++n) {
    const double* row = &logits_[n * classes];
    KahanSum sum;
    for (int64_t k = 0; k < classes; ++k) sum.add(std::exp(row[k]));
    losses_[n] = std::log(sum.value()) - row[int64_t(labels[n])];
    for (int64_t k = 0; k < classes; ++k) {
      const double wanted = double(k) == labels[n] ? 1 : 0;
      dLogits_[n * classes + k] = (std::exp(row[k]) / sum.value() - wanted) / double(labels.size());
    }
  }
}

// ---- Backward ----

COURSE_INLINE Array Reference::throughConvolution(const LayerShape& layer, const Array& dy,
                                                  Parameters& gradients) const {
  const Array& input = kept_.at(layer.name).input;
  gradients.setFilters(layer, valuesOf(weightGradientReference(layer.shape, input, dy)));
  return valuesOf(dataGradientReference(layer.shape, dy, parameters_.filtersOf(layer)));
}

COURSE_INLINE Array Reference::backward(const LayerShape& layer, Array d,
                                        Parameters& gradients) const {
  const Kept& kept = kept_.at(layer.name);
  const Array scale = channelsOf(parameters_.scales, layer);
  const Array shift = channelMeans(d.dims, [&](int64_t i, int64_t) { return d[i]; });
  const Array slope =
      channelMeans(d.dims, [&](int64_t i, int64_t) { return d[i] * kept.normalized[i]; });
  const auto count = double(d.dims[0] * pixelsOf(d.dims));
  for (int64_t c = 0; c < layer.channels(); ++c) {
    gradients.scales[layer.firstChannel + c] = slope[c] * count;
    gradients.biases[layer.firstChannel + c] = shift[c] * count;
  }
  withChannels(d.dims, [&](int64_t i, int64_t c) {
    d[i] = scale[c] * kept.invStd[c] * (d[i] - shift[c] - slope[c] * kept.normalized[i]);
  });
  return throughConvolution(layer, d, gradients);
}

COURSE_INLINE Parameters Reference::gradients() const {
  Parameters all(net_);
  withChannels(dLogits_.dims, [&](int64_t i, int64_t k) {
    all.biases[net_.classifier.firstChannel + k] += dLogits_[i];
  });
  const Array dFeatures = throughConvolution(net_.classifier, dLogits_, all);
  Array d(decisions_.back().dims);
  const int64_t pixels = pixelsOf(d.dims);
  for (int64_t i = 0; i < d.size(); ++i) d[i] = dFeatures[i / pixels] / double(pixels);

  auto decision = decisions_.rbegin();
  for (size_t i = net_.blocks.size(); i-- > 0;) {
    const auto& [reduce, middle, expand, projection] = net_.blocks[i];
    d = gated(d, *decision++);
    Array branch = gated(backward(expand, d, all), *decision++);
    branch = gated(backward(middle, branch, all), *decision++);
    d = sumOf(backward(reduce, branch, all), projection ? backward(*projection, d, all) : d);
  }
  Array unpooled(decision->dims);
  for (int64_t i = 0; i < d.size(); ++i) unpooled[winners_[i]] += d[i];
  backward(net_.stem, gated(unpooled, *decision), all);
  return all;
}

// ---- Budgets ----

// A layer rounds its output, and the next one its gain, its shift and what they give.
COURSE_INLINE int64_t Reference::roundings() const { return 4 * std::ssize(net_.layers); }

// A loss is the difference of a logit and a soft maximum of logits.
COURSE_INLINE Expected Reference::losses() const {
  const Expected ofLogits =
      withinBudget({logits_.dims, {}}, logits_.values, roundings(), CUDNN_DATA_HALF);
  const double budget = 2 * ofLogits.elements.front().error;
  return expect({losses_.dims, {}}, "twice the logits' budget", [&](const Index& at) {
    return Bounded{losses_[at[0]], budget};
  });
}

COURSE_INLINE Expected Reference::runningStatistics() const {
  const double share = withinBudget({{1}, {}}, {1}, roundings(), CUDNN_DATA_HALF).elements[0].error;
  const int64_t channels = net_.channels;
  Expected expected = {{{2, channels}, {}},
                       std::vector<Bounded>(channels, {0, 0}),
                       {"a budget: that of the layer's outputs, for their mean and their square"}};
  expected.elements.resize(2 * channels, {1, 0});  // the classifier's stay as they began
  for (const LayerShape& layer : net_.layers) {
    const Kept& kept = kept_.at(layer.name);
    const auto count = double(net_.sizes.batch * pixelsOf(layer.shape.y()));
    for (int64_t c = 0; c < kept.mean.size(); ++c) {
      const double mean = kept.mean[c], variance = kept.variance[c] * count / (count - 1);
      const double error = kRunningFactor * share * std::sqrt(variance + mean * mean);
      const double blended = 1 - double(kRunningFactor) + kRunningFactor * variance;
      expected.elements[layer.firstChannel + c] = {kRunningFactor * mean, error};
      expected.elements[channels + layer.firstChannel + c] = {
          blended, 2 * error * std::sqrt(variance) + 2 * kEpsilon * blended};
    }
  }
  return expected;
}

COURSE_INLINE Expected Reference::gradientBudget(const Array& gradient) const {
  return withinGradientBudget(gradient, gradient.dims[0], roundings(), CUDNN_DATA_HALF);
}

}  // namespace course::training
