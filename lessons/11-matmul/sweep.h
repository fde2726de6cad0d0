// --sweep N: seeded random sizes, batches, types and forms.
#pragma once

#include "../../common/cases/shape_flags.h"
#include "../../common/cases/sweep_tally.h"
#include "../../common/reference/matmul.h"
#include "../../common/run/steps.h"

namespace course {

// Half are in eights, as tensor-core kernels want. One K in four is long enough to be split.
inline MatmulShape randomMatmulShape(Lcg& generator) {
  const int64_t unit = generator.below(2) == 0 ? 8 : 1;
  const auto upTo = [&](int64_t most) { return unit * (1 + generator.below(most / unit)); };
  return {upTo(160), upTo(160), upTo(generator.below(4) == 0 ? 2048 : 160)};
}

// Within the bound on random data, then exactly on ±1.
template <class Form, class Matmul>
void checkForm(Lesson& lesson, SweepTally& sweep, const Form& form, cudnnDataType_t type,
               const Matmul& matmul) {
  const DeviceTensor a = sweep.input("a", type, form.a, uniform(form.a.dims, kInputSeed));
  const DeviceTensor b = sweep.input("b", type, form.b, uniform(form.b.dims, kWeightSeed));
  const DeviceTensor c = lesson.output("c", type, form.c());
  Step step(form.name);
  step.add(matmul(step.reads('a', a), step.reads('b', b), step.writes('c', c), CUDNN_DATA_FLOAT));
  step = planned(lesson.target(), step);

  for (const bool onSigns : {false, true}) {
    if (onSigns) {
      a.write(signs(a.dims(), 1));
      b.write(signs(b.dims(), 2));
    }
    run(lesson, step);
    const Array aValues = a.read(), bValues = b.read();
    const DotProducts sums = matmulReference(aValues, bValues);
    const Checked checked =
        sweep.check(form.name + (onSigns ? " on ±1" : ""), c,
                    (onSigns ? exactly : withinBound)(sums, type, step.notes()));
    lesson.dump("matmul", {}, {{"a", aValues}, {"b", bValues}}, {{"c", checked}});
  }
}

// `formsOf` and `matmul` are the lesson's own functions, which is what the sweep tests. It draws
// only 16-bit types, as the lesson takes: on fp32 data the cuBLASLt engine of cuDNN 9.19 uses TF32,
// and has no note that says so.
template <class FormsOf, class Matmul>
void sweepMatmuls(Lesson& lesson, int64_t count, const FormsOf& formsOf, const Matmul& matmul) {
  SweepTally sweep(lesson);
  Lcg generator(kInputSeed);
  for (int64_t i = 0; i < count; ++i) {
    const int64_t batch = 1 + generator.below(5);
    const MatmulShape shape = randomMatmulShape(generator);
    const cudnnDataType_t type = generator.below(2) == 0 ? CUDNN_DATA_HALF : CUDNN_DATA_BFLOAT16;
    const auto forms = formsOf(batch, shape);
    const auto& form = forms[size_t(i) % forms.size()];
    const std::string flags = formatted("--batch %ld --mnk %ld,%ld,%ld --dtype %s", batch, shape.m,
                                        shape.n, shape.k, numberType(type).name());
    sweep.attempt(flags, type, [&] { checkForm(lesson, sweep, form, type, matmul); });
  }
  sweep.finish();
}

}  // namespace course
