// The definitions for pooling_sweep.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "../cudnn/graph.h"
#include "../cudnn/pooling_backward.h"
#include "../reference/pooling.h"
#include "pooling_sweep.h"

namespace course {

// Small and always valid. Half have channels in eights, as vectorized kernels want.
COURSE_INLINE PoolingProblem randomPooling(Lcg& generator) {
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

// Both passes, on the inputs that the lesson uses for the same flags.
COURSE_INLINE void checkPoolingPasses(Lesson& lesson, const Target& target, SweepTally& sweep,
                                      const PoolingProblem& problem, const PoolingKind& kind) {
  const auto& [shape, type, layout] = problem;
  const BoundTensor x = {'x', lesson.output("x", type, layout(shape.x))};
  const BoundTensor y = {'y', lesson.output("y", type, layout(shape.y()))};
  const BoundTensor index = {'i',
                             lesson.output("index", poolingIndexType(shape), layout(shape.y()))};
  const BoundTensor dy = {'Y', lesson.output("dy", type, layout(shape.y()))};
  const BoundTensor dx = {'X', lesson.output("dx", type, layout(shape.x))};
  x.tensor.write(uniform(shape.x, kInputSeed));
  dy.tensor.write(uniform(shape.y(), 1));
  const Array input = x.tensor.read(), gradient = dy.tensor.read();

  const auto check = [&](const DeviceTensor& output, const Expected& expected) {
    const Checked checked = sweep.check(output.name() + " of " + kind.name, output, expected);
    dumpPooling(lesson, problem.shape, kind, {{"x", input}, {"dy", gradient}},
                {{output.name(), checked}});
  };

  const Descriptor math = poolingMath(shape, kind.mode);
  const Descriptor forward =
      operationGraph(target, {poolingForward(math, describe(x), describe(y))});
  BoundPlan(lesson, target, firstPlan(target, forward), {x}, {y}).run();
  check(y.tensor, kind.isMax() ? maxPoolReference(shape, input)
                               : averagePoolReference(shape, input, kind.countPadding));

  SavedByPooling saved;
  std::vector<BoundTensor> inputs = {dy};
  if (!problem.channelsLast()) {
    saved = {.x = describe(x), .y = describe(y)};
    inputs.insert(inputs.end(), {x, y});
  } else if (kind.isMax()) {
    const Descriptor saving =
        poolingForwardWithIndex(math, describe(x), describe(y), describe(index));
    planStage(lesson, target, {"index", {saving}, {x}, {y, index}}).run();
    check(index.tensor, maxPoolIndexReference(shape, input));
    saved = {.index = describe(index)};
    inputs.push_back(index);
  }
  const Descriptor backward = poolingBackward(math, describe(dy), describe(dx), saved);
  planStage(lesson, target, {"dx", {backward}, inputs, {dx}}).run();
  check(dx.tensor, kind.isMax() ? maxPoolBackwardReference(shape, input, gradient)
                                : averagePoolBackwardReference(shape, gradient, kind.countPadding));
}

COURSE_INLINE void sweepPooling(Lesson& lesson, const Target& target, int64_t count,
                                const std::vector<PoolingKind>& kinds) {
  Lcg generator(kInputSeed);
  SweepTally sweep(lesson);
  for (int64_t i = 0; i < count; ++i) {
    const PoolingProblem problem = randomPooling(generator);
    const PoolingKind& kind = kinds[size_t(i) % kinds.size()];
    sweep.attempt(flagsOf(problem), problem.type,
                  [&] { checkPoolingPasses(lesson, target, sweep, problem, kind); });
  }
  sweep.finish();
}

}  // namespace course
