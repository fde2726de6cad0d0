// Lesson 15's comparison: one problem through a legacy call and through graphs, checked and timed.
#pragma once

#include "../reference/dot_products.h"
#include "../run/stage.h"
#include "../support/table.h"

namespace course {

struct LegacyForm {
  Launch call;
  Expected expected;
};

struct GraphSide {
  std::vector<BoundPlan> plans;  // to run one after the other
  Expected expected;
};

class SideBySide {
 public:
  SideBySide(Lesson& lesson, const Target& target) : lesson(lesson), target(target) {}

  // The first-ranked plan for a graph of one operation.
  BoundPlan plan(const Descriptor& operation, const BoundTensor& x, const BoundTensor& y) const {
    return planStage(lesson, target, {"", {operation}, {x}, {y}});
  }

  // Both forms write y. Returns the graphs' result and, on a GPU, the legacy call's.
  std::vector<Checked> check(const std::string& name, const DeviceTensor& y,
                             const LegacyForm& legacy, const GraphSide& graph);

  void dump(const std::string& operation, const Attributes& attributes,
            const std::vector<DumpedInput>& inputs, const std::vector<Checked>& results) const;

  // Checks a shape that a legacy descriptor inferred, which needs no GPU.
  void requireShape(const std::string& what, const std::array<int, 4>& inferred,
                    const Dims& dims) const;

  void print() const { table_.print(); }

  Lesson& lesson;
  const Target& target;

 private:
  Table table_{"Legacy against graph",
               {"problem", "legacy µs", "graph µs", "graphs", "largest difference"}};
};

}  // namespace course

#ifndef COURSE_COMPILED
#include "side_by_side-inl.h"
#endif
