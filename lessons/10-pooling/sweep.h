// --sweep: seeded random poolings, forward and backward, through the library's descriptors.
#pragma once

#include "../../common/cases/sweep_tally.h"
#include "../../common/cudnn/pooling_backward.h"
#include "../../common/reference/pooling.h"
#include "../../common/run/dump_attributes.h"
#include "../../common/run/steps.h"
#include "pooling_problem.h"

namespace course {

// Small and always valid. Half have channels in eights, as vectorized kernels want.
inline PoolingProblem randomPooling(Lcg& generator) {
  const auto upTo = [&](int64_t most) { return 1 + generator.below(most); };
  const int64_t unit = upTo(2) == 1 ? 8 : 1;
  PoolingShape shape = {.x = {upTo(3), unit * upTo(5)}, .window = {}, .stride = {}, .pad = {}};
  for (int axis = 0; axis < 2; ++axis) {
    const int64_t window = upTo(5), pad = generator.below(window / 2 + 1);
    shape.window.push_back(window);
    shape.stride.push_back(upTo(4));
    shape.pad.push_back(pad);
    shape.x.push_back(std::max<int64_t>(1, window - 2 * pad) + generator.below(12));
  }
  const std::array types = {CUDNN_DATA_HALF, CUDNN_DATA_BFLOAT16, CUDNN_DATA_FLOAT};
  return {shape, types[size_t(generator.below(3))], upTo(2) == 1 ? nhwc : packed};
}

// As flags, so that a problem can be run again by itself.
inline std::string flagsOf(const PoolingProblem& problem) {
  const auto& [x, window, stride, pad] = problem.shape;
  return formatted(
      "--x %ld,%ld,%ld,%ld --window %ld,%ld --stride %ld,%ld --pad %ld,%ld --dtype %s --layout %s",
      x[0], x[1], x[2], x[3], window[0], window[1], stride[0], stride[1], pad[0], pad[1],
      numberType(problem.type).name(), problem.layout == nhwc ? "nhwc" : "nchw");
}

// Both passes, on the inputs that the lesson uses for the same flags.
inline void checkPoolingPasses(Lesson& lesson, SweepTally& sweep, const PoolingProblem& problem,
                               const PoolingKind& kind) {
  const auto& [shape, type, layout] = problem;
  const DeviceTensor x = sweep.input("x", type, layout(shape.x), uniform(shape.x, kInputSeed));
  const DeviceTensor dy = sweep.input("dy", type, layout(shape.y()), uniform(shape.y(), 1));
  const DeviceTensor y = lesson.output("y", type, dy.layout());
  const DeviceTensor dx = lesson.output("dx", type, x.layout());
  const Array input = x.read(), gradient = dy.read();
  const Attributes attributes =
      kind.isMax() ? attributesOf(shape) : attributesOf(shape, kind.countPadding);

  const auto runAndCheck = [&](const Step& step, const DeviceTensor& output,
                               const Expected& expected) {
    run(lesson, planned(lesson.target(), step));
    const Checked checked = sweep.check(output.name() + " of " + kind.name, output, expected);
    lesson.dump(kind.isMax() ? "max_pool" : "average_pool", attributes,
                {{"x", input}, {"dy", gradient}}, {{output.name(), checked}});
  };

  const Descriptor math = poolingMath(shape, kind.mode);
  Step forward("forward");
  forward.add(poolingForward(math, forward.reads('x', x), forward.writes('y', y)));
  runAndCheck(forward, y,
              kind.isMax() ? maxPoolReference(shape, input)
                           : averagePoolReference(shape, input, kind.countPadding));

  Step backward("backward");
  SavedByPooling saved;
  if (!problem.channelsLast()) {
    saved = {.x = backward.reads('x', x), .y = backward.reads('y', y)};
  } else if (kind.isMax()) {
    const DeviceTensor index = lesson.output("index", poolingIndexType(shape), y.layout());
    Step saving("forward with index");
    saving.add(poolingForwardWithIndex(math, saving.reads('x', x), saving.writes('y', y),
                                       saving.writes('i', index)));
    runAndCheck(saving, index, maxPoolIndexReference(shape, input));
    saved = {.index = backward.reads('i', index)};
  }
  backward.add(poolingBackward(math, backward.reads('Y', dy), backward.writes('X', dx), saved));
  runAndCheck(backward, dx,
              kind.isMax() ? maxPoolBackwardReference(shape, input, gradient)
                           : averagePoolBackwardReference(shape, gradient, kind.countPadding));
}

// Each problem takes one of `kinds`. A failure prints its problem's flags, and the sweep goes on.
inline void sweepPooling(Lesson& lesson, int64_t count, const std::vector<PoolingKind>& kinds) {
  Lcg generator(kInputSeed);
  SweepTally sweep(lesson);
  for (int64_t i = 0; i < count; ++i) {
    const PoolingProblem problem = randomPooling(generator);
    const PoolingKind& kind = kinds[size_t(i) % kinds.size()];
    sweep.attempt(flagsOf(problem), problem.type,
                  [&] { checkPoolingPasses(lesson, sweep, problem, kind); });
  }
  sweep.finish();
}

}  // namespace course
