// Lesson 32: one scale for each block of values: int4 weights, MXFP8 and NVFP4.
//
// Builds on lessons 12 and 31. New here: the dequantize operation, types of four bits, and scales
// that lie in tiles.

#include "../../common/cases/relative_error.h"
#include "../../common/cases/shape_flags.h"
#include "../../common/cudnn/core/scale_tiles.h"
#include "../../common/cudnn/grouped_matmul.h"
#include "../../common/cudnn/matmul.h"
#include "../../common/reference/grouped_matmul.h"
#include "../../common/run/steps.h"
#include "../../common/support/table.h"
#include "narrow_numbers.h"

using namespace course;

namespace {

// ---- The operation; these two move to common/cudnn/block_scale.h ----

// y = x·(the scale of x's block). The blocks run along the one dimension in which `scales` is
// smaller than x. y is virtual, so the wide values exist only inside the matmul that reads them.
Descriptor dequantize(const Descriptor& x, const Descriptor& scales, int32_t blockSize,
                      cudnnDataType_t precision, const Descriptor& y) {
  Descriptor operation(CUDNN_BACKEND_OPERATION_BLOCK_SCALE_DEQUANTIZE_DESCRIPTOR);
  operation.set(CUDNN_ATTR_OPERATION_BLOCK_SCALE_DEQUANTIZE_XDESC, x);
  operation.set(CUDNN_ATTR_OPERATION_BLOCK_SCALE_DEQUANTIZE_SCALE_DESC, scales);
  operation.set(CUDNN_ATTR_OPERATION_BLOCK_SCALE_DEQUANTIZE_BLOCK_SIZE, Int32{blockSize});
  operation.set(CUDNN_ATTR_OPERATION_BLOCK_SCALE_DEQUANTIZE_MATH_PREC, precision);
  operation.set(CUDNN_ATTR_OPERATION_BLOCK_SCALE_DEQUANTIZE_YDESC, y);
  operation.finalize();
  return operation;
}

// Blackwell's tensor cores read scales in tiles that no strides can describe. This only says that
// they lie so: putting them there is the caller's work, with tiledPosition.
Descriptor tiledScales(int64_t uid, cudnnDataType_t type, const Layout& layout) {
  Descriptor scales = unfinishedTensor(uid, type, layout);
  scales.set(CUDNN_ATTR_TENSOR_REORDERING_MODE, CUDNN_TENSOR_REORDERING_F8_128x4);
  scales.finalize();
  return scales;
}

// ---- The formats, and quantizing on the host ----

struct BlockFormat {
  std::string name;
  cudnnDataType_t values, scales;
  cudnnDataType_t wide;  // what the values are dequantized to
  int32_t block;
  bool tiled;  // the scales lie as CUDNN_TENSOR_REORDERING_F8_128x4 says

