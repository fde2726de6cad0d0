// The definitions for layer_checks.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "../reference/activations.h"
#include "../reference/matmul.h"
#include "../run/dump_attributes.h"
#include "layer_checks.h"
#include "reference.h"

namespace course::gpt2 {

inline DeviceTensor firstRows(const DeviceTensor& matrix) {
  const Dims dims = {1, std::min<int64_t>(rowsOf(matrix), 32), columnsOf(matrix)};
  return matrix.view(matrix.name(), {dims, matrix.layout().strides});
}

COURSE_INLINE Verification verifyEmbedding(const DeviceTensor& tokens,
                                           const Model<DeviceTensor>& model,
                                           const DeviceTensor& x) {
  const DeviceTensor output = firstRows(x);
  const int64_t width = columnsOf(x);
  const Array ids = tokens.read();
  Array ofTokens(output.dims()), ofPositions(output.dims());
  const auto copyRow = [&](const DeviceTensor& table, int64_t row, double* to) {
    std::ranges::copy(table.view("row", packed({width}), row * width).read().values, to);
  };
  for (int64_t row = 0; row < rowsOf(output); ++row) {
    copyRow(model.tokens, int64_t(ids[row]), &ofTokens[row * width]);
    copyRow(model.positions, row % columnsOf(tokens), &ofPositions[row * width]);
  }
  return {output, plus(given(ofTokens), ofPositions)};
}

COURSE_INLINE Verification verifyProduct(const DeviceTensor& a, const DeviceTensor& b,
                                         const DeviceTensor& c, const Epilogue& epilogue,
                                         const NumericalNotes& notes) {
  const Array x = firstRows(a).read(), w = b.read();
  Expected expected = withinBound(matmulReference(x, w), kType, notes);
  if (!epilogue.bias) return {firstRows(c), expected};  // the logits: too large a matrix to dump

  // No note says whether an epilogue works in fp32, so each of its inputs is charged a rounding.
  const Array bias = epilogue.bias->read();
  const Array residual =
      epilogue.residual ? firstRows(*epilogue.residual).read() : Array({1, 1, 1});
  expected = plus(storedAs(kType, expected), bias);
  if (epilogue.residual) expected = plus(storedAs(kType, expected), residual);
  if (epilogue.gelu) expected = gelu(storedAs(kType, expected), Gelu::kTanh);
  return {.output = firstRows(c),
          .expected = expected,
          .operation = "gpt2_linear",
          .attributes = {{"gelu", epilogue.gelu}},
          .inputs = {{"x", x}, {"w", w}, {"bias", bias}, {"residual", residual}}};
}

COURSE_INLINE Verification verifyNorm(const DeviceTensor& x, const Parameters& layer,
                                      const DeviceTensor& y) {
  const Array input = firstRows(x).read(), scale = layer.weights.read(), bias = layer.bias.read();
  return {.output = firstRows(y),
          .expected = rowNorm(input).y(scale, bias),
          .operation = "gpt2_norm",
          .inputs = {{"x", input}, {"scale", scale}, {"bias", bias}}};
}

COURSE_INLINE Verification verifyAttention(AttentionShape shape, const DeviceTensor& queries,
                                           const DeviceTensor& cache, const DeviceTensor& o,
                                           const std::optional<DeviceTensor>& lengths) {
  if (lengths) {
    const Array keys = lengths->read();
    shape.keyLengths.assign(keys.values.begin(), keys.values.end());
    shape.queryLengths = Dims(size_t(shape.batch), shape.queries);
  }
  const AttentionInputs in = {headsOf(queries, shape.q(), kQ).read(),
                              headsOf(cache, shape.kv(), kK).read(),
                              headsOf(cache, shape.kv(), kV).read()};
  return {.output = headsOf(o, shape.q()),
          .expected = attentionReference(shape, in, kType).o,
          .operation = "attention",
          .outputName = "o",
          .attributes = attributesOf(shape),
          .inputs = {{"q", in.q}, {"k", in.k}, {"v", in.v}}};
}

}  // namespace course::gpt2
