// The definitions for layer_references.h.
#pragma once

#include "../../common/cudnn/core/inline.h"
#include "../../common/reference/activations.h"
#include "../../common/reference/matmul.h"
#include "../../common/run/dump_attributes.h"
#include "layer_references.h"

namespace course::gpt2 {

inline DeviceTensor firstRows(const DeviceTensor& matrix) {
  const Dims dims = {1, std::min<int64_t>(rowsOf(matrix), 32), columnsOf(matrix)};
  return matrix.view(matrix.name(), {dims, matrix.layout().strides});
}

inline bool readsUid(const Step& step, int64_t uid) {
  return std::ranges::count(step.inputs(), uid, &Step::Operand::uid) > 0;
}

// A kernel's UIDs count its inputs, and then its outputs.
enum EmbeddingUid : int64_t { kTokens, kTokenTable, kPositionTable, kEmbedded };

inline LayerReference embeddingReference(const Step& step) {
  const DeviceTensor output = firstRows(step.tensor(kEmbedded));
  const int64_t width = columnsOf(output);
  const Array ids = step.tensor(kTokens).read();
  Array ofTokens(output.dims()), ofPositions(output.dims());
  const auto copyRow = [&](const DeviceTensor& table, int64_t row, double* to) {
    std::ranges::copy(table.view("row", packed({width}), row * width).read().values, to);
  };
  for (int64_t row = 0; row < rowsOf(output); ++row) {
    copyRow(step.tensor(kTokenTable), int64_t(ids[row]), &ofTokens[row * width]);
    copyRow(step.tensor(kPositionTable), row % ids.dims[2], &ofPositions[row * width]);
  }
  return {output, plus(given(ofTokens), ofPositions)};
}

inline LayerReference linearLayerReference(const Step& step) {
  const DeviceTensor output = firstRows(step.tensor('y'));
  const Array x = firstRows(step.tensor('x')).read(), w = step.tensor('w').read();
  Expected expected = withinBound(matmulReference(x, w), kType, step.notes());
  if (!readsUid(step, 'b')) return {output, expected};  // the logits: too large a matrix to dump

  // No note says whether an epilogue works in fp32, so each of its inputs is charged a rounding.
  const bool hasResidual = readsUid(step, 'r'), hasGelu = step.name().ends_with("GELU");
  const Array bias = step.tensor('b').read();
  const Array residual = hasResidual ? firstRows(step.tensor('r')).read() : Array({1, 1, 1});
  expected = plus(storedAs(kType, expected), bias);
  if (hasResidual) expected = plus(storedAs(kType, expected), residual);
  if (hasGelu) expected = gelu(storedAs(kType, expected), Gelu::kTanh);
  return {.output = output,
          .expected = expected,
          .operation = "gpt2_linear",
          .attributes = {{"gelu", hasGelu}},
          .inputs = {{"x", x}, {"w", w}, {"bias", bias}, {"residual", residual}}};
}

inline LayerReference normLayerReference(const Step& step) {
  const auto rows = [&](int64_t uid) {  // the step has them as (rows, columns, 1, 1)
    const DeviceTensor& operand = step.tensor(uid);
    return firstRows(operand.reshaped({1, operand.dims()[0], operand.dims()[1]}));
  };
  const Array x = rows('x').read(), scale = rows('g').read(), bias = rows('b').read();
  return {.output = rows('y'),
          .expected = rowNorm(x).y(scale, bias),
          .operation = "gpt2_norm",
          .inputs = {{"x", x}, {"scale", scale}, {"bias", bias}}};
}

// A decoding step has the keys' lengths, 'n', where the prefill has a causal mask.
inline LayerReference attentionLayerReference(const Step& step) {
  const AttentionInputs in = {step.tensor('q').read(), step.tensor('k').transposed().read(),
                              step.tensor('v').read()};
  const Dims& dims = in.q.dims;
  AttentionShape shape = {
      .batch = dims[0], .heads = dims[1], .queries = dims[2], .keys = in.k.dims[2], .dim = dims[3]};
  if (readsUid(step, 'n')) {
    const Array keys = step.tensor('n').read();
    shape.keyLengths.assign(keys.values.begin(), keys.values.end());
    shape.queryLengths = Dims(size_t(shape.batch), shape.queries);
  } else {
    shape.causal = Causal::kTopLeft;
  }
  return {.output = step.tensor('o'),
          .expected = attentionReference(shape, in, kType).o,
          .operation = "attention",
          .outputName = "o",
          .attributes = attributesOf(shape),
          .inputs = {{"q", in.q}, {"k", in.k}, {"v", in.v}}};
}

COURSE_INLINE bool hasReference(const Step& step) {
  if (step.name() != "embedding") return !step.isKernel();
  return rowsOf(step.tensor(kEmbedded)) == elementCount(step.tensor(kTokens).dims());
}

COURSE_INLINE LayerReference referenceOf(const Step& step) {
  if (step.name() == "embedding") return embeddingReference(step);
  if (step.name() == "layer norm") return normLayerReference(step);
  if (step.name() == "attention") return attentionLayerReference(step);
  return linearLayerReference(step);
}

}  // namespace course::gpt2
