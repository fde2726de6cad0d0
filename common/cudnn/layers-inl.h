// The definitions for layers.h.
#pragma once

#include "attention.h"
#include "convolution.h"
#include "core/inline.h"
#include "layers.h"
#include "matmul.h"
#include "norm.h"

namespace course {
namespace layers {

// The same epilogue on other views of its tensors.
template <class View>
Epilogue viewed(Epilogue epilogue, const View& view) {
  for (auto* tensor : {&epilogue.bias, &epilogue.residual, &epilogue.beforeActivation}) {
    if (*tensor) *tensor = view(**tensor);
  }
  return epilogue;
}

using Addends = std::vector<Step::Operand>;

inline Addends addendsOf(const Epilogue& epilogue, bool residualFirst) {
  Addends addends;
  if (epilogue.bias) addends.push_back({'b', *epilogue.bias});
  if (epilogue.residual) addends.push_back({'r', *epilogue.residual});
  if (residualFirst) std::ranges::reverse(addends);
  return addends;
}

// Where a value goes when that many addends are still to come. Only the last values are stored.
inline Descriptor sumBefore(size_t addends, Step& step, const DeviceTensor& y,
                            const Epilogue& epilogue) {
  if (addends > 0) return step.edge(y.layout());
  if (!epilogue.activation) return step.writes('y', y);
  if (epilogue.beforeActivation) return step.writes('p', *epilogue.beforeActivation);
  return step.edge(y.layout());
}

inline void addEpilogue(Step& step, Descriptor sum, const Addends& addends, const DeviceTensor& y,
                        const Epilogue& epilogue) {
  if (epilogue.beforeActivation && !epilogue.activation)
    throw std::invalid_argument(step.name() + ": beforeActivation needs an activation");
  size_t toCome = addends.size();
  for (const auto& [uid, addend] : addends) {
    const Descriptor next = sumBefore(--toCome, step, y, epilogue);
    step.add(pointwise(CUDNN_POINTWISE_ADD, sum, step.reads(uid, addend), next));
    sum = next;
  }
  if (epilogue.activation) step.add(pointwise(*epilogue.activation, sum, step.writes('y', y)));
}

// ---- Linear ----

inline DeviceTensor ofRank3(const DeviceTensor& tensor) {
  Layout layout = tensor.layout();
  while (layout.dims.size() < 3) {
    layout.strides.insert(layout.strides.begin(), layout.dims[0] * layout.strides[0]);
    layout.dims.insert(layout.dims.begin(), 1);
  }
  return tensor.view(tensor.name(), layout);
}

// Whether (B, rows, N) is also (1, B·rows, N), or is the same for every row.
inline bool folds(const DeviceTensor& tensor, const DeviceTensor& y) {
  const auto& [dims, strides] = tensor.layout();
  if (dims[0] * dims[1] == 1) return true;
  return dims[0] == y.dims()[0] && dims[1] == y.dims()[1] && strides[0] == dims[1] * strides[1];
}

inline DeviceTensor folded(const DeviceTensor& tensor) {
  const auto& [dims, strides] = tensor.layout();
  const Layout rows = {{1, dims[0] * dims[1], dims[2]},
                       {dims[0] * strides[0], strides[1], strides[2]}};
  return tensor.view(tensor.name(), rows);
}

// cuDNN 9.19's cuBLASLt engine takes a residual only as α·product + β·residual.
inline void addScaledResidual(Step& step, const Descriptor& product, const DeviceTensor& residual,
                              const Descriptor& sum, const DeviceTensor& y) {
  const Descriptor left = step.edge(y.layout()), right = step.edge(y.layout());
  step.add(pointwise(CUDNN_POINTWISE_MUL, product, step.scalar('A', 1, 3), left));
  step.add(
      pointwise(CUDNN_POINTWISE_MUL, step.reads('r', residual), step.scalar('B', 1, 3), right));
  step.add(pointwise(CUDNN_POINTWISE_ADD, left, right, sum));
}

// That engine takes a bias only in the transposed product. It knows ReLU and GELU_FWD, for which it
// computes the tanh formula.
inline Step::Spelling withBiasForCublasLt(const DeviceTensor& x, const DeviceTensor& w,
                                          const DeviceTensor& y, const Epilogue& epilogue) {
  Epilogue flipped = viewed(epilogue, std::mem_fn(&DeviceTensor::transposed));
  if (epilogue.activation == CUDNN_POINTWISE_GELU_APPROX_TANH_FWD) {
    flipped.activation = CUDNN_POINTWISE_GELU_FWD;
  } else if (epilogue.activation && epilogue.activation != CUDNN_POINTWISE_RELU_FWD) {
    return {};
  }
  Step step("transposed");
  const DeviceTensor yT = y.transposed();
  Descriptor sum = step.edge(yT.layout());
  step.add(matmul(step.reads('w', w.transposed()), step.reads('x', x.transposed()), sum));
  if (flipped.residual) {
    const Descriptor product = std::exchange(sum, step.edge(yT.layout()));
    addScaledResidual(step, product, *flipped.residual, sum, yT);
  }
  addEpilogue(step, sum, {{'b', flipped.bias.value()}}, yT, flipped);
  return {step.operations(), step.scalars()};
}

inline Step linearOfRank3(const std::string& name, const DeviceTensor& x, const DeviceTensor& w,
                          const DeviceTensor& y, const Epilogue& epilogue) {
  Step step(name);
  const Addends addends = addendsOf(epilogue, false);
  const Descriptor input = step.reads('x', x), weights = step.reads('w', w);
  const Descriptor product = sumBefore(addends.size(), step, y, epilogue);
  step.add(matmul(input, weights, product));
  const bool wholeResidual = epilogue.residual && epilogue.residual->dims() == y.dims();
  if (wholeResidual && !epilogue.bias) {
    const Descriptor sum = sumBefore(0, step, y, epilogue);
    addScaledResidual(step, product, *epilogue.residual, sum, y);
    addEpilogue(step, sum, {}, y, epilogue);
    return step;
  }
  addEpilogue(step, product, addends, y, epilogue);
  if (step.operations().size() == 1) step.forCublasLt = {step.operations()};
  const bool biasIsRow = epilogue.bias && epilogue.bias->dims() == Dims{1, 1, y.dims()[2]};
  if (biasIsRow && (wholeResidual || !epilogue.residual))
    step.forCublasLt = withBiasForCublasLt(x, w, y, epilogue);
  return step;
}

// ---- Convolution ----

// (N, C, W) as (N, C, 1, W). The fused engines know only two and three spatial dimensions.
inline DeviceTensor asOneRow(const DeviceTensor& tensor) {
  Layout layout = tensor.layout();
  layout.strides.insert(layout.strides.begin() + 2, layout.dims[2] * layout.strides[2]);
  layout.dims.insert(layout.dims.begin() + 2, 1);
  return tensor.view(tensor.name(), layout);
}

inline ConvolutionShape asOneRow(const ConvolutionShape& shape) {
  return {.x = {shape.x[0], shape.x[1], 1, shape.x[2]},
          .w = {shape.w[0], shape.w[1], 1, shape.w[2]},
          .prePad = {0, shape.prePad[0]},
          .postPad = {0, shape.postPad[0]},
          .stride = {1, shape.stride[0]},
          .dilation = {1, shape.dilation[0]}};
}

// The forms that docs/faults.md lists as right under convolution-broadcast.
inline bool fuses(const DeviceTensor& addend, const DeviceTensor& y) {
  Dims perChannel(y.dims().size(), 1), perPixel = y.dims();
  perChannel[1] = std::exchange(perPixel[1], 1);
  const Dims& dims = addend.dims();
  return elementCount(dims) == 1 || dims == perChannel || dims == perPixel || dims == y.dims();
}

// (N, K, H, W) with the channels last as (N, H·W, K), in which cuDNN reads more broadcasts rightly.
inline DeviceTensor asPixelRows(const DeviceTensor& tensor) {
  const Dims& dims = tensor.dims();
  if (!sameOrder(tensor.layout(), nhwc(dims)))
    throw std::invalid_argument(tensor.name() + " must have its channels last, and no gaps");
  const int64_t pixels = elementCount(dims) / dims[0] / dims[1];
  return tensor.view(tensor.name(), packed({dims[0], pixels, dims[1]}));
}

// ---- Norms ----

inline Step rowNorm(const std::string& name, cudnnBackendNormMode_t mode, const DeviceTensor& x,
                    const DeviceTensor& y, const RowNorm& norm) {
  const DeviceTensor rows = asNormRows(x);
  const Dims row = {1, rows.dims()[1], 1, 1}, column = {rows.dims()[0], 1, 1, 1};
  Step step(name);
  NormForwardTensors tensors = {.x = step.reads('x', rows),
                                .scale = step.reads('g', norm.scale.reshaped(row)),
                                .y = step.writes('y', y.reshaped(rows.dims())),
                                .epsilon = step.scalar('e', norm.epsilon)};
  if (norm.bias) tensors.bias = step.reads('b', norm.bias->reshaped(row));
  if (const auto& kept = norm.statistics) {
    if (kept->mean) tensors.mean = step.writes('m', kept->mean->reshaped(column));
    tensors.invStd = step.writes('i', kept->invStd.reshaped(column));
  }
  const auto phase = norm.statistics ? CUDNN_NORM_FWD_TRAINING : CUDNN_NORM_FWD_INFERENCE;
  step.add(normForward(mode, phase, tensors));
  return step;
}

}  // namespace layers

COURSE_INLINE Step linear(const std::string& name, const DeviceTensor& x, const DeviceTensor& w,
                          const DeviceTensor& y, const Epilogue& epilogue) {
  using namespace layers;
  const DeviceTensor x3 = ofRank3(x), w3 = ofRank3(w), y3 = ofRank3(y);
  const Epilogue rest = viewed(epilogue, ofRank3);

  // One matmul over all the rows is faster than a batch, and older releases get that batch wrong.
  bool isOneMatmul = w3.dims()[0] == 1 && y3.dims()[0] > 1;
  for (const auto& tensor : {{x3}, {y3}, rest.bias, rest.residual, rest.beforeActivation})
    isOneMatmul = isOneMatmul && (!tensor || folds(*tensor, y3));
  if (!isOneMatmul) return linearOfRank3(name, x3, w3, y3, rest);
  return linearOfRank3(name, folded(x3), w3, folded(y3), viewed(rest, folded));
}

COURSE_INLINE Steps convolution(const std::string& name, const ConvolutionShape& shape,
                                const DeviceTensor& x, const DeviceTensor& w, const DeviceTensor& y,
                                const Epilogue& epilogue) {
  using namespace layers;
  if (x.dims() != shape.x || w.dims() != shape.w || y.dims() != shape.y())
    throw std::invalid_argument(name + ": x, w and y must have the sizes of the shape");
  if (shape.spatialRank() == 1) {
    const auto view = [](const DeviceTensor& tensor) { return asOneRow(tensor); };
    return convolution(name, asOneRow(shape), view(x), view(w), view(y), viewed(epilogue, view));
  }

  // The residual comes before the bias: that is the order that the precompiled engines know.
  Addends fused, apart;
  for (const Step::Operand& addend : addendsOf(epilogue, true))
    (fuses(addend.tensor, y) ? fused : apart).push_back(addend);
  const DeviceTensor result = apart.empty() ? y : y.another("before the addend");
  const Epilogue ending = apart.empty() ? epilogue : Epilogue();

  Step step(name);
  const Descriptor input = step.reads('x', x), filter = step.reads('w', w);
  const Descriptor sum = sumBefore(fused.size(), step, result, ending);
  step.add(convolutionForward(convolutionMath(shape), input, filter, sum));
  addEpilogue(step, sum, fused, result, ending);
  if (apart.empty()) return step;

  Step rest(name + ", addend");
  for (Step::Operand& addend : apart) addend.tensor = asPixelRows(addend.tensor);
  addEpilogue(rest, rest.reads('x', asPixelRows(result)), apart, asPixelRows(y),
              viewed({{}, {}, epilogue.activation, epilogue.beforeActivation}, asPixelRows));
  return {step, rest};
}

COURSE_INLINE DeviceTensor asNormRows(const DeviceTensor& tensor) {
  const int64_t columns = tensor.dims().back();
  return tensor.reshaped({elementCount(tensor.dims()) / columns, columns, 1, 1});
}

COURSE_INLINE Step layerNorm(const std::string& name, const DeviceTensor& x, const DeviceTensor& y,
                             const RowNorm& norm) {
  return layers::rowNorm(name, CUDNN_LAYER_NORM, x, y, norm);
}

COURSE_INLINE Step rmsNorm(const std::string& name, const DeviceTensor& x, const DeviceTensor& y,
                           const RowNorm& norm) {
  return layers::rowNorm(name, CUDNN_RMS_NORM, x, y, norm);
}

COURSE_INLINE Step attention(const std::string& name, const AttentionShape& shape,
                             const AttentionOperands& operands) {
  const auto& [q, k, v, o, stats, bias, queryLengths, keyLengths] = operands;
  if (queryLengths.has_value() != keyLengths.has_value() || (shape.padded() && !keyLengths))
    throw std::invalid_argument(name + ": padding needs the lengths of both queries and keys");
  Step step(name);
  const Descriptor queries = step.reads('q', q), keysT = step.reads('k', k.transposed());
  const Descriptor values = step.reads('v', v), output = step.writes('o', o);
  const auto addend = bias ? std::optional(step.reads('b', *bias)) : std::nullopt;
  Padding padding;
  if (keyLengths) padding = {step.reads('m', *queryLengths), step.reads('n', *keyLengths)};

  AttentionGraph graph(shape);
  const Descriptor scores =
      maskedScores(graph, scaledScores(graph, queries, keysT, padding), addend, padding);
  const Descriptor logSums =
      stats ? step.writes('l', *stats) : graph.edge(CUDNN_DATA_FLOAT, shape.stats());
  weightedValues(graph, softmaxWithStats(graph, scores, logSums, q.type()), values, output,
                 padding);
  graph.addTo(step);
  return step;
}

}  // namespace course
