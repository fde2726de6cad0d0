// Grades challenge 17.

#include "../../../common/challenge/attention_trial.h"

using namespace course;

Descriptor prefixMask(AttentionGraph& graph, const Descriptor& s, const Descriptor& prefix);

namespace {

Array maskOf(const Array& prefixes, int64_t length) {
  Array mask({prefixes.dims[0], 1, length, length});
  for (int64_t i = 0; i < mask.size(); ++i) {
    const Index at = indexOf(i, mask.dims);
    const int64_t query = at[2], key = at[3];
    if (key > query && double(key) >= prefixes.at(at)) mask[i] = -HUGE_VAL;
  }
  return mask;
}

void gradeOn(const Grading& grading, int64_t length, const Dims& prompts) {
  const AttentionShape shape = {std::ssize(prompts), 2, length, length, 64};
  Array prefixes(shape.stats());
  for (int64_t i = 0; i < prefixes.size(); ++i)
    prefixes[i] = double(prompts[size_t(i / (shape.heads * length))]);
  ChallengeTrial trial(grading, "prompts of " + toString(prompts));
  AttentionTrial attention(trial, shape);
  const Given p = trial.input('p', CUDNN_DATA_INT32, packed(prefixes.dims), prefixes);
  attention.run(prefixMask(attention.graph(), attention.scores(), describe(p)));
  attention.check(maskOf(prefixes, length), "prefix_attention");
}

void grade(const Grading& grading) {
  gradeOn(grading, 64, {5, 20});
  gradeOn(grading, 256, {0, 150, 256});
}

}  // namespace

int main(int argc, char** argv) { return runChallenge("17-attention-masks", argc, argv, grade); }
