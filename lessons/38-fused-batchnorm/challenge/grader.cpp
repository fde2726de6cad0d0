// Grades challenge 38.

#include "../../../common/challenge/trial.h"
#include "../../../common/reference/expected.h"

using namespace course;

Operations joined(const Given& x, const Given& g, const Given& h, const Given& z, const Given& p,
                  const Given& q, const Given& y);

namespace {

void gradeOn(const Grading& grading, const std::string& name, const Dims& dims) {
  ChallengeTrial trial(grading, name);
  const Layout channels = nhwc({1, dims[1], 1, 1});
  const Given x = trial.input('x', CUDNN_DATA_HALF, nhwc(dims));
  const Given g = trial.input('g', x.type, channels), h = trial.input('h', x.type, channels);
  const Given z = trial.input('z', x.type, x.layout);
  const Given p = trial.input('p', x.type, channels), q = trial.input('q', x.type, channels);
  const Given y = trial.output('y', x.type, x.layout);
  trial.run(joined(x, g, h, z, p, q, y));

  const auto sumAt = [&](const Index& at) {
    const auto of = [&](const Given& input) { return trial.values(input).at(at); };
    Bounded sum = {0, 0};
    for (const double term : {of(g) * of(x), of(h), of(p) * of(z), of(q)})
      sum = {sum.value + term, sum.error + 4 * kEpsilon * std::abs(term)};
    return sum;
  };
  trial.check(relu(expect({dims, {}}, "a = 4·ε·Σ|the four terms|", sumAt)), "normed_join");
}

void grade(const Grading& grading) {
  gradeOn(grading, "two images", {2, 32, 8, 8});
  gradeOn(grading, "five images", {5, 64, 7, 7});
}

}  // namespace

int main(int argc, char** argv) { return runChallenge("38-fused-batchnorm", argc, argv, grade); }
