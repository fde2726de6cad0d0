// The definitions for training_checks.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "../reference/block_steps.h"
#include "../support/table.h"
#include "training_checks.h"

namespace course::gpt2 {

COURSE_INLINE TrainingJudge::TrainingJudge(Lesson& lesson, const Training& training,
                                           const Checkpoint& start, const Examples& examples)
    : lesson_(&lesson),
      training_(&training),
      examples_(examples),
      targets_(examples.targets.begin(), examples.targets.end()),
      start_(flatArray(start.weights)) {
  const int64_t length = start.shape.context;
  for (auto first = examples.tokens.begin(); first != examples.tokens.end(); first += length)
    sequences_.emplace_back(first, first + length);
  beforeUpdate_ = {start_, Array(start_.dims), Array(start_.dims)};
}

// The way back rounds about as often as the way there. An element of a matrix sums products of one
// output's gradients and one input's values, so its error grows with its row and with its column.
inline Expected gradientBudget(const Array& truth, const Shape& shape) {
  const int64_t rows = truth.dims[1], columns = truth.dims[2];
  Expected expected =
      withinBudget({truth.dims, {}}, truth.values, 2 * forwardRoundings(shape), kType);
  if (rows == 1) return expected;
  Array ofRows({1, rows, 1}), ofColumns({1, 1, columns});  // mean squares, as is `ofAll`
  double ofAll = 0;
  for (int64_t i = 0; i < truth.size(); ++i) {
    const double square = truth[i] * truth[i];
    ofRows[i / columns] += square / double(columns);
    ofColumns[i % columns] += square / double(rows);
    ofAll += square / double(truth.size());
  }
  return propagate(expected, "in a matrix: a *= max(1, rms(row)·rms(column) / rms(ref)²)",
                   [&](Bounded even, const Index& at) -> Bounded {
                     const double size = std::sqrt(ofRows.at(at) * ofColumns.at(at)) / ofAll;
                     return {even.value, even.error * std::max(1.0, size)};
                   });
}

COURSE_INLINE void TrainingJudge::checkGradients() {
  const Shape& shape = training_->sizes.shape;
  const Array truth = gradientReference(shape, start_, sequences_, targets_).gradient;
  Table table("Each gradient", {"parameter", "error/tolerance"});
  for (const Slot& slot : everySlot(shape)) {
    const Expected expected = gradientBudget(readerOf(truth.values)(slot), shape);
    const std::string label = "gradient of " + slot.name;
    gradients_.push_back(lesson_->checkQuietly(label, training_->gradients.at(slot), expected));
    table.add({slot.name, cell(gradients_.back().comparison.worstRatio, "%.3f")});
  }
  lesson_->printOnce("tolerance: " +
                     joined(gradients_.front().expected.derivation, "\n           "));
  table.print();
  const auto held = [](const Checked& each) { return each.comparison.held(); };
  lesson_->require(std::ranges::all_of(gradients_, held), "every gradient is within its budget");
}

COURSE_INLINE AdamState TrainingJudge::optimizerState() const {
  const Checkpoint now = training_->optimizer.save();
  return {flatArray(now.weights), flatArray(now.means), flatArray(now.squares)};
}

COURSE_INLINE void TrainingJudge::checkSteps(const Program& program, int64_t steps) {
  const Shape& shape = training_->sizes.shape;
  AdamState truth = beforeUpdate_;
  Array found({steps});
  Expected expected = {{found.dims, {}}, {}, {"a budget: a = u·(|ref| + the loss's fall so far)"}};
  double firstLoss = 0;
  for (int64_t step = 0; step < steps; ++step) {
    if (step > 0) {
      beforeUpdate_ = optimizerState();
      training_->feed(examples_, Schedule::at(step, kCheckedRate));
      program.launch();
    }
    found[step] = training_->optimizer.totals().loss;
    const auto [loss, gradient] = gradientReference(shape, truth.weights, sequences_, targets_);
    adamWReference(shape, truth, gradient, step, kCheckedRate);
    if (step == 0) firstLoss = loss;
    const double fall = std::abs(firstLoss - loss);  // later steps inherit each one's error
    expected.elements.push_back({loss, numberType(kType).roundoff * (loss + fall)});
  }
  const DeviceTensor losses = lesson_->output("losses", CUDNN_DATA_FLOAT, packed(found.dims));
  losses.write(found);
  std::printf("in %ld steps the loss goes from %.4f to %.4f\n", steps, found[0], found[steps - 1]);
  losses_ = lesson_->check("losses", losses, expected);

  lastGradient_ = training_->gradients.flat.read();
  AdamState state = beforeUpdate_;
  Expected updated = adamWReference(shape, state, lastGradient_, steps - 1, kCheckedRate);
  updated.fromResults = true;
  update_ = lesson_->check("AdamW", training_->optimizer.master, updated);
}

COURSE_INLINE void TrainingJudge::dump() const {
  const auto& [layers, width, heads, context, vocabulary] = training_->sizes.shape;
  const Attribute shape = {"shape", Dims{layers, width, heads, context, vocabulary}};
  const Attribute rate = {"rate", kCheckedRate}, steps = {"steps", losses_.expected.sample.size()};
  const Array tokens = flatArray(examples_.tokens), targets = flatArray(targets_);
  const std::vector<DumpedInput> inputs = {
      {"weights", start_}, {"tokens", tokens}, {"targets", targets}};

  std::vector<DumpedOutput> gradients;
  for (const Slot& slot : everySlot(training_->sizes.shape))
    gradients.push_back({slot.name, gradients_[gradients.size()]});
  lesson_->dump("gpt2_gradients", {shape}, inputs, gradients);
  lesson_->dump("gpt2_training", {shape, rate, steps}, inputs, {{"losses", losses_}});
  const auto& [weights, means, squares] = beforeUpdate_;
  lesson_->dump(
      "gpt2_adamw", {shape, rate, steps},
      {{"weights", weights}, {"means", means}, {"squares", squares}, {"gradient", lastGradient_}},
      {{"weights", update_}});
}

}  // namespace course::gpt2
