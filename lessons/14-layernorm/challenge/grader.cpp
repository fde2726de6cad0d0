// Grades challenge 14.

#include "../../../common/challenge/trial.h"
#include "../../../common/cudnn/scalar.h"
#include "../../../common/reference/norms.h"

using namespace course;

Operations normOfEachHead(const Descriptor& epsilon, const Given& x, const Given& g,
                          const Given& y);

namespace {

void gradeOn(const Grading& grading, int64_t tokens, int64_t heads, int64_t dim) {
  ChallengeTrial trial(grading, formatted("%ld heads of %ld", heads, dim));
  const Given x = trial.input('x', CUDNN_DATA_HALF, packed({tokens, heads, dim}));
  const Given g = trial.input('g', x.type, packed({dim}));
  const Given y = trial.output('y', x.type, x.layout);
  const float epsilon = 1e-5F;
  trial.run(normOfEachHead(scalarTensor('e', 4), x, g, y), {Scalar('e', epsilon)});

  Array gain = trial.values(g);
  gain.dims = {1, 1, dim};
  const Norm norm = {.statistics = {tokens, heads, 1}, .epsilon = epsilon, .centred = false};
  trial.check(NormReference(norm, trial.values(x)).y(gain, {}), "norm_of_each_head",
              {{"epsilon", epsilon}});
}

void grade(const Grading& grading) {
  gradeOn(grading, 12, 4, 64);
  gradeOn(grading, 7, 3, 128);
}

}  // namespace

int main(int argc, char** argv) { return runChallenge("14-layernorm", argc, argv, grade); }
