// The definitions for attention_cases.h.
#pragma once

#include "../cases/integer_input.h"
#include "../cudnn/core/inline.h"
#include "attention_cases.h"

namespace course {

COURSE_INLINE AttentionInputs AttentionCase::values() const {
  if (!lowScores) return randomAttention(shape);
  const double centre = std::sqrt(120 / std::sqrt(double(shape.dim)));  // scale·D·centre² = 120
  return {uniform(shape.q(), kInputSeed, 0.25, centre),
          uniform(shape.kv(), kWeightSeed, 0.25, -centre), uniform(shape.kv(), 1)};
}

COURSE_INLINE Layout AttentionCase::biasLayout() const {
  Dims rounded = bias.dims;
  rounded[3] = (rounded[3] + 7) / 8 * 8;
  return {bias.dims, packed(rounded).strides};
}

COURSE_INLINE AttentionTensors AttentionCase::tensors(Lesson& lesson) const {
  const auto input = [&](const std::string& what, const Array& array, const Layout& layout) {
    return lesson.input(what + ", " + name, what == "bias" ? biasType : type, layout, array);
  };
  const AttentionInputs in = values();
  const Layout q = packed(shape.q()), kv = packed(shape.kv());
  const Layout k = keysInnermost ? transposed(packed(transposed(kv, 2, 3).dims), 2, 3) : kv;
  AttentionTensors layer = {shape, input("q", in.q, q), input("k", in.k, k), input("v", in.v, kv),
                            lesson.output("o", type, q)};
  if (statsType) layer.stats = lesson.output("statistics", *statsType, packed(shape.stats()));
  if (bias.size() > 0) {
    const Layout layout = biasLayout();
    Array rows({bias.dims[0], bias.dims[1], bias.dims[2], layout.strides[2]});  // gaps of 0
    forEachOffset(layout, 0, bias.size(), [&](int64_t i, int64_t at) { rows[at] = bias[i]; });
    layer.bias = input("bias", rows, packed(rows.dims)).view("bias", layout);
  }
  return layer;
}

COURSE_INLINE DeviceTensor AttentionCase::lengths(Lesson& lesson, const std::string& what,
                                                  const Dims& each) const {
  return integerInput(lesson, what + ", " + name, CUDNN_DATA_INT32, shape.lengths(), each);
}

COURSE_INLINE AttentionShape withCausal(AttentionShape shape, Causal causal, int64_t window) {
  shape.causal = causal;
  shape.window = window;
  return shape;
}

COURSE_INLINE AttentionShape withPadding(AttentionShape shape) {
  for (int64_t i = 0; i < shape.batch; ++i) {
    shape.queryLengths.push_back(shape.queries - shape.queries * 5 * i / (7 * shape.batch));
    shape.keyLengths.push_back(shape.keys - shape.keys * 5 * i / (7 * shape.batch));
  }
  return shape;
}

COURSE_INLINE AttentionShape withGroupedHeads(AttentionShape shape) {
  shape.kvHeads = shape.heads % 2 == 0 ? shape.heads / 2 : 1;
  return shape;
}

COURSE_INLINE std::vector<AttentionCase> maskCases(const AttentionShape& shape,
                                                   cudnnDataType_t type, int64_t window) {
  return {{"causal", withCausal(shape, Causal::kTopLeft), type},
          {"grouped heads", withGroupedHeads(withCausal(shape, Causal::kTopLeft)), type},
          {"bias", shape, type, uniform({1, shape.heads, shape.queries, shape.keys}, 2, 2)},
          {"causal, bottom right", withCausal(shape, Causal::kBottomRight), type},
          {"window", withCausal(shape, Causal::kTopLeft, window), type},
          {"padding", withPadding(shape), type}};
}

COURSE_INLINE Array additiveMask(const AttentionShape& shape, std::optional<int64_t> emptyRow) {
  Array mask({1, 1, shape.queries, shape.keys});
  for (int64_t i = 0; i < mask.size(); ++i) {
    if (i % shape.keys % 3 == 2 || i / shape.keys == emptyRow) mask[i] = -HUGE_VAL;
  }
  return mask;
}

COURSE_INLINE std::vector<AttentionCase> edgeCases(cudnnDataType_t type) {
  const auto causal = [](int64_t length, int64_t dim = 64) {
    return withCausal({2, 2, length, length, dim}, Causal::kTopLeft);
  };
  const AttentionShape small = {2, 2, 96, 96, 64}, wide = {2, 4, 128, 192, 64};
  const AttentionShape ragged = {1, 2, 704, 704, 64};  // five tiles of 128 keys, and half of one
  const Array mask = additiveMask(small);
  const auto refused = [](AttentionCase problem, const char* reason) {
    problem.refusedFor = reason;
    return problem;
  };
  return {
      refused({"fp32 inputs", small, CUDNN_DATA_FLOAT}, "takes fp16 or bf16"),
      refused({"head dimension 60", causal(96, 60), type}, "must be a multiple of 8"),
      refused(
          {.name = "fp16 statistics", .shape = small, .type = type, .statsType = CUDNN_DATA_HALF},
          "known fault statistics-type"),
      refused({.name = "K packed transposed", .shape = small, .type = type, .keysInnermost = true},
              "known fault attention-strides"),
      {"length 1", causal(1), type},
      {"fp32 mask", small, type, mask, CUDNN_DATA_FLOAT},
      {"length 261", causal(261), type},
      {"length 704", causal(704), type},
      {"head dimension 256", causal(96, 256), type},
      {"head dimension 264", causal(96, 264), type},
      {"head dimension 512", causal(96, 512), type},
      {"1 query, 261 keys", withCausal({2, 2, 1, 261, 64}, Causal::kBottomRight), type},
      {.name = "scores near -120, causal", .shape = causal(261), .type = type, .lowScores = true},
      {.name = "scores near -120, bias",
       .shape = ragged,
       .type = type,
       .bias = additiveMask(ragged),
       .lowScores = true},
      {"a fully masked row", small, type, additiveMask(small, 5)},
      {"window, bottom right", withCausal(wide, Causal::kBottomRight, 48), type},
      {"window, bottom right, padding", withPadding(withCausal(wide, Causal::kBottomRight, 48)),
       type}};
}

}  // namespace course
