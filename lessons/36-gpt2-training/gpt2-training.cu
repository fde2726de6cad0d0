// Lesson 36: training GPT-2, a step as one CUDA graph.
//
// Builds on lessons 14, 18, 20 and 35. No attribute is new. What is new is the backward pass as
// the forward list read from its end, and the optimizer that follows it.

#include "../../common/gpt2/token_kernels.h"
#include "../../common/gpt2/training_benchmark.h"
#include "../../common/gpt2/training_checks.h"
#include "../../common/gpt2/training_log.h"

using namespace course;
using namespace course::gpt2;

namespace {

// ---- A step, as the list of its layers ----

// Lesson 35's layers, but each block keeps what it computed.
Steps forward(const Training& t) {
  Steps steps = {embedAll(t.batch.tokens, t.weights, t.stream.front())};
  for (size_t i = 0; i < t.kept.size(); ++i) {
    const Block<DeviceTensor>& w = t.weights.blocks[i];
    const Kept& a = t.kept[i];
    const DeviceTensor &x = t.stream[i], &y = t.stream[i + 1];
    const Epilogue keptGelu = {.beforeGelu = a.beforeGelu, .gelu = true};
    steps += {layerNorm(x, w.norm1, a.normed1, a.statistics1),
              linear("Q, K and V", a.normed1, w.qkv, a.qkv),
              causalAttention(t.attention, a.qkv, a.attended, a.logSums),
              linear("out and residual", a.attended, w.out, a.middle, {.residual = x}),
              layerNorm(a.middle, w.norm2, a.normed2, a.statistics2),
              linear("up and GELU", a.normed2, w.up, a.hidden, keptGelu),
              linear("down and residual", a.hidden, w.down, y, {.residual = a.middle})};
  }
  steps += {layerNorm(t.stream.back(), t.weights.finalNorm, t.normed, t.statistics),
            product("logits", t.normed, transposedView(t.weights.tokens), t.logits)};
  return steps;
}

// For y = x·wᵀ: dw = dyᵀ·x, which sums over the tokens, and dx = dy·w. cuDNN needs no operation
// for a matmul's gradients, since both are matmuls of the same memory under other strides.
Steps linearGradients(const std::string& name, const DeviceTensor& dy, const DeviceTensor& x,
                      const DeviceTensor& w, const DeviceTensor& dw, const DeviceTensor& dx) {
  return {product(name + ": weight gradient", transposedView(dy), x, dw),
          product(name + ": data gradient", dy, w, dx)};
}

// Each half of a block reads dStream as its output's gradient, and leaves its input's in dBranch.
// The two are added as the next half begins, in the pass that also sums that half's bias gradient.
Steps blockGradients(const Training& t, size_t i) {
  const Block<DeviceTensor>& w = t.weights.blocks[i];
  const Block<DeviceTensor>& d = t.gradients.blocks[i];
  const Kept& a = t.kept[i];
  Steps steps = {
      t.biases.addAndSum(t.dStream, t.dBranch, d.down.bias),
      product("down: weight gradient", transposedView(t.dStream), a.hidden, d.down.weights),
      productAndGeluGradient(t.dStream, w.down.weights, a.beforeGelu, t.dHidden),
      t.biases.sum(t.dHidden, d.up.bias)};
  steps += linearGradients("up", t.dHidden, a.normed2, w.up.weights, d.up.weights, t.dNormed);
  steps += {normGradient(t.dNormed, a.middle, a.statistics2, w.norm2, d.norm2, t.dBranch)};

  steps += {t.biases.addAndSum(t.dStream, t.dBranch, d.out.bias)};
  steps += linearGradients("out", t.dStream, a.attended, w.out.weights, d.out.weights, t.dAttended);
  steps +=
      {attentionGradient(t.attention, t.dAttended, a.qkv, a.attended, a.logSums, t.scratch, t.dQkv),
       t.biases.sum(t.dQkv, d.qkv.bias)};
  steps += linearGradients("QKV", t.dQkv, a.normed1, w.qkv.weights, d.qkv.weights, t.dNormed);
  steps += {normGradient(t.dNormed, t.stream[i], a.statistics1, w.norm1, d.norm1, t.dBranch)};
  return steps;
}

// By now the loss has turned t.logits into their gradient.
Steps backward(const Training& t) {
  const Weights &w = t.weights, &d = t.gradients;
  Steps steps = linearGradients("logits", t.logits, t.normed, w.tokens, d.tokens, t.dNormed);
  steps +=
      {normGradient(t.dNormed, t.stream.back(), t.statistics, w.finalNorm, d.finalNorm, t.dBranch),
       setToZero(t.dStream)};
  for (size_t i = t.kept.size(); i-- > 0;) steps += blockGradients(t, i);
  steps += {embeddingGradient(t.batch, t.dStream, t.dBranch, d)};
  return steps;
}

Steps trainingStep(const Training& t) {
  const int64_t counted = t.sizes.batch * t.sizes.counted;
  Steps steps = forward(t);
  steps += {crossEntropy(t.logits, t.sizes.shape.vocabulary, t.batch, counted, t.losses)};
  steps += backward(t);
  steps += {t.optimizer.addUp(t.losses, t.gradients), t.optimizer.update(t.gradients, t.weights)};
  return steps;
}

// ---- The walk, on a model small enough for float64 ----

void checkSmallModel(Lesson& lesson, const Target& target, const TrainingOptions& options) {
  // 1. Tensors: a batch, the weights in bf16 and in fp32, and all that the two passes write.
  TrainingSizes sizes = kCheckedSizes;
  sizes.deterministic = options.sizes().deterministic;
  const Checkpoint start = seededCheckpoint(sizes.shape, kWeightSeed);
  const Examples examples = randomExamples(sizes, kInputSeed);
  const Training training(lesson, sizes);
  training.load(start);
  training.feed(examples, Schedule::at(0, kCheckedRate));

  // 2. Operations: forward, the loss, backward, and AdamW.
  const Steps steps = trainingStep(training);

  // 3. Heuristics, for each graph that the plan cache does not have.
  // 4. Plans and variant packs over one workspace, and all the launches as one CUDA graph.
  Planner planner(lesson, target, {.deterministic = sizes.deterministic});
  const Program program(planner, steps);

  // 5. Execute one step.
  training.gradients.flat.fillWithNan();
  program.launch();
  if (!lesson.hasResults()) return;

  // 6. Check its gradients, and then further steps against the same training in float64.
  TrainingJudge judge(lesson, training, start, examples);
  judge.checkGradients();
  judge.checkSteps(program, options.checkSteps);

  // 7. Dump for PyTorch's autograd and its own AdamW.
  judge.dump();
}

// ---- Learning something ----

void train(Lesson& lesson, const Target& target, const TrainingOptions& options) {
  const Stopwatch watch;
  const Checkpoint start = options.start();
  const Training training(lesson, options.sizes());
  training.load(start);
  training.feed(options.examplesAt(start.step), options.scheduleAt(start.step));
  Planner planner(lesson, target, {options.tune, training.sizes.deterministic});
  const Program program(planner, trainingStep(training));
  planner.printSources();

  // The last round changes no weight. It only shows that the final ones are fit to be saved.
  TrainingLog log(options, training.optimizer);
  for (int64_t step = start.step; step <= options.recipe.steps; ++step) {
    log.before(step);
    training.feed(options.examplesAt(step), options.scheduleAt(step));
    if (step < options.recipe.steps) {
      program.launch();
    } else {
      program.runThrough("loss and norm");
    }
    log.after(step);
  }
  log.print();
  if (lesson.gpu().present()) {
    std::printf("trained %ld parameters in %.1f s, planning included\n", start.shape.parameters(),
                watch.milliseconds() / 1e3);
  }

  if (!options.text.empty()) return printSample(training, program, options.text);
  const double share = testAddition(training, program);
  if (options.asShipped) lesson.require(share >= 0.99, "at least 99% of them are right");
}

void walk(Lesson& lesson, const TrainingOptions& options) {
  lesson.needs(kAmpere, "fused attention needs Ampere");
  const Target target(lesson.gpu().stream(), lesson.gpu().profileJson());
  if (options.bench) {
    const Planning planning = {options.tune, options.sizes().deterministic};
    return benchmarkTraining(lesson, target, planning, trainingStep);
  }
  checkSmallModel(lesson, target, options);
  if (lesson.gpu().present() || (options.stepsNamed && lesson.hasResults()))
    return train(lesson, target, options);
  std::puts("skipped: learning needs a GPU; with a few --steps, the replay takes those");
}

}  // namespace

int main(int argc, char** argv) {
  return runLesson("36-gpt2-training", argc, argv, trainingFlags, walk);
}