  double bitsPerValue() const { return double(bitsOf(values)) + double(bitsOf(scales)) / block; }
};

BlockFormat int4Format() {
#if CUDNN_VERSION >= 91800
  return {"int4", CUDNN_DATA_INT4, CUDNN_DATA_HALF, CUDNN_DATA_HALF, 128, false};
#else
  throw NeedsOtherCudnn("int4 weights need cuDNN 9.18 or newer");
#endif
}

BlockFormat mxfp8Format() {
  return {"MXFP8", CUDNN_DATA_FP8_E4M3, CUDNN_DATA_FP8_E8M0, CUDNN_DATA_FLOAT, 32, true};
}

BlockFormat nvfp4Format() {
  return {"NVFP4", CUDNN_DATA_FP4_E2M1, CUDNN_DATA_FP8_E4M3, CUDNN_DATA_FLOAT, 16, true};
}

enum class Scales { kForEachBlock, kOneForAll };

// Of rows (E, R, K), with the blocks along K. Both lists are row-major.
struct Quantized {
  std::vector<Coded> values, scales;
  Array real;  // each value times its scale
};

double amaxOfRun(const double* values, int64_t count) {
  double amax = 0;
  for (int64_t i = 0; i < count; ++i) amax = std::max(amax, std::abs(values[i]));
  return amax;
}

Quantized quantized(const Array& rows, const BlockFormat& format, Scales scales) {
  Quantized result = {{}, {}, Array(rows.dims)};
  const double amaxOfAll = amaxOfRun(&rows[0], rows.size());
  for (int64_t first = 0; first < rows.size(); first += format.block) {
    const double amax =
        scales == Scales::kOneForAll ? amaxOfAll : amaxOfRun(&rows[first], format.block);
    const Coded scale = coded(format.scales, amax / largestOf(format.values));
    result.scales.push_back(scale);
    for (int64_t i = first; i < first + format.block; ++i) {
      result.values.push_back(coded(format.values, scale.value > 0 ? rows[i] / scale.value : 0));
      result.real[i] = result.values.back().value * scale.value;
    }
  }
  return result;
}

// ---- The operands in memory ----

// One operand, with its blocks along K. Its memory is plain bytes, which the layouts describe.
struct BlockScaled {
  BlockFormat format;
  Quantized numbers;
  Layout layout, scaleLayout;
  DeviceTensor valueBytes, scaleBytes;
};

// Of two values of four bits, the first takes the low half of the byte.
DeviceTensor storedBits(Lesson& lesson, const std::string& name, const std::vector<Coded>& numbers,
                        int64_t bits) {
  std::vector<uint8_t> bytes(numbers.size() * bits / 8);
  for (size_t i = 0; i < numbers.size(); ++i) {
    const size_t byte = i * bits / 8;
    bytes[byte] |= uint8_t(numbers[i].bits << (i * bits % 8));
    if (bits == 16) bytes[byte + 1] = uint8_t(numbers[i].bits >> 8);
  }
  Array values({std::ssize(bytes)});
  for (int64_t i = 0; i < values.size(); ++i) values[i] = int8_t(bytes[i]);
  return lesson.input(name, CUDNN_DATA_INT8, packed(values.dims), values);
}

std::vector<Coded> inTiles(const std::vector<Coded>& scales, int64_t blocksPerRow) {
  std::vector<Coded> tiled(scales.size());
  for (int64_t i = 0; i < std::ssize(scales); ++i) {
    tiled[tiledPosition(i / blocksPerRow, i % blocksPerRow, blocksPerRow)] = scales[i];
  }
  return tiled;
}

// `rows` is (E, R, K).
BlockScaled blockScaled(Lesson& lesson, const std::string& name, const Array& rows,
                        const BlockFormat& format, Scales scales) {
  Quantized numbers = quantized(rows, format, scales);
  const int64_t blocksPerRow = rows.dims[2] / format.block;
  const DeviceTensor valueBytes = storedBits(lesson, name, numbers.values, bitsOf(format.values));
  const DeviceTensor scaleBytes = storedBits(
      lesson, "scales of " + name,
      format.tiled ? inTiles(numbers.scales, blocksPerRow) : numbers.scales, bitsOf(format.scales));
  return {.format = format,
          .numbers = std::move(numbers),
          .layout = packed(rows.dims),
          .scaleLayout = packed({rows.dims[0], rows.dims[1], blocksPerRow}),
          .valueBytes = valueBytes,
          .scaleBytes = scaleBytes};
}

// y = x·w
struct Product {
  std::string name;
  Array realW;     // (E, N, K), before it was quantized
  DeviceTensor x;  // fp16
  BlockScaled w;
  DeviceTensor y;
  std::optional<BlockScaled> narrowX = {};  // in x's place, for the formats of Blackwell
  std::vector<ExpertRow> rows = {};
  std::optional<DeviceTensor> firstRows = {};  // if there are several experts

