// The definitions for matmul_sweep.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "matmul_sweep.h"

namespace course {

namespace matmul_sweep {

// Half are in eights, as tensor-core kernels want. One K in four is long enough to be split.
COURSE_INLINE MatmulShape randomShape(Lcg& generator) {
  const int64_t unit = generator.below(2) == 0 ? 8 : 1;
  const auto upTo = [&](int64_t most) { return unit * (1 + generator.below(most / unit)); };
  return {upTo(160), upTo(160), upTo(generator.below(4) == 0 ? 2048 : 160)};
}

// Within the bound on random data, then exactly on ±1.
COURSE_INLINE void check(Lesson& lesson, const Target& target, SweepTally& sweep,
                         const MatmulUnderTest& tested, const MatmulForm& form,
                         cudnnDataType_t type) {
  const DeviceTensor a = sweep.input("a", type, form.a, uniform(form.a.dims, kInputSeed));
  const DeviceTensor b = sweep.input("b", type, form.b, uniform(form.b.dims, kWeightSeed));
  const DeviceTensor c = lesson.output("c", type, form.c());
  const BoundTensor left = {'a', a}, right = {'b', b}, product = {'c', c};
  const Descriptor graph = operationGraph(
      target,
      {tested.operation(describe(left), describe(right), describe(product), CUDNN_DATA_FLOAT)});
  const Plan plan = firstPlan(target, graph);
  const BoundPlan bound(lesson, target, plan, {left, right}, {product});

  for (const bool onSigns : {false, true}) {
    if (onSigns) {
      a.write(signs(a.dims(), 1));
      b.write(signs(b.dims(), 2));
    }
    bound.run();
    const Array aValues = a.read(), bValues = b.read();
    const DotProducts sums = matmulReference(aValues, bValues);
    const Checked checked =
        sweep.check(form.name + (onSigns ? " on ±1" : ""), c,
                    (onSigns ? exactly : withinBound)(sums, type, bound.notes()));
    lesson.dump("matmul", {}, {{"a", aValues}, {"b", bValues}}, {{"c", checked}});
  }
}

}  // namespace matmul_sweep

COURSE_INLINE void sweepMatmuls(Lesson& lesson, const Target& target, int64_t count,
                                const MatmulUnderTest& tested) {
  SweepTally sweep(lesson);
  Lcg generator(kInputSeed);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t batch = 1 + generator.below(5);
    const MatmulShape shape = matmul_sweep::randomShape(generator);
    const cudnnDataType_t type = generator.below(2) == 0 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16;
    const std::vector<MatmulForm> forms = tested.forms(batch, shape);
    const MatmulForm& form = forms[size_t(i) % forms.size()];
    const std::string flags = formatted("--batch %ld --mnk %ld,%ld,%ld --dtype %s", batch, shape.m,
                                        shape.n, shape.k, numberType(type).name());
    sweep.attempt(flags, type,
                  [&] { matmul_sweep::check(lesson, target, sweep, tested, form, type); });
  }
  sweep.finish();
}

}  // namespace course
