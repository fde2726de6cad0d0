// Whisper-tiny's encoder in fp16, as the list of its layers. It needs only the library.
#pragma once

#include "../../common/cudnn/convolution.h"
#include "../../common/cudnn/layers.h"
#include "../../common/cudnn/pointwise.h"
#include "../../common/cudnn/sdpa.h"

namespace course::whisper {

inline constexpr cudnnDataType_t kType = CUDNN_DATA_HALF;
inline constexpr int64_t kMels = 80, kWidth = 384, kHeads = 6, kHidden = 1536, kBlocks = 4;
inline constexpr int64_t kMostTokens = 1500, kWeightCount = 8'209'920;

struct Affine {
  DeviceTensor weights, bias;
};

struct Block {
  Affine norm1, qkv, out, norm2, up, down;
};

// Views of one tensor, in the order of the exported file. A matrix is (1, outputs, inputs).
class Weights {
  int64_t taken_ = 0;

  DeviceTensor next(const Layout& layout) {
    return all.view("weights", layout, std::exchange(taken_, taken_ + layout.span()));
  }
  Affine filters(int64_t inputs) {
    return {next(nhwc({kWidth, inputs, 1, 3})), next(nhwc({1, kWidth, 1, 1}))};
  }
  Affine matrix(int64_t outputs, int64_t inputs) {
    return {next(packed({1, outputs, inputs})), next(packed({1, 1, outputs}))};
  }
  Affine norm() { return {next(packed({1, 1, kWidth})), next(packed({1, 1, kWidth}))}; }

 public:
  explicit Weights(const Target& target) : all(target, "weights", kType, packed({kWeightCount})) {
    for (int64_t i = 0; i < kBlocks; ++i) {
      blocks.push_back({.norm1 = norm(),
                        .qkv = matrix(3 * kWidth, kWidth),
                        .out = matrix(kWidth, kWidth),
                        .norm2 = norm(),
                        .up = matrix(kHidden, kWidth),
                        .down = matrix(kWidth, kHidden)});
    }
  }

  DeviceTensor all;
  Affine conv1 = filters(kMels), conv2 = filters(kWidth);
  DeviceTensor positions = next(packed({1, kMostTokens, kWidth}));
  Affine finalNorm = norm();
  std::vector<Block> blocks;
};

// For `batch` clips of `tokens` tokens, which are two frames each. All the blocks share these.
struct Activations {
  Target target;
  int64_t batch, tokens;

  // cuDNN's fused engines know no 1-D convolution, so a clip is a picture of one row.
  DeviceTensor features = {target, "features", kType, nhwc({batch, kMels, 1, 2 * tokens})};
  DeviceTensor frames = {target, "frames", kType, nhwc({batch, kWidth, 1, 2 * tokens})};
  DeviceTensor positions = rows("positions"), x = rows("x"), normed = rows("normed");
  DeviceTensor qkv = rows("qkv", 3 * kWidth), attended = rows("attended");
  DeviceTensor middle = rows("middle"), hidden = rows("hidden", kHidden);
  DeviceTensor encoded = rows("encoded");

  DeviceTensor rows(const std::string& name, int64_t columns = kWidth) const {
    return {target, name, kType, packed({1, batch * tokens, columns})};
  }
};

// A convolution's epilogue misreads an addend of (1, K, H, W), so each clip gets its own copy.
inline void repeatPositions(const Weights& w, const Activations& a) {
  const Array table = w.positions.read();
  Array repeated(a.positions.dims());
  for (int64_t i = 0; i < repeated.size(); ++i) repeated[i] = table[i % (a.tokens * kWidth)];
  a.positions.write(repeated);
}

inline ConvolutionShape alongTime(const DeviceTensor& x, const Affine& filters, int64_t stride) {
  return {.x = x.dims(), .w = filters.weights.dims(), .prePad = {0, 1}, .stride = {1, stride}};
}

// The library's epilogue ends with its activation. The positions come after it, so this is by hand.
inline Step framesToTokens(const Affine& filters, const Activations& a) {
  const ConvolutionShape shape = alongTime(a.frames, filters, 2);
  const Layout y = nhwc(shape.y());  // in memory, that is a row for each token
  Step step("conv, GELU and positions");
  const Descriptor sum = step.edge(y), biased = step.edge(y), activated = step.edge(y);
  step.add(convolutionForward(convolutionMath(shape), step.reads('x', a.frames),
                              step.reads('w', filters.weights), sum));
  step.add(pointwise(CUDNN_POINTWISE_ADD, sum, step.reads('b', filters.bias), biased));
  step.add(pointwise(CUDNN_POINTWISE_GELU_FWD, biased, activated));
  step.add(pointwise(CUDNN_POINTWISE_ADD, activated,
                     step.reads('p', a.positions.view("positions", y)),
                     step.writes('y', a.x.view("x", y))));
  return step;
}

// Q, K and V are read where the projection left them, side by side in each token's row.
inline Step selfAttention(const Activations& a) {
  const AttentionShape shape = {a.batch, kHeads, a.tokens, a.tokens, kWidth / kHeads};
  const Layout third = bshd(shape.q(), 3);
  Step step("attention");
  step.add(sdpaForward({.q = step.reads('q', a.qkv.view("q", third)),
                        .k = step.reads('k', a.qkv.view("k", third, kWidth)),
                        .v = step.reads('v', a.qkv.view("v", third, 2 * kWidth)),
                        .o = step.writes('o', a.attended.view("attended", bshd(shape.q()))),
                        .scale = step.scalar('s', shape.scale())}));
  return step;
}

// From a.x back to a.x.
inline Steps block(const Block& w, const Activations& a) {
  return {layerNorm("layer norm", a.x, a.normed, {w.norm1.weights, w.norm1.bias}),
          linear("Q, K and V", a.normed, w.qkv.weights.transposed(), a.qkv, {.bias = w.qkv.bias}),
          selfAttention(a),
          linear("out and residual", a.attended, w.out.weights.transposed(), a.middle,
                 {.bias = w.out.bias, .residual = a.x}),
          layerNorm("layer norm", a.middle, a.normed, {w.norm2.weights, w.norm2.bias}),
          linear("up and GELU", a.normed, w.up.weights.transposed(), a.hidden,
                 {.bias = w.up.bias, .activation = CUDNN_POINTWISE_GELU_FWD}),
          linear("down and residual", a.hidden, w.down.weights.transposed(), a.x,
                 {.bias = w.down.bias, .residual = a.middle})};
}

// From a.features to a.encoded.
inline Steps encoder(const Weights& w, const Activations& a) {
  Steps steps =
      convolution("conv and GELU", alongTime(a.features, w.conv1, 1), a.features, w.conv1.weights,
                  a.frames, {.bias = w.conv1.bias, .activation = CUDNN_POINTWISE_GELU_FWD});
  steps += framesToTokens(w.conv2, a);
  for (const Block& each : w.blocks) steps += block(each, a);
  steps += layerNorm("final norm", a.x, a.encoded, {w.finalNorm.weights, w.finalNorm.bias});
  return steps;
}

}  // namespace course::whisper
