// Answers one question about the harness, named by the first argument.

#include <iostream>

#include "../../common/reference/convolution.h"
#include "../../common/run/lesson.h"

using namespace course;

namespace {

std::vector<double> readNumbers() {
  std::vector<double> numbers;
  for (std::string word; std::cin >> word;) numbers.push_back(std::strtod(word.c_str(), nullptr));
  return numbers;
}

// Judges a correct fp32 result of lesson 01's depth after spoiling it in the named way.
void judge(const std::string& flaw, bool onSigns) {
  const ConvolutionShape shape = {.x = {1, 64, 8, 8}, .w = {4, 64, 3, 3}, .prePad = {1, 1}};
  const Array x = onSigns ? signs(shape.x, 1) : uniform(shape.x, 1);
  const Array w = onSigns ? signs(shape.w, 2) : uniform(shape.w, 2);
  const DotProducts sums = convolutionReference(shape, x, w);
  const cudnnDataType_t type = CUDNN_DATA_FLOAT;
  Expected expected = onSigns ? exactly(sums, type, {}) : withinBound(sums, type, {});

  Array used = w;
  for (auto tap = used.values.begin(); flaw == "flipped" && tap != used.values.end(); tap += 9) {
    std::reverse(tap, tap + 9);
  }
  Array result(shape.y());
  result.values = convolutionReference(shape, x, used).values;
  for (double& value : result.values) value = float(value);
  if (flaw == "all-nan") result = Array(shape.y(), std::nan(""));
  if (flaw == "unwritten") result.values.back() = std::nan("");
  if (flaw == "dropped") result[0] -= x[0] * w[4];  // the filter's centre on the first pixel
  if (flaw == "infinite-reference") result[0] = expected.elements[0].value = HUGE_VAL;
  std::printf("%ld\n", compare(result, storedAs(type, expected), type).outside);
}

// Writes one byte at an offset from a 64-byte buffer, then asks the lesson about its guards.
void poke(int64_t offset) {
  Lesson lesson("probe", kDefaultProfile);
  const auto buffer = lesson.buffer("victim", 64);
  buffer->write(offset, {std::byte{0}});
  lesson.checkGuards();
}

// Writes 0, 1, 2, ... through a strided view, and prints the memory under it.
void scatter(const Layout& layout) {
  Lesson lesson("probe", kDefaultProfile);
  const DeviceTensor memory = lesson.output("memory", CUDNN_DATA_FLOAT, packed({layout.span()}));
  Array values(layout.dims);
  for (int64_t i = 0; i < values.size(); ++i) values[i] = double(i);
  memory.view("view", layout).write(values);
  for (const double value : memory.read().values) std::printf("%g ", value);
}

void answer(const std::vector<std::string>& args) {
  const std::string& question = args.at(0);
  if (question == "round") {
    const NumberType& type = numberType(cudnnDataType_t(std::stoi(args.at(1))));
    std::printf("%a %a\n", type.roundoff, type.underflow);
    for (const double number : readNumbers()) std::printf("%a\n", type.rounded(number));
  } else if (question == "sum") {
    KahanSum sum;
    for (const double number : readNumbers()) sum.add(number);
    std::printf("%a\n", sum.value());
  } else if (question == "parse") {
    for (std::string line; std::getline(std::cin, line);) {
      const std::optional<Dims> parsed = parseIntegers(line);
      std::puts(parsed ? toString(*parsed).c_str() : "null");
    }
  } else if (question == "judge") {
    judge(args.at(1), args.at(2) == "signs");
  } else if (question == "poke") {
    poke(std::stol(args.at(1)));
  } else if (question == "scatter") {
    scatter({parseIntegers(args.at(1)).value(), parseIntegers(args.at(2)).value()});
  } else if (question == "stopwatch") {
    std::cout << "sharing\n" << std::flush;
    const Stopwatch watch;
    std::cout << "alone\n";
  } else if (question == "fail") {
    CHECK(cudnnBackendFinalize(nullptr));
  }
}

}  // namespace

int main(int argc, char** argv) {
  try {
    answer({argv + 1, argv + argc});
  } catch (const std::exception& error) {
    std::printf("threw %s\n", error.what());
  }
  return 0;
}
