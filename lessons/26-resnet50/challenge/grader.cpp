// Grades challenge 26.

#include "../../../common/challenge/trial.h"
#include "../../../common/reference/block_steps.h"
#include "../../../common/reference/convolution.h"

using namespace course;

Operations gatedExpansion(const Given& x, const Given& w, const Given& b, const Given& g,
                          const Given& z, const Given& y);

namespace {

void gradeOn(const Grading& grading, const std::string& name, const ConvolutionShape& shape) {
  ChallengeTrial trial(grading, name);
  const Given x = trial.input('x', CUDNN_DATA_HALF, nhwc(shape.x));
  const Given w = trial.input('w', x.type, nhwc(shape.w));
  const Given b = trial.input('b', x.type, nhwc(shape.bias()));
  const Given g = trial.input('g', x.type, b.layout);
  const Given z = trial.input('z', x.type, nhwc(shape.y()));
  const Given y = trial.output('y', x.type, z.layout);
  const NumericalNotes notes = trial.run(gatedExpansion(x, w, b, g, z, y));

  const DotProducts sums = convolutionReference(shape, trial.values(x), trial.values(w));
  const Expected biased = plus(withinBound(sums, x.type, notes), trial.values(b));
  const Expected gated = productOf(biased, trial.broadcast(g));
  trial.check(relu(plus(gated, trial.values(z))), "gated_expansion");
}

void grade(const Grading& grading) {
  grading.lesson.needs(kAmpere, "a gate in an epilogue needs Ampere");
  gradeOn(grading, "two images", {.x = {2, 16, 8, 8}, .w = {64, 16, 1, 1}});
  gradeOn(grading, "five images", {.x = {5, 32, 7, 7}, .w = {128, 32, 1, 1}});
}

}  // namespace

int main(int argc, char** argv) { return runChallenge("26-resnet50", argc, argv, grade); }
