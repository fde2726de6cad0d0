// What a step should have written for the batch's last clip, from the inputs that it really had.
// docs/tolerances/whisper.md has the bounds.
#pragma once

#include "../../common/run/dump_attributes.h"
#include "encoder_reference.h"

namespace course::whisper {

struct StepReference {
  DeviceTensor output;  // the part that is compared
  Expected expected;
  std::optional<Expected> beforeGelu = {};  // if the step ends with one

  // For the cross-check.
  std::string operation;
  Attributes attributes = {};
  std::map<std::string, Array> inputs;
  std::string outputName = "y";
};

// Of a tensor whose first axis is the batch.
inline DeviceTensor lastClip(const DeviceTensor& tensor) {
  Layout clip = tensor.layout();
  const int64_t earlier = std::exchange(clip.dims[0], 1) - 1;
  return tensor.view(tensor.name(), clip, earlier * clip.strides[0]);
}

// The same of a packed tensor with a row for each token of each clip, as (1, tokens, columns).
inline DeviceTensor lastClip(const DeviceTensor& rows, const Activations& a) {
  const int64_t columns = elementCount(rows.dims()) / (a.batch * a.tokens);
  return lastClip(rows.reshaped({a.batch, a.tokens, columns}));
}

// 25 of a clip's tokens, evenly spaced up to its last. They run along the last axis but one.
inline DeviceTensor someTokens(const DeviceTensor& clip) {
  constexpr int64_t kSampled = 25;
  Layout layout = clip.layout();
  const size_t axis = layout.dims.size() - 2;
  const int64_t spacing = std::exchange(layout.dims[axis], kSampled) / kSampled;
  const int64_t first = (spacing - 1) * layout.strides[axis];
  layout.strides[axis] *= spacing;
  return clip.view(clip.name(), layout, first);
}

inline bool readsUid(const Step& step, int64_t uid) {
  return std::ranges::count(step.inputs(), uid, &Step::Operand::uid) > 0;
}

// No note says whether an epilogue works in fp32, so each of its inputs is charged a rounding.
inline Expected roundedPlus(const Expected& sum, const Array& addend) {
  return plus(storedAs(kType, sum), addend);
}

inline StepReference convolutionStepReference(const Step& step) {
  const DeviceTensor output = lastClip(step.tensor('y'));
  const Array x = lastClip(step.tensor('x')).read(), w = step.tensor('w').read();
  const Array bias = step.tensor('b').read();
  const int64_t stride = x.dims[3] / output.dims()[3];
  const ConvolutionShape shape = {
      .x = x.dims, .w = w.dims, .prePad = {0, 1}, .stride = {1, stride}};
  const Expected sums = withinBound(convolutionReference(shape, x, w), kType, step.notes());
  StepReference reference = {.output = output,
                             .expected = gelu(storedAs(kType, roundedPlus(sums, bias))),
                             .operation = "whisper_convolution",
                             .attributes = {{"stride", stride}},
                             .inputs = {{"x", x}, {"w", w}, {"bias", bias}}};
  if (readsUid(step, 'p')) {
    const Array positions = lastClip(step.tensor('p')).read();
    reference.expected = roundedPlus(reference.expected, positions);
    reference.inputs["positions"] = positions;
  }
  return reference;
}

inline StepReference linearStepReference(const Step& step, const Activations& a) {
  const auto sampled = [&](int64_t uid) { return someTokens(lastClip(step.tensor(uid), a)); };
  const Array x = sampled('x').read(), w = step.tensor('w').read(), bias = step.tensor('b').read();
  const Expected sums = withinBound(matmulReference(x, w), kType, step.notes());
  const bool hasGelu = step.name().ends_with("GELU");
  StepReference reference = {.output = sampled('y'),
                             .expected = roundedPlus(sums, bias),
                             .operation = "whisper_linear",
                             .attributes = {{"gelu", hasGelu}},
                             .inputs = {{"x", x}, {"w", w}, {"bias", bias}}};
  if (readsUid(step, 'r')) {
    const Array residual = sampled('r').read();
    reference.expected = roundedPlus(reference.expected, residual);
    reference.inputs["residual"] = residual;
  }
  if (hasGelu) {
    reference.beforeGelu = reference.expected;
    reference.expected = gelu(storedAs(kType, reference.expected));
  }
  return reference;
}

// Of every token, since the decoder reads the final norm's output from the dump.
inline StepReference normStepReference(const Step& step, const Activations& a) {
  const Array x = lastClip(step.tensor('x'), a).read();
  const Array scale = step.tensor('g').reshaped({1, 1, kWidth}).read();
  const Array bias = step.tensor('b').reshaped({1, 1, kWidth}).read();
  const NormReference rows({{1, a.tokens, 1}, float64::kNormEpsilon}, x);
  return {.output = lastClip(step.tensor('y'), a),
          .expected = rows.y(scale, bias),
          .operation = "whisper_norm",
          .inputs = {{"x", x}, {"scale", scale}, {"bias", bias}}};
}

inline StepReference attentionStepReference(const Step& step, const Activations& a) {
  const AttentionInputs in = {someTokens(lastClip(step.tensor('q'))).read(),
                              lastClip(step.tensor('k')).read(), lastClip(step.tensor('v')).read()};
  const AttentionShape shape = {1, kHeads, in.q.dims[2], a.tokens, kWidth / kHeads};
  return {.output = someTokens(lastClip(step.tensor('o'))),
          .expected = attentionReference(shape, in, kType).o,
          .operation = "attention",
          .attributes = attributesOf(shape),
          .inputs = {{"q", in.q}, {"k", in.k}, {"v", in.v}},
          .outputName = "o"};
}

inline StepReference referenceOf(const Step& step, const Activations& a) {
  if (step.name().starts_with("conv")) return convolutionStepReference(step);
  if (step.name().ends_with("norm")) return normStepReference(step, a);
  if (step.name() == "attention") return attentionStepReference(step, a);
  return linearStepReference(step, a);
}

}  // namespace course::whisper
