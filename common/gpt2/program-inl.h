// The definitions for program.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "../run/steps.h"
#include "../support/table.h"
#include "program.h"

namespace course::gpt2 {

COURSE_INLINE Program::Program(Planner& planner, Steps steps)
    : planner_(&planner), steps_(std::move(steps)) {
  const Gpu& gpu = planner.lesson().gpu();
  for (size_t i = 0; i < steps_.size(); ++i) {
    const Step& step = steps_[i];
    plans_.push_back(step.kernel ? std::nullopt : std::optional(planner.ready(step)));
    if (gpu.present() && !step.advances) run(i);
  }
  if (gpu.present()) graph_ = CudaGraph::capture(gpu.stream(), [&] { runAll(); });
}

COURSE_INLINE void Program::launch() const {
  if (graph_) return graph_->launch(planner_->lesson().gpu().stream());
  runAll();
}

COURSE_INLINE void Program::runThrough(const std::string& name) const {
  for (size_t i = 0; i < steps_.size(); ++i) {
    run(i);
    if (steps_[i].name == name) return;
  }
  throw std::invalid_argument("no step is called " + name);
}

// The steps of one name, over all the blocks.
struct Piece {
  std::string name, engine;
  int count = 0;
  double worstRatio = 0, microseconds = 0, floor = 0;
};

inline Piece& countIn(std::vector<Piece>& pieces, const std::string& name,
                      const std::string& engine) {
  const auto found = std::ranges::find(pieces, name, &Piece::name);
  Piece& piece = found != pieces.end() ? *found : pieces.emplace_back(Piece{name, engine});
  ++piece.count;
  return piece;
}

COURSE_INLINE void Program::checkEachStep(const std::string& title) const {
  Lesson& lesson = planner_->lesson();
  std::vector<Piece> pieces;
  for (size_t i = 0; i < steps_.size(); ++i) {
    const Step& step = steps_[i];
    if (step.advances) continue;
    for (const BoundTensor& output : step.wiring.outputs) output.tensor.fillWithNan();
    run(i);
    if (!step.verify) continue;
    Verification found =
        step.verify(plans_[i] ? plans_[i]->plan.config.numericalNotes : NumericalNotes());
    found.expected.fromResults = true;
    const Checked checked = lesson.checkQuietly(step.name, found.output, found.expected);
    Piece& piece = countIn(pieces, step.name, engineOf(i));
    piece.worstRatio = std::max(piece.worstRatio, checked.comparison.worstRatio);
    if (piece.count > 1 || found.operation.empty()) continue;
    std::vector<DumpedInput> inputs;
    inputs.reserve(found.inputs.size());
    for (const auto& [name, values] : found.inputs) inputs.push_back({name, values});
    lesson.dump(found.operation, found.attributes, inputs, {{found.outputName, checked}});
  }
  Table table(title, {"layer", "times", "engine", "worst error/tolerance"});
  for (const Piece& piece : pieces)
    table.add(
        {piece.name, std::to_string(piece.count), piece.engine, cell(piece.worstRatio, "%.3f")});
  table.print();
}

COURSE_INLINE double Program::time(const std::string& label) const {
  return planner_->lesson().time(label, [&] { runAll(); }).value();
}

COURSE_INLINE void timeUntuned(Planner& untuned, const std::string& label, const Steps& steps) {
  const std::string name = label + ", untuned";
  std::printf("%s: %.1f µs\n", name.c_str(), Program(untuned, steps).time(name));
}

// The longer of its arithmetic and of moving each operand once. A step whose operands stay in the
// L2 cache can beat it.
inline double floorMicroseconds(const Step& step, const Ceilings& ceilings) {
  double bytes = step.bytes;
  for (const auto& list : {step.wiring.inputs, step.wiring.outputs}) {
    for (const auto& [uid, memory] : list)
      bytes += double(elementCount(memory.dims()) * numberType(memory.type()).bytes);
  }
  return std::max(step.flops / ceilings.flops, bytes / ceilings.bytes);
}

COURSE_INLINE void Program::printProfile(const std::string& title, const Ceilings& ceilings) const {
  std::vector<NamedStep> launches;
  launches.reserve(steps_.size());
  for (size_t i = 0; i < steps_.size(); ++i)
    launches.push_back({steps_[i].name, [this, i] { run(i); }});
  const std::vector<double> times = stepMicroseconds(planner_->lesson().gpu().stream(), launches);
  std::vector<Piece> pieces;
  for (size_t i = 0; i < steps_.size(); ++i) {
    Piece& piece = countIn(pieces, steps_[i].name, engineOf(i));
    piece.microseconds += times[i];
    piece.floor += floorMicroseconds(steps_[i], ceilings);
  }
  Table table(title, {"piece", "times", "engine", "µs in all", "floor", "over the floor"});
  for (const auto& [name, engine, count, worstRatio, microseconds, floor] : pieces) {
    table.add({name, std::to_string(count), engine, cell(microseconds, "%.0f"), cell(floor, "%.0f"),
               floor >= 1 ? cell(microseconds / floor, "%.2f") : "-"});
  }
  table.print();
}

COURSE_INLINE void Program::run(size_t step) const {
  if (plans_[step]) return planner_->execute(*plans_[step]);
  steps_[step].kernel(planner_->lesson().gpu());
}

COURSE_INLINE void Program::runAll() const {
  for (size_t i = 0; i < steps_.size(); ++i) run(i);
}

COURSE_INLINE std::string Program::engineOf(size_t step) const {
  return plans_[step] ? std::to_string(plans_[step]->plan.config.engineIndex) : "own";
}

}  // namespace course::gpt2
