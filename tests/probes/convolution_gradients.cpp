// Dumps the references of a convolution's three gradients, for any shape.

#include "../../common/reference/convolution_gradients.h"
#include "../../common/run/dump_attributes.h"

#include "../../common/cases/convolution_problem.h"
#include "probe.h"

using namespace course;

int main(int argc, char** argv) {
  return runProbe(argc, argv, [](Flags& flags, Dump& dump) {
    const ConvolutionShape shape = geometryFlags(flags, {});
    const Array x = uniform(shape.x, kInputSeed);
    const Array w = uniform(shape.w, kWeightSeed);
    const Array dy = uniform(shape.y(), 1);
    const auto bounded = [](const std::string& label, const DotProducts& sums) {
      return referenceOnly(label, withinBound(sums, CUDNN_DATA_FLOAT, {}));
    };
    const Checked dx = bounded("dx", dataGradientReference(shape, dy, w));
    const Checked dw = bounded("dw", weightGradientReference(shape, x, dy));
    const Checked db = bounded("db", biasGradientReference(shape, dy));
    dump.addCase("convolution_gradients", attributesOf(shape), {{"x", x}, {"w", w}, {"dy", dy}},
                 {{"dx", dx}, {"dw", dw}, {"db", db}});
  });
}
