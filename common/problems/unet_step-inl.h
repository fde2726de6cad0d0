// The definitions for unet_step.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "../reference/block_steps.h"
#include "../reference/norms.h"
#include "unet_step.h"

namespace course {

inline DeviceTensor onesOf(Lesson& lesson, const std::string& name, const Dims& dims) {
  return lesson.input(name, kVisionType, packed(dims), Array(dims, 1));
}

// Each channel has a level of its own, so that statistics over the wrong channels show.
inline Array channelsAtLevels(const Dims& dims) {
  Array values = uniform(dims, kInputSeed);
  const Array levels = uniform({dims[0], dims[1], 1, 1}, kWeightSeed, 2);
  for (int64_t i = 0; i < values.size(); ++i) values[i] += levels[i / (dims[2] * dims[3])];
  return values;
}

inline DeviceTensor forEachPicture(Lesson& lesson, const std::string& name, int64_t pictures,
                                   const Array& perChannel) {
  Array copies({pictures, perChannel.size(), 1, 1});
  for (int64_t i = 0; i < copies.size(); ++i) copies[i] = perChannel[i % perChannel.size()];
  return lesson.input(name, CUDNN_DATA_FLOAT, packed(copies.dims), copies);
}

COURSE_INLINE UNetStep::UNetStep(Lesson& lesson, const Dims& input, int64_t groups)
    : groups(groups),
      x(lesson.input("step's x", kVisionType, packed(input), channelsAtLevels(input))),
      doubled(lesson.output("doubled", kVisionType,
                            packed({input[0], input[1], 2 * input[2], 2 * input[3]}))),
      normed(lesson.output("normed", kVisionType, doubled.layout())),
      y(lesson.output("y", kVisionType, doubled.layout())),
      filterOfOnes(onesOf(lesson, "filter of ones", {input[1], 1, 2, 2})),
      rowOfOnes(
          onesOf(lesson, "row of ones", {1, 4 * input[1] / groups * input[2] * input[3], 1, 1})),
      scale(forEachPicture(lesson, "scale", input[0], uniform({input[1]}, 1, 0.5, 1))),
      bias(forEachPicture(lesson, "bias", input[0], uniform({input[1]}, 2))) {}

COURSE_INLINE void UNetStep::check(Lesson& lesson) const {
  const Layout ofFirst = packed({1, x.dims()[1], 1, 1});
  const Array input = x.read();
  const Array factors = scale.view("scale", ofFirst).read();
  const Array shifts = bias.view("bias", ofFirst).read();
  Array copies(y.dims());
  parallelFor(copies.size(), [&](int64_t i) {
    const Index at = indexOf(i, copies.dims);
    copies[i] = input.at({at[0], at[1], at[2] / 2, at[3] / 2});
  });
  Expected exact = given(copies);
  exact.exact = true;
  exact.derivation = {"none: each output is a copy of one input"};
  const Checked upsampled = lesson.check("upsampling", doubled, exact);

  // The reference sees (N, G, C/G, H·W), which is the same elements in the same order.
  const Dims& dims = y.dims();
  copies.dims = {dims[0], groups, dims[1] / groups, dims[2] * dims[3]};
  Expected normal =
      NormReference({{dims[0], groups, 1, 1}, epsilon}, copies).y(Array({1, 1, 1, 1}, 1), {});
  normal.sample.dims = dims;
  const Expected stored = storedAs(kVisionType, std::move(normal));
  const Expected perChannel = expect(stored.sample, "", [&](const Index& at) {
    return Bounded{factors.at(at), 0};
  });
  const Checked checked =
      lesson.check("U-Net step", y, siluOf(plus(productOf(stored, perChannel), shifts)));
  lesson.dump("unet_step", {{"groups", groups}, {"epsilon", epsilon}},
              {{"x", input}, {"scale", factors}, {"bias", shifts}},
              {{"doubled", upsampled}, {"y", checked}});
}

}  // namespace course
