// The definitions for side_by_side.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "side_by_side.h"

namespace course {

COURSE_INLINE std::vector<Checked> SideBySide::check(const std::string& name, const DeviceTensor& y,
                                                     const LegacyForm& legacy,
                                                     const GraphSide& graph) {
  for (const BoundPlan& plan : graph.plans) plan.run();
  std::vector<Checked> results;
  results.push_back(lesson.check(name, y, graph.expected));
  const auto graphTime = lesson.time(name, [&] {
    for (const BoundPlan& plan : graph.plans) plan.launch();
  });

  std::optional<double> legacyTime, difference;
  if (lesson.gpu().present()) {
    y.fillWithNan();  // with beta = 0, y is not read
    legacy.call();
    results.push_back(lesson.checkQuietly("legacy " + name, y, legacy.expected));
    const Array &byGraph = results[0].result, &byLegacy = results[1].result;
    double largest = 0;
    for (int64_t i = 0; i < byGraph.size(); ++i)
      largest = std::max(largest, std::abs(byGraph[i] - byLegacy[i]));
    difference = largest;
    legacyTime = lesson.time("legacy " + name, legacy.call);
  }
  table_.add({name, cell(legacyTime), cell(graphTime), std::to_string(graph.plans.size()),
              cell(difference, "%.2g")});
  return results;
}

COURSE_INLINE void SideBySide::dump(const std::string& operation, const Attributes& attributes,
                                    const std::vector<DumpedInput>& inputs,
                                    const std::vector<Checked>& results) const {
  for (const Checked& y : results) lesson.dump(operation, attributes, inputs, {{"y", y}});
}

COURSE_INLINE void SideBySide::requireShape(const std::string& what,
                                            const std::array<int, 4>& inferred,
                                            const Dims& dims) const {
  lesson.require(std::ranges::equal(inferred, dims),
                 "the legacy " + what + " infers y as " + toString(dims));
}

}  // namespace course
