// Lesson 05: convolution, bias and ReLU as one kernel.
//
// Builds on lesson 04. New here: graphs of several operations, virtual tensors, pointwise
// operations with broadcasting, and what to do when the fused graph is refused.

#include "../../common/cases/shape_flags.h"
#include "../../common/cudnn/convolution.h"
#include "../../common/reference/convolution.h"
#include "../../common/run/dump_attributes.h"
#include "../../common/run/steps.h"
#include "../../common/support/table.h"

using namespace course;

namespace {

// ---- New descriptors; later lessons have them as step.edge and in common/cudnn/pointwise.h ----

// A virtual tensor has a UID but never gets an address: it lives in the kernel's registers.
Descriptor edge(int64_t uid, const Layout& layout) {
  Descriptor result = unfinishedTensor(uid, CUDNN_DATA_FLOAT, layout);
  result.set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, true);
  result.finalize();
  return result;
}

// As with convolution, one descriptor holds the mathematics and another ties it to tensors.
Descriptor pointwiseMath(cudnnPointwiseMode_t mode, cudnnDataType_t precision = CUDNN_DATA_FLOAT) {
  Descriptor math(CUDNN_BACKEND_POINTWISE_DESCRIPTOR);
  math.set(CUDNN_ATTR_POINTWISE_MODE, mode);
  math.set(CUDNN_ATTR_POINTWISE_MATH_PREC, precision);
  math.finalize();
  return math;
}

// y = mode(x)
Descriptor pointwise(cudnnPointwiseMode_t mode, const Descriptor& x, const Descriptor& y) {
  Descriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, pointwiseMath(mode));
  operation.set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, x);
  operation.set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, y);
  operation.finalize();
  return operation;
}

// y = mode(x, b), where b is repeated along its dimensions of size 1.
Descriptor pointwise(cudnnPointwiseMode_t mode, const Descriptor& x, const Descriptor& b,
                     const Descriptor& y) {
  Descriptor operation(CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, pointwiseMath(mode));
  operation.set(CUDNN_ATTR_OPERATION_POINTWISE_XDESC, x);
  operation.set(CUDNN_ATTR_OPERATION_POINTWISE_BDESC, b);
  operation.set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, y);
  operation.finalize();
  return operation;
}

// ---- The layer, fused and unfused ----

struct Options {
  ConvolutionShape shape;
  cudnnDataType_t type;
  bool unfusedOnly;
  bool readersProblem;  // cuDNN fuses the default one, so a refusal of that is a failure
};

// y = relu(conv(x, w) + z + b), where the residual z may be absent.
struct Layer {
  ConvolutionShape shape;
  DeviceTensor x, w, b, y;
  std::optional<DeviceTensor> z = {};
};

// The bound follows the data: each trip through memory adds a rounding.
Expected expectedOf(const Layer& layer, const Steps& path, bool onSigns = false) {
  const cudnnDataType_t type = layer.y.type();
  const auto passedOn = [&](const Expected& value) {
    return path.size() > 1 ? storedAs(type, value) : value;
  };
  const DotProducts sums = convolutionReference(layer.shape, layer.x.read(), layer.w.read());
  Expected sum = passedOn((onSigns ? exactly : withinBound)(sums, type, path.front().notes()));
  if (layer.z) sum = passedOn(plus(sum, layer.z->read()));
  return relu(passedOn(plus(sum, layer.b.read())));
}

void dumpLayer(Lesson& lesson, const Layer& layer, const Checked& checked) {
  const Array x = layer.x.read(), w = layer.w.read(), b = layer.b.read();
  const Array z = layer.z ? layer.z->read() : Array();
  std::vector<DumpedInput> inputs = {{"x", x}, {"w", w}, {"bias", b}};
  if (layer.z) inputs.push_back({"residual", z});
  lesson.dump("convolution_bias_relu", attributesOf(layer.shape), inputs, {{"y", checked}});
}

Step runFused(Lesson& lesson, const std::string& name, const Layer& layer) {
  const Target& target = lesson.target();

  // 1. Tensors. Those in memory have an address to bind later. The virtual ones have none, so fp32
  // is free for them, and nothing is rounded to 16 bits until y.
  Step step(name);
  const Descriptor x = step.reads('x', layer.x);   // (N, C, H, W)
  const Descriptor w = step.reads('w', layer.w);   // (K, C, R, S)
  const Descriptor b = step.reads('b', layer.b);   // (1, K, 1, 1)
  const Descriptor y = step.writes('y', layer.y);  // (N, K, P, Q), like the virtual ones
  Descriptor sum = edge('s', layer.y.layout());
  const Descriptor biased = edge('t', layer.y.layout());

  // 2. Operations. There is no "connect" call: sharing a tensor's UID is the edge.
  step.add(convolutionForward(convolutionMath(layer.shape), x, w, sum));
  if (layer.z) {  // residual, then bias: the order that the precompiled engines know
    const Descriptor withResidual = edge('r', layer.y.layout());
    step.add(pointwise(CUDNN_POINTWISE_ADD, sum, step.reads('z', *layer.z), withResidual));
    sum = withResidual;
  }
  step.add(pointwise(CUDNN_POINTWISE_ADD, sum, b, biased));
  step.add(pointwise(CUDNN_POINTWISE_RELU_FWD, biased, y));

  // 3. Nothing asks the heuristics for fusion: an engine takes the whole graph or none of it. If
  // none does, this throws NoEngine.
  const Plan plan = firstPlan(target, step.graph(target));

  // 4. The workspace, and a variant pack that leaves the virtual tensors out.
  step.bind(target, plan);

  // 5. Execute.
  run(lesson, step);

  // 6. Only y can be checked: nothing else reaches memory.
  const Checked checked = lesson.check(name, layer.y, expectedOf(layer, step));

  // 7. Dump.
  dumpLayer(lesson, layer, checked);
  return step;
}

