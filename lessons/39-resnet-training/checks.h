// Compares training steps with float64, and dumps them for PyTorch's autograd and its own SGD.
#pragma once

#include "../../common/cudnn/network.h"
#include "../../common/support/table.h"
#include "reference.h"
#include "training.h"

namespace course::training {

// As the layers read them.
inline Parameters parametersOf(const Training& t) {
  Parameters now(t.net);
  const Array vectors = t.optimizer.vectors.read();
  now.filters = t.optimizer.filters.read();
  std::copy_n(&vectors[0], t.net.channels, now.scales.values.begin());
  std::copy_n(&vectors[t.net.channels], t.net.channels, now.biases.values.begin());
  return now;
}

inline Attributes attributesOf(const Sizes& sizes) {
  return {{"width", sizes.width}, {"blocks", sizes.blocks}, {"classes", sizes.classes}};
}

// norm(x), as the gradient of the ReLU after it finds it.
inline Array normedAgain(const FusedNorm& norm) {
  const Array mean = norm.mean.read(), invStd = norm.invStd.read();
  const Array scale = norm.parameters.scale.read(), bias = norm.parameters.bias.read();
  Array x = norm.x.read();
  for (int64_t i = 0; i < x.size(); ++i) {
    const int64_t c = indexOf(i, x.dims)[1];
    x[i] = (x[i] - mean[c]) * invStd[c] * scale[c] + bias[c];
  }
  return x;
}

// Call it after the forward pass, since the backward pass and the optimizer overwrite its tensors.
inline Decisions decisionsOf(const Training& t) {
  const Array gain = t.stem.norm.gain.read(), shift = t.stem.norm.shift.read();
  Array stem = t.stem.norm.x.read();
  for (int64_t i = 0; i < stem.size(); ++i) {
    const int64_t c = indexOf(i, stem.dims)[1];
    stem[i] = gain[c] * stem[i] + shift[c];
  }
  Decisions decisions = {stem};
  for (const Block& block : t.blocks) {
    decisions.push_back(normedAgain(block.reduce.norm));
    decisions.push_back(normedAgain(block.middle.norm));
    decisions.push_back(block.output.read());
  }
  return decisions;
}

inline Array inOneRow(const Decisions& decisions) {
  Array row;
  for (const Array& each : decisions)
    row.values.insert(row.values.end(), each.values.begin(), each.values.end());
  row.dims = {row.size()};
  return row;
}

// Each parameter's, with its name for the cross-check. They are stored times the loss scale.
inline std::vector<Checked> checkGradients(Lesson& lesson, const Training& t,
                                           const Reference& reference, double lossScale) {
  const Parameters truth = reference.gradients();
  std::vector<Checked> checked;
  const auto check = [&](const std::string& name, const DeviceTensor& result, Array gradient) {
    for (double& each : gradient.values) each *= lossScale;
    const Expected expected = ofResults(reference.gradientBudget(gradient));
    checked.push_back(lesson.checkQuietly(name, result, expected));
    return cell(checked.back().comparison.worstRatio, "%.2f");
  };
  Table table("Each gradient's error over its budget", {"layer", "filters", "scale", "bias"});
  for (const LayerShape& layer : t.net.layers) {
    const NormParameters norm = t.optimizer.normOf(layer);
    const std::string& name = layer.name;
    const bool hasScale = name != t.net.classifier.name;
    table.add(
        {name, check(name + " filters", t.optimizer.filtersOf(layer).dw, truth.filtersOf(layer)),
         hasScale ? check(name + " scale", norm.dScale, channelsOf(truth.scales, layer)) : "-",
         check(name + " bias", norm.dBias, channelsOf(truth.biases, layer))});
  }
  lesson.printOnce("tolerance: " + joined(checked.front().expected.derivation, "\n           "));
  table.print();
  const auto held = [](const Checked& each) { return each.comparison.held(); };
  lesson.require(std::ranges::all_of(checked, held), "every gradient is within its budget");
  return checked;
}

// One kind of parameter, as it is before a step.
struct BeforeUpdate {
  DeviceTensor weights, gradients;
  Array oldWeights, oldSpeeds;
};

// Takes another step, and checks its update from the gradients that it really had.
inline void checkUpdate(Lesson& lesson, const Optimizer& sgd, Network& network, float rate) {
  const std::array<BeforeUpdate, 2> kinds = {
      {{sgd.masterFilters, sgd.dFilters, sgd.masterFilters.read(), sgd.filterSpeeds.read()},
       {sgd.vectors, sgd.dVectors, sgd.vectors.read(), sgd.vectorSpeeds.read()}}};
  const double lossScale = sgd.lossScale().scale;
  network.launch();
  for (const BeforeUpdate& kind : kinds) {
    const Array gradient = kind.gradients.read();
    const auto updated = [&](const Index& at) -> Bounded {
      const double kept = rate * double(kMomentum) * kind.oldSpeeds.at(at);
      const double added = rate * gradient.at(at) / lossScale, before = kind.oldWeights.at(at);
      return {before - kept - added, 3 * kEpsilon * (std::abs(kept) + std::abs(added))};
    };
    const Expected expected =
        expect({gradient.dims, {}}, "a = 3·ε·(the sizes of the step's two terms)", updated);
    lesson.dump(
        "sgd", {{"rate", rate}, {"momentum", kMomentum}, {"loss_scale", lossScale}},
        {{"weights", kind.oldWeights}, {"speeds", kind.oldSpeeds}, {"gradient", gradient}},
        {{"weights", lesson.check(kind.weights.name(), kind.weights, ofResults(expected))}});
  }
  Array rounded = sgd.masterFilters.read();
  for (double& each : rounded.values) each = numberType(kType).rounded(each);
  lesson.require(sgd.filters.read().values == rounded.values, "the fp16 filters follow the master");
}

inline void checkOverflow(Lesson& lesson, const Optimizer& sgd, Network& network) {
  const auto state = [&] {
    std::vector<std::vector<double>> all;
    for (const DeviceTensor& each : {sgd.filters, sgd.masterFilters, sgd.filterSpeeds, sgd.vectors,
                                     sgd.vectorSpeeds, sgd.running})
      all.push_back(each.read().values);
    return all;
  };
  constexpr float kTooLarge = 0x1p24F;
  const auto before = state();
  sgd.setLossScale(kTooLarge);
  network.launch();
  lesson.require(state() == before, "a step whose gradient overflows changes no parameter");
  lesson.require(sgd.lossScale().scale == kTooLarge / 2, "it halves the loss scale");
}

}  // namespace course::training
