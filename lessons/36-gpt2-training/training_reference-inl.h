// The definitions for training_reference.h.
#pragma once

#include "../../common/cudnn/core/inline.h"
#include "../../common/reference/block_steps.h"
#include "../../common/reference/matmul.h"
#include "training_reference.h"

namespace course::gpt2 {

// Each function takes a layer's input and its output's gradient. It adds the gradients of the
// layer's parameters to `flat`, and returns that of the input.
struct BackwardPass {
  ReadWeights read;
  Array flat;

  void add(const Slot& slot, const Array& gradient) {
    for (int64_t i = 0; i < gradient.size(); ++i) flat[slot.first + i] += gradient[i];
  }

  Array product(const Array& x, const Slot& weights, const Array& dy) {
    add(weights, rowsTimesRows(transposed(dy), transposed(x)));
    return rowsTimesRows(dy, transposed(read(weights)));
  }

  Array linear(const Array& x, const Layer<Slot>& layer, const Array& dy) {
    add(layer.bias, rowsTimesRows(transposed(dy), Array({1, 1, dy.dims[1]}, 1)));
    return product(x, layer.weights, dy);
  }

  // `stream` is the gradient that goes round the layer.
  Array norm(const Array& x, const Layer<Slot>& layer, const Array& dy, Array stream) {
    const NormReference reference = rowNorm(x);
    add(layer.weights, valuesIn(reference.dscale(dy, layer.weights.dims())));
    add(layer.bias, valuesIn(reference.dbias(dy, layer.bias.dims())));
    const Array dx = valuesIn(reference.dx(dy, read(layer.weights)));
    for (int64_t i = 0; i < dx.size(); ++i) stream[i] += dx[i];
    return stream;
  }
};

inline Array geluGradientOf(const Array& x, Array dy) {
  const double root = std::sqrt(2 / std::numbers::pi), cubic = 0.044715;
  for (int64_t i = 0; i < x.size(); ++i) {
    const double t = std::tanh(root * (x[i] + cubic * x[i] * x[i] * x[i]));
    dy[i] *= (1 + t) / 2 + x[i] / 2 * (1 - t * t) * root * (1 + 3 * cubic * x[i] * x[i]);
  }
  return dy;
}

inline Array attentionGradientOf(const BlockValues& values, const std::vector<HeadOfRow>& heads,
                                 const Array& dAttended) {
  const Array& qkv = values.qkv;
  Array dQkv(qkv.dims);
  for (const HeadOfRow& head : heads) {
    const int64_t output = head.row * head.width + head.column, query = head.at(head.row, 0);
    const std::vector<double> weights = head.weights(qkv);
    DotProduct rowSum;
    rowSum.add(&dAttended[output], &values.attended[output], head.dim);
    for (int64_t token = head.first; token <= head.row; ++token) {
      const int64_t key = head.at(token, 1), value = head.at(token, 2);
      DotProduct dWeight;
      dWeight.add(&dAttended[output], &qkv[value], head.dim);
      const double weight = weights[token - head.first];
      const double dScore = head.scale() * weight * (dWeight.value() - rowSum.value());
      for (int64_t d = 0; d < head.dim; ++d) {
        dQkv[query + d] += dScore * qkv[key + d];
        dQkv[key + d] += dScore * qkv[query + d];
        dQkv[value + d] += weight * dAttended[output + d];
      }
    }
  }
  return dQkv;
}

// Returns the mean loss, and leaves its gradient in place of the logits.
inline double crossEntropyOf(Array& logits, const std::vector<int32_t>& targets) {
  const int64_t rows = logits.dims[1], vocabulary = logits.dims[2];
  KahanSum loss;
  for (int64_t row = 0; row < rows; ++row) {
    const double total = logSumExp(logits, row);
    loss.add(total - logits[row * vocabulary + targets[row]]);
    for (int64_t token = 0; token < vocabulary; ++token) {
      double& logit = logits[row * vocabulary + token];
      logit = (std::exp(logit - total) - double(token == targets[row])) / double(rows);
    }
  }
  return loss.value() / double(rows);
}

COURSE_INLINE LossAndGradient gradientReference(const Shape& shape, const Array& weights,
                                                const Examples& examples) {
  TokenLists sequences;
  for (auto first = examples.tokens.begin(); first != examples.tokens.end(); first += shape.context)
    sequences.emplace_back(first, first + shape.context);
  BackwardPass back = {readerOf(weights.values), Array(weights.dims)};
  const ForwardValues values = forwardReference(shape, back.read, sequences, true);
  Model<Slot> model = slotsOf(shape);
  model.tokens.rows = shape.vocabulary;
  Array logits = rowsTimesRows(values.normed, back.read(model.tokens));
  const double loss = crossEntropyOf(logits, examples.targets);

  const Array dNormed = back.product(values.normed, model.tokens, logits);
  Array stream = back.norm(values.x, model.finalNorm, dNormed, Array(dNormed.dims));
  const std::vector<HeadOfRow> heads = headsOfRows(shape, sequences);
  for (int64_t layer = shape.layers - 1; layer >= 0; --layer) {
    const Block<Slot>& block = model.blocks[layer];
    const BlockValues& own = values.blocks[layer];
    Array branch = geluGradientOf(own.beforeGelu, back.linear(own.hidden, block.down, stream));
    stream = back.norm(own.middle, block.norm2, back.linear(own.normed2, block.up, branch), stream);
    branch = attentionGradientOf(own, heads, back.linear(own.attended, block.out, stream));
    stream = back.norm(own.x, block.norm1, back.linear(own.normed1, block.qkv, branch), stream);
  }

  const double* next = stream.values.data();
  for (const Dims& sequence : sequences) {
    for (int64_t i = 0; i < std::ssize(sequence) * shape.width; ++i, ++next) {
      back.flat[model.tokens.first + sequence[i / shape.width] * shape.width + i % shape.width] +=
          *next;
      back.flat[model.positions.first + i] += *next;
    }
  }
  return {loss, back.flat};
}

COURSE_INLINE Expected gradientBudget(const Array& truth, const Shape& shape) {
  return withinGradientBudget(truth, truth.dims[1], forwardRoundings(shape), CUDNN_DATA_BFLOAT16);
}

COURSE_INLINE Expected adamWReference(const Shape& shape, AdamState& state, const Array& gradient,
                                      int64_t step, double rate) {
  DotProduct squares;
  squares.add(&gradient[0], &gradient[0], gradient.size());
  const double clip = std::min(1.0, kLargestNorm / (std::sqrt(squares.value()) + kClipEpsilon));
  const double meanCorrection = 1 - std::pow(double(kMeanDecay), double(step + 1));
  const double squareCorrection = 1 - std::pow(double(kSquareDecay), double(step + 1));
  const double stepError = kEpsilon * (16 + 2 * std::sqrt(double(gradient.size())));

  const auto update = [&](const Index& at) -> Bounded {
    const int64_t i = at[0];
    const double g = clip * gradient[i];
    const double kept = kMeanDecay * state.means[i], added = (1.0 - kMeanDecay) * g;
    state.means[i] = kept + added;
    state.squares[i] = kSquareDecay * state.squares[i] + (1.0 - kSquareDecay) * g * g;
    const double gain =
        rate / meanCorrection / (std::sqrt(state.squares[i] / squareCorrection) + kAdamEpsilon);
    const double decay = i < shape.matrixElements() ? rate * kWeightDecay : 0;
    const double before = state.weights[i];
    state.weights[i] = before * (1 - decay) - gain * state.means[i];
    return {state.weights[i], 2 * kEpsilon * std::abs(before) +
                                  stepError * gain * (std::abs(kept) + std::abs(added))};
  };
  return expect({gradient.dims, {}},
                "a = 2·ε·|w| + ε·(16 + 2·√n)·|the step, had its mean not cancelled|, n parameters",
                update);
}

}  // namespace course::gpt2