// One graph for each operation. Now every intermediate is real: written to memory, and read back.
// UIDs need only be unique within a graph.
Steps unfusedPath(Lesson& lesson, const Layer& layer) {
  DeviceTensor sum = lesson.output("intermediate", layer.y.type(), layer.y.layout());
  Step convolve("convolution");
  const Descriptor x = convolve.reads('x', layer.x), w = convolve.reads('w', layer.w);
  convolve.add(convolutionForward(convolutionMath(layer.shape), x, w, convolve.writes('y', sum)));
  Steps path = convolve;

  for (const auto& addend : {layer.z, std::optional(layer.b)}) {
    if (!addend) continue;
    const DeviceTensor next = lesson.output("intermediate", sum.type(), sum.layout());
    Step& add = path.emplace_back("add " + addend->name());
    add.add(pointwise(CUDNN_POINTWISE_ADD, add.reads('x', sum), add.reads('b', *addend),
                      add.writes('y', next)));
    sum = next;
  }
  Step& last = path.emplace_back("ReLU");
  last.add(pointwise(CUDNN_POINTWISE_RELU_FWD, last.reads('x', sum), last.writes('y', layer.y)));
  return planned(lesson.target(), path);  // steps 3 and 4 for each
}

void runAndCheck(Lesson& lesson, const std::string& name, const Layer& layer, const Steps& path,
                 bool onSigns = false) {
  run(lesson, path);
  dumpLayer(lesson, layer, lesson.check(name, layer.y, expectedOf(layer, path, onSigns)));
}

// A pointwise operation does almost no arithmetic, so its cost is its traffic. The bias is too
// small to count.
void printWork(const Layer& layer) {
  const int64_t bytes = layer.x.bytes() + layer.w.bytes() + layer.y.bytes();
  const int64_t extra = 2 * 2 * layer.y.bytes();  // two intermediates, each written and read
  const double flops = layer.shape.flops();
  std::printf("work: %.0f FLOP; fused, %ld bytes (%.0f FLOP a byte); unfused, %ld more (%.0f)\n",
              flops, bytes, flops / double(bytes), extra, flops / double(bytes + extra));
}

Table::Row timeRow(Lesson& lesson, const std::string& name, const Steps& path) {
  std::vector<std::string> engines;
  for (const Step& step : path) engines.push_back(engineText(step));
  return {name, std::to_string(path.size()), joined(engines, " "),
          cell(timeOf(lesson, name, path))};
}

void walk(Lesson& lesson, const Options& options) {
  const auto& [shape, type, unfusedOnly, readersProblem] = options;
  if (type == CUDNN_DATA_BFLOAT16) lesson.needs(kAmpere, "bf16 needs Ampere");
  const Layer plain = {.shape = shape,
                       .x = lesson.input("x", type, nhwc(shape.x), uniform(shape.x, kInputSeed)),
                       .w = lesson.input("w", type, nhwc(shape.w), uniform(shape.w, kWeightSeed)),
                       .b = lesson.input("b", type, nhwc(shape.bias()), uniform(shape.bias(), 1)),
                       .y = lesson.output("y", type, nhwc(shape.y()))};
  Layer residual = plain;
  residual.z = lesson.input("z", type, nhwc(shape.y()), uniform(shape.y(), 2));
  printWork(plain);

  Table table("Fused against unfused", {"path", "graphs", "engines", "µs"});
  std::optional<Step> fused;
  for (const Layer& layer : {plain, residual}) {
    const std::string form = layer.z ? " with residual" : "";
    fused.reset();
    try {
      if (!unfusedOnly) fused = runFused(lesson, "fused" + form, layer);
    } catch (const NoEngine& refusal) {  // the layer must still run
      if (!readersProblem) throw;
      std::printf("fused%s: refused, so only the unfused path runs: %s\n", form.c_str(),
                  shortened(oneLine(refusal.what()), 200).c_str());
    }
    if (fused) table.add(timeRow(lesson, "fused" + form, *fused));
    std::printf("unfused%s: planning one graph for each operation\n", form.c_str());
    const Steps unfused = unfusedPath(lesson, layer);
    runAndCheck(lesson, "unfused" + form, layer, unfused);
    table.add(timeRow(lesson, "unfused" + form, unfused));
  }

  // Virtual tensors round nothing, so on ±1 the whole fused graph is exact.
  if (fused) {
    uint32_t seed = 0;
    for (const DeviceTensor& input : {residual.x, residual.w, residual.b, *residual.z}) {
      input.write(signs(input.dims(), ++seed));
    }
    runAndCheck(lesson, "fused with residual on ±1", residual, *fused, true);
  }
  table.print();
}

Options readFlags(Flags& flags) {
  const ConvolutionShape fallback = {.x = {8, 64, 56, 56}, .w = {32, 64, 3, 3}, .prePad = {1, 1}};
  Options options = {
      withinMemory(convolutionFlags(flags, fallback), 192),
      flags.dataType({CUDNN_DATA_HALF, CUDNN_DATA_BFLOAT16, CUDNN_DATA_FLOAT}),
      flags.toggle("unfused", "take the unfused path, as if the fused graph were refused"),
      flags.givenCount() > size_t(flags.has("gpu"))};
  flags.explainAs("conv --then bias,relu", {"x", "w", "pad", "stride", "dtype"});
  return options;
}

}  // namespace

int main(int argc, char** argv) { return runLesson("05-fusion", argc, argv, readFlags, walk); }
