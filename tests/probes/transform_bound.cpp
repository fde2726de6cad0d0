// Judges right, inaccurate and wrong convolutions under a transform engine's tolerance.

#include "../../common/reference/convolution.h"
#include "probe.h"

using namespace course;

int main(int argc, char** argv) {
  Flags flags({argv + 1, argv + argc});
  const int64_t size = flags.integer("filter", 5, 1, 31, "");
  const NumericalNotes notes = {flags.toggle("fft", "") ? CUDNN_NUMERICAL_NOTE_FFT
                                                        : CUDNN_NUMERICAL_NOTE_WINOGRAD};
  const ConvolutionShape shape = {{1, 3, 31, 31}, {5, 3, size, size}, {1, 1}};
  const Array x = uniform(shape.x, kInputSeed);
  Array w = uniform(shape.w, kWeightSeed);
  const DotProducts sums = convolutionReference(shape, x, w);
  const Expected expected = withinBound(sums, CUDNN_DATA_FLOAT, notes);
  const auto judge = [&](const char* name, const std::vector<double>& values) {
    Array result(shape.y());
    result.values = values;
    if (compare(result, expected, CUDNN_DATA_FLOAT).held()) std::puts(name);
  };
  judge("right", sums.values);

  // As far off as cuDNN 9.19's Winograd engine is on this shape with a 5×5 filter.
  DotProducts unknownFilter = sums;
  unknownFilter.convolution.reset();
  std::vector<double> values;
  values.reserve(sums.values.size());
  for (const auto& [value, fitted] : withinBound(unknownFilter, CUDNN_DATA_FLOAT, notes).elements) {
    values.push_back(value + 115 * fitted);
  }
  judge("inaccurate", values);

  judge("zeros", std::vector<double>(values.size()));
  std::ranges::rotate_copy(sums.values, sums.values.begin() + 1, values.begin());
  judge("shifted", values);
  for (auto plane = w.values.begin(); plane != w.values.end(); plane += size * size) {
    std::reverse(plane, plane + size * size);
  }
  judge("flipped", convolutionReference(shape, x, w).values);
  return 0;
}
