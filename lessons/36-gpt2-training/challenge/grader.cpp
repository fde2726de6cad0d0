// Grades challenge 36.

#include "../../../common/challenge/trial.h"
#include "../../../common/reference/block_steps.h"
#include "../../../common/reference/matmul.h"

using namespace course;

Operations accumulatedGradient(const Given& x, const Given& g, const Given& s, const Given& y);

namespace {

void gradeOn(const Grading& grading, int64_t tokens, int64_t n, int64_t k) {
  ChallengeTrial trial(grading, formatted("T = %ld, N = %ld, K = %ld", tokens, n, k));
  const Given x = trial.input('x', CUDNN_DATA_HALF, packed({1, tokens, k}));
  const Given g = trial.input('g', x.type, packed({1, tokens, n}));
  const Given s = trial.input('s', CUDNN_DATA_FLOAT, packed({1, n, k}), 8);
  const Given y = trial.output('y', s.type, s.layout);
  const NumericalNotes notes = trial.run(accumulatedGradient(x, g, s, y));
  const DotProducts sums = matmulReference(transposed(trial.values(g)), trial.values(x));
  trial.check(plus(withinBound(sums, x.type, notes), trial.values(s)), "accumulated_gradient");
}

void grade(const Grading& grading) {
  gradeOn(grading, 64, 64, 64);
  gradeOn(grading, 200, 40, 96);
}

}  // namespace

int main(int argc, char** argv) { return runChallenge("36-gpt2-training", argc, argv, grade); }
