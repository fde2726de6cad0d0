// engine           runs the model, and tests its numbers: on the GPU, or under `make check`
// engine PROFILE   only plans it, for the card that the file describes

#include <cmath>
#include <fstream>
#include <iostream>
#include <iterator>

#include "cudnn/network.h"
#include "model.h"

namespace {

const course::ConvolutionShape kShape = {.x = {2, 32, 16, 16}, .w = {32, 32, 3, 3}};

bool runsRight(const Model& model, course::Network& network) {
  model.x.write(course::Array(kShape.x, 1));
  model.w.write(course::Array(kShape.w, 1.0 / 512));
  network.launch();
  const course::Array results = model.y.read();

  const double expected = std::tanh(double(kShape.productsPerOutput()) / 512);
  const double tolerance = 0x1p-10;  // the fast tanh's error, and the rounding to fp16
  return std::ranges::all_of(
      results.values, [&](double result) { return std::abs(result - expected) <= tolerance; });
}

std::string profileIn(const char* path) {
  std::ifstream file(path);
  if (!file) throw std::runtime_error(std::string("cannot read ") + path);
  return course::GpuProfile({std::istreambuf_iterator<char>(file), {}}).json();
}

}  // namespace

int main(int argc, char** argv) {
  try {
    const auto target = course::Target::withOwnStream(argc > 1 ? profileIn(argv[1]) : "");
    const Model model(target, kShape);
    course::Network network(target, layersOf(model));
    for (const course::Step& step : network.steps()) {
      std::cout << "planned: engine " << step.engine()
                << (step.plan().config.compiles() ? ", compiled at run time\n" : "\n");
    }
    if (argc > 1) return 0;
    const bool right = runsRight(model, network);
    std::cout << (right ? "ran: right\n" : "ran: WRONG\n");
    return right ? 0 : 1;
  } catch (const course::NoEngine& refusal) {
    std::cout << "refused: " << refusal.what() << '\n';
    std::cerr << refusal.log << '\n';
  } catch (const std::exception& error) {
    std::cout << "failed: " << error.what() << '\n';
  }
  return 1;
}