  Array quantizedX() const { return narrowX ? narrowX->numbers.real : x.read(); }
};

// The weights are small, but one in a thousand is twenty times larger, as in real models.
Array weightsWithOutliers(const Dims& dims) {
  Array weights = uniform(dims, kWeightSeed);
  Lcg generator(1);
  for (double& weight : weights.values) weight *= generator.below(1000) == 0 ? 20 : 1;
  return weights;
}

Product randomProduct(Lesson& lesson, const MatmulShape& shape, const BlockFormat& format,
                      Scales scales, int64_t experts = 1) {
  const auto [m, n, k] = shape;
  std::string name = format.name;
  if (scales == Scales::kOneForAll) name += ", one scale";
  if (experts > 1) name += ", grouped";
  const Array realW = weightsWithOutliers({experts, n, k});
  const cudnnDataType_t outputType = format.tiled ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_HALF;
  Product product = {
      .name = name,
      .realW = realW,
      .x = lesson.input("x", CUDNN_DATA_HALF, packed({1, m, k}), uniform({1, m, k}, kInputSeed)),
      .w = blockScaled(lesson, "w in " + name, realW, format, scales),
      .y = lesson.output("y", outputType, packed({1, m, n}))};
  // The matmul wants w as (E, K, N), over the same bytes.
  product.w.layout = transposed(product.w.layout, 1, 2);
  product.w.scaleLayout = transposed(product.w.scaleLayout, 1, 2);
  if (format.tiled)
    product.narrowX = blockScaled(lesson, "x in " + name, product.x.read(), format, scales);

  // Of two experts, the first gets a third of the rows.
  Array starts({experts, 1, 1});
  int64_t row = 0;
  for (int64_t expert = 0; expert < experts; ++expert) {
    starts[expert] = double(row);
    const int64_t end = expert + 1 == experts ? m : (expert + 1) * m / (experts + 1);
    for (; row < end; ++row) product.rows.push_back({row, expert});
  }
  if (experts > 1)
    product.firstRows = lesson.input("first rows", CUDNN_DATA_INT32, packed(starts.dims), starts);
  return product;
}

// ---- The reference and the dump ----

Expected expectedOf(const Product& product) {
  const BlockScaled& w = product.w;
  const DotProducts sums =
      groupedMatmulReference(product.quantizedX(), transposed(w.numbers.real), product.rows);
  Expected bound = withinBound(sums, product.x.type(), {});
  if (w.format.wide == CUDNN_DATA_FLOAT) return bound;  // which holds a value times a scale exactly
  const double roundoff = numberType(w.format.wide).roundoff;
  for (size_t i = 0; i < bound.elements.size(); ++i)
    bound.elements[i].error += roundoff * sums.magnitudes[i];
  bound.derivation.emplace_back("each weight times its scale is rounded to fp16: a += u·S");
  return bound;
}

Array valuesOf(const std::vector<Coded>& numbers, const Dims& dims) {
  Array values(dims);
  for (int64_t i = 0; i < values.size(); ++i) values[i] = numbers[i].value;
  return values;
}

void dumpProduct(Lesson& lesson, const Product& product, const Checked& checked) {
  const BlockScaled& w = product.w;
  const Dims& dims = product.realW.dims;
  Array experts({std::ssize(product.rows), 1});
  for (const auto& [row, expert] : product.rows) experts[row] = double(expert);
  lesson.dump("block_scaled_matmul", {},
              {{"x", product.quantizedX()},
               {"w", valuesOf(w.numbers.values, dims)},
               {"scales", valuesOf(w.numbers.scales, {dims[0], dims[1], dims[2] / w.format.block})},
               {"choices", experts}},
              {{"y", checked}});
}

// ---- The walk ----

struct Uids {
  int64_t values, scales, wide;
};

// Describes an operand's values and scales, and returns the edge that the matmul reads.
// Dimensions and strides count values, also where two of them share a byte.
Descriptor widened(Step& step, const Uids& uids, const BlockScaled& operand) {
  const BlockFormat& format = operand.format;
  const Descriptor values = tensor(uids.values, format.values, operand.layout);
  const Descriptor scales = format.tiled
                                ? tiledScales(uids.scales, format.scales, operand.scaleLayout)
                                : tensor(uids.scales, format.scales, operand.scaleLayout);
  Descriptor wide = step.edge(uids.wide, operand.layout, format.wide);
  step.add(dequantize(step.reads(values, operand.valueBytes),
                      step.reads(scales, operand.scaleBytes), format.block, format.wide, wide));
  return wide;
}

Step multiply(Lesson& lesson, const Product& product) {
  const Target& target = lesson.target();

  // 1. Tensors. With int4, only the weights are narrow; Blackwell's formats are for both operands.
  Step step(product.name);
  const Descriptor y = step.writes('y', product.y);  // (1, M, N)

  // 2. Operations: a dequantize in front of each narrow operand, then an ordinary matmul.
  const Descriptor x = product.narrowX ? widened(step, {'x', 'X', 'a'}, *product.narrowX)
                                       : step.reads('x', product.x);  // (1, M, K)
  const Descriptor w = widened(step, {'w', 'W', 'b'}, product.w);     // (E, K, N)
  if (product.firstRows) {
    step.add(groupedMatmul({x, w, step.reads('f', *product.firstRows), y}));
  } else {
    step.add(matmul(x, w, y));
  }

  // 3. Heuristics. The plan is one kernel, which reads the narrow bytes.
  const Plan plan = firstPlan(target, step.graph(target));

  // 4. Its workspace and variant pack.
  step.bind(target, plan);

  // 5. Execute.
  run(lesson, step);

  // 6. Check. The reference starts from the quantized values, so this is the kernel's error alone.
  const Checked checked = lesson.check(product.name, product.y, expectedOf(product));

  // 7. Dump for PyTorch.
  dumpProduct(lesson, product, checked);
  return step;
}

// ---- Variations ----

// What quantizing has cost is another question: the distance from the product of the real values.
std::string percentLost(const Lesson& lesson, const Product& product) {
  const DotProducts truth =
      groupedMatmulReference(product.x.read(), transposed(product.realW), product.rows);
  return percentOff(lesson, product.y.read(), withinBound(truth, product.x.type(), {}));
}

// "One scale" is the same graph, with every block's scale set to that of the whole tensor.
Table::Row compareScales(Lesson& lesson, const MatmulShape& shape, const BlockFormat& format) {
  const Product byBlocks = randomProduct(lesson, shape, format, Scales::kForEachBlock);
  const Step step = multiply(lesson, byBlocks);
  const Product asOne = randomProduct(lesson, shape, format, Scales::kOneForAll);
  multiply(lesson, asOne);
  return {format.name,
          std::to_string(format.block),
          formatted("%g", format.bitsPerValue()),
          percentLost(lesson, asOne),
          percentLost(lesson, byBlocks),
          cell(timeOf(lesson, step.name(), step))};
}

void walk(Lesson& lesson, const MatmulShape& shape) {
  lesson.needs(kAmpere, "int4 weights need Ampere");
  if (cudnnGetVersion() < 91800) throw Skip("this lesson needs cuDNN 9.18 or newer");
  Table table("Error of the product, %",
              {"format", "block", "bits a value", "one scale", "a scale for each block", "µs"});
  table.add(compareScales(lesson, shape, int4Format()));

  // Experts hold most of a model's weights, so they are where four bits save the most.
  constexpr int64_t kExperts = 2;
  multiply(lesson, randomProduct(lesson, shape, int4Format(), Scales::kForEachBlock, kExperts));

  if (lesson.gpu().capability() >= kBlackwell) {
    table.add(compareScales(lesson, shape, mxfp8Format()));
    table.add(compareScales(lesson, shape, nvfp4Format()));
  } else {
    std::puts("skipped: MXFP8 and NVFP4 need Blackwell; GPU=b200 plans and replays them");
  }
  table.print();
}

MatmulShape readFlags(Flags& flags) {
  const MatmulShape shape = matmulFlags(flags, {.m = 128, .n = 256, .k = 512});
  if (shape.m % 128 != 0 || shape.n % 128 != 0 || shape.k % 128 != 0) {
    throw Invalid("--mnk: each size must be a multiple of 128, for whole blocks and whole tiles");
  }
  requireMemory("the sizes in --mnk", double((shape.m + 2 * shape.n) * shape.k + shape.m * shape.n),
                128);
  return shape;
}

}  // namespace

int main(int argc, char** argv) {
  return runLesson("32-block-scaling", argc, argv, readFlags, walk);
}
