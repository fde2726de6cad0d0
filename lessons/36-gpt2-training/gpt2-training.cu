// Lesson 36: training GPT-2, a step as one CUDA graph.
//
// Builds on lessons 14, 18, 20 and 35. No attribute is new. What is new is the backward pass as
// the forward list read from its end, and the optimizer that follows it.

#include "../../common/cudnn/attention_backward_stages.h"
#include "../../common/cudnn/attention_score_gradients.h"
#include "../../common/cudnn/matmul.h"
#include "../../common/cudnn/norm.h"
#include "../../common/cudnn/pointwise_parameters.h"
#include "../../common/gpt2/embedding.h"
#include "../../common/gpt2/planning.h"
#include "../../common/support/table.h"
#include "benchmark.h"
#include "files.h"
#include "steps_by_name.h"
#include "trained_model.h"
#include "training.h"
#include "training_log.h"
#include "training_reference.h"

using namespace course;
using namespace course::gpt2;

namespace {

// ---- Forward ----

// Lesson 35's layers, but each block keeps what it computed.
Steps forward(const Training& t) {
  Steps steps = embedding(t.batch.tokens, t.weights, t.stream.front());
  for (size_t i = 0; i < t.kept.size(); ++i) {
    const Block<DeviceTensor>& w = t.weights.blocks[i];
    const Kept& a = t.kept[i];
    const DeviceTensor &x = t.stream[i], &y = t.stream[i + 1];
    const AttentionOperands operands = operandsIn(t.attentionShape, a.qkv, a.attended, a.logSums);
    steps +=
        {layerNorm("layer norm", x, a.normed1, normOf(w.norm1, a.statistics1)),
         linear("Q, K and V", a.normed1, w.qkv.weights.transposed(), a.qkv, {.bias = w.qkv.bias}),
         attention("attention", t.attentionShape, operands),
         linear("out and residual", a.attended, w.out.weights.transposed(), a.middle,
                {.bias = w.out.bias, .residual = x}),
         layerNorm("layer norm", a.middle, a.normed2, normOf(w.norm2, a.statistics2)),
         linear("up and GELU", a.normed2, w.up.weights.transposed(), a.hidden,
                {.bias = w.up.bias,
                 .activation = CUDNN_POINTWISE_GELU_APPROX_TANH_FWD,
                 .beforeActivation = a.beforeGelu}),
         linear("down and residual", a.hidden, w.down.weights.transposed(), y,
                {.bias = w.down.bias, .residual = a.middle})};
  }
  const RowNorm finalNorm = normOf(t.weights.finalNorm, t.statistics);
  steps += {layerNorm("layer norm", t.stream.back(), t.normed, finalNorm),
            linear("logits", t.normed, t.weights.tokens.transposed(), t.logits)};
  return steps;
}

// ---- The backward graphs ----

// For y = x·wᵀ: dw = dyᵀ·x, which sums over the tokens, and dx = dy·w. cuDNN needs no operation
// for a matmul's gradients, since both are matmuls of the same memory under other strides.
Steps linearGradients(const std::string& name, const DeviceTensor& dy, const DeviceTensor& x,
                      const DeviceTensor& w, const DeviceTensor& dw, const DeviceTensor& dx) {
  return {linear(name + ": weight gradient", dy.transposed(), x, dw),
          linear(name + ": data gradient", dy, w, dx)};
}

// db = Σ dy over the tokens, which is a matmul with a row of ones. It waits for memory, so it runs
// on a second stream, beside the weight gradient that waits for arithmetic.
Step biasGradient(const Training& t, const DeviceTensor& dy, const DeviceTensor& db) {
  Step step = linear("bias gradient", t.ones, dy, db);
  step.forks = true;
  return step;
}

// dx = (dy·w)·GELU'(x), with lesson 09's gradient as the matmul's epilogue.
Step productAndGeluGradient(const DeviceTensor& dy, const DeviceTensor& w, const DeviceTensor& x,
                            const DeviceTensor& dx) {
  Step step("down: data gradient and GELU's");
  const Descriptor a = step.reads('a', dy), b = step.reads('b', w);
  const Descriptor input = step.reads('x', x), output = step.writes('c', dx);
  const Descriptor sums = step.edge(dx.layout());
  step.add(matmul(a, b, sums));
  step.add(activationBackward({.mode = CUDNN_POINTWISE_GELU_APPROX_TANH_BWD}, input, sums, output));

  // The tuner also tries the cuBLASLt engine. That takes only the transposed product, and knows
  // GELU by the name of the erf formula, although it computes the tanh one.
  const Descriptor aT = tensor(uidOf(a), kType, dy.transposed().layout());
  const Descriptor bT = tensor(uidOf(b), kType, w.transposed().layout());
  const Descriptor inputT = tensor(uidOf(input), kType, x.transposed().layout());
  const Descriptor outputT = tensor(uidOf(output), kType, dx.transposed().layout());
  const Descriptor sumsT = step.edge(dx.transposed().layout());
  step.forCublasLt.operations = {
      matmul(bT, aT, sumsT),
      activationBackward({.mode = CUDNN_POINTWISE_GELU_BWD}, inputT, sumsT, outputT)};
  return step;
}

// Lesson 14's graph. It writes dx and both of the layer's `gradients`.
Step normGradient(const DeviceTensor& dy, const DeviceTensor& x, const NormStatistics& statistics,
                  const Parameters& layer, const Parameters& gradients, const DeviceTensor& dx) {
  Step step("layer norm's gradient");
  step.joins = true;  // a half block ends here, and the next ones reuse its buffers
  step.add(
      normBackward(CUDNN_LAYER_NORM, {.x = step.reads('x', asNormRows(x)),
                                      .dy = step.reads('y', asNormRows(dy)),
                                      .scale = step.reads('g', asNormRows(layer.weights)),
                                      .mean = step.reads('m', statistics.mean.value()),
                                      .invStd = step.reads('i', statistics.invStd),
                                      .dx = step.writes('X', asNormRows(dx)),
                                      .dscale = step.writes('G', asNormRows(gradients.weights)),
                                      .dbias = step.writes('B', asNormRows(gradients.bias))}));
  return step;
}

// Lesson 18's graph. dQ, dK and dV are written side by side, where the projection's gradient reads
// them.
Step attentionGradient(const Training& t, const Kept& a) {
  const AttentionShape& shape = t.attentionShape;
  const AttentionOperands kept = operandsIn(shape, a.qkv, a.attended);
  const AttentionOperands gradients = operandsIn(shape, t.dQkv, t.dAttended);
  Step step("attention's gradient");
  const Descriptor q = step.reads('q', kept.q), o = step.reads('o', kept.o);
  const Descriptor kT = step.reads('k', kept.k.transposed());
  const Descriptor vT = step.reads('v', kept.v.transposed());
  const Descriptor stats = step.reads('l', a.logSums), dO = step.reads('g', gradients.o);
  const Descriptor dQ = step.writes('Q', gradients.q);
  const Descriptor dK = step.writes('K', gradients.k);
  const Descriptor dV = step.writes('V', gradients.v);

  // The scratch is listed with the inputs, since what it holds afterwards is no result.
  const Descriptor r = step.reads('r', t.rowSums);
  std::optional<Descriptor> accumulator;
  if (t.accumulator) accumulator = step.reads('a', *t.accumulator);

  AttentionGraph graph(shape);
  rowSums(graph, dO, o, r);
  const Descriptor scale = graph.constant(shape.scale());
  const Descriptor p = rebuiltProbabilities(graph, q, kT, scale, {}, stats);
  sumOverQueries(graph, kType, p, dO, dV);
  const Descriptor dS = scoreGradients(graph, p, r, dO, vT, scale);
  sumOverQueries(graph, kType, dS, q, dK);
  sumOverKeys(graph, dS, kT, kept.k.layout(), accumulator, dQ);
  graph.addTo(step);
  return step;
}

// ---- Backward, the same list from its end ----

// Each half of a block reads dStream as its output's gradient, and leaves its input's in dBranch.
// The two are added as the next half begins, in the pass that also sums that half's bias gradient.
Steps blockGradients(const Training& t, size_t i) {
  const Block<DeviceTensor>& w = t.weights.blocks[i];
  const Block<DeviceTensor>& d = t.gradients.blocks[i];
  const Kept& a = t.kept[i];
  return {t.join.addAndSum(t.dStream, t.dBranch, d.down.bias),
          linear("down: weight gradient", t.dStream.transposed(), a.hidden, d.down.weights),
          productAndGeluGradient(t.dStream, w.down.weights, a.beforeGelu, t.dHidden),
          biasGradient(t, t.dHidden, d.up.bias),
          linearGradients("up", t.dHidden, a.normed2, w.up.weights, d.up.weights, t.dNormed),
          normGradient(t.dNormed, a.middle, a.statistics2, w.norm2, d.norm2, t.dBranch),

          t.join.addAndSum(t.dStream, t.dBranch, d.out.bias),
          linearGradients("out", t.dStream, a.attended, w.out.weights, d.out.weights, t.dAttended),
          attentionGradient(t, a),
          biasGradient(t, t.dQkv, d.qkv.bias),
          linearGradients("QKV", t.dQkv, a.normed1, w.qkv.weights, d.qkv.weights, t.dNormed),
          normGradient(t.dNormed, t.stream[i], a.statistics1, w.norm1, d.norm1, t.dBranch)};
}

// By now the loss has turned t.logits into their gradient.
Steps backward(const Training& t) {
  const Weights &w = t.weights, &d = t.gradients;
  Steps steps = {
      linearGradients("logits", t.logits, t.normed, w.tokens, d.tokens, t.dNormed),
      normGradient(t.dNormed, t.stream.back(), t.statistics, w.finalNorm, d.finalNorm, t.dBranch),
      setToZero(t.dStream)};
  for (size_t i = t.kept.size(); i-- > 0;) steps += blockGradients(t, i);
  steps += embeddingGradient(t.batch, t.dStream, t.dBranch, d);
  return steps;
}

Steps trainingStep(const Training& t) {
  const int64_t counted = t.sizes.batch * t.sizes.counted;
  Steps steps = forward(t);
  steps += crossEntropy(t.logits, t.sizes.shape.vocabulary, t.batch, counted, t.losses);
  steps += backward(t);
  steps += {t.optimizer.addUp(t.losses, t.gradients), t.optimizer.update(t.gradients, t.weights)};
  return steps;
}

// ---- The walk, on a model small enough for float64. docs/tolerances/gpt2.md has the budgets ----

// Its vocabulary needs padding, and no two of its sizes are equal.
constexpr TrainingSizes kCheckedSizes = {{2, 64, 2, 24, 120}, 3, 24};
constexpr double kCheckedRate = 2e-3;

// Each parameter's, after the first step.
std::vector<Checked> checkGradients(Lesson& lesson, const Training& training, const Array& start,
                                    const Examples& examples) {
  const Shape& shape = training.sizes.shape;
  const Array truth = gradientReference(shape, start, examples).gradient;
  std::vector<Checked> gradients;
  Table table("Each gradient", {"parameter", "error/tolerance"});
  for (const Slot& slot : everySlot(shape)) {
    const Expected expected = gradientBudget(readerOf(truth.values)(slot), shape);
    const std::string label = "gradient of " + slot.name;
    gradients.push_back(lesson.checkQuietly(label, training.gradients.at(slot), expected));
    table.add({slot.name, cell(gradients.back().comparison.worstRatio, "%.3f")});
  }
  lesson.printOnce("tolerance: " + joined(gradients.front().expected.derivation, "\n           "));
  table.print();
  const auto held = [](const Checked& each) { return each.comparison.held(); };
  lesson.require(std::ranges::all_of(gradients, held), "every gradient is within its budget");
  return gradients;
}

struct CheckedSteps {
  Checked losses, update;
  AdamState beforeUpdate;  // the last step's, as is the gradient
  Array gradient;
};

// Takes the steps after the first, and checks every one's loss and the last one's update. All have
// the same examples, so that the loss falls fast and a wrong step shows.
CheckedSteps checkSteps(Lesson& lesson, const Training& training, Network& network,
                        const Array& start, const Examples& examples, int64_t steps) {
  const Shape& shape = training.sizes.shape;
  AdamState beforeUpdate = {start, Array(start.dims), Array(start.dims)};
  AdamState truth = beforeUpdate;
  Array found({steps});
  Expected expected = {{found.dims, {}}, {}, {"a budget: a = u·(|ref| + the loss's fall so far)"}};
  double firstLoss = 0;
  for (int64_t step = 0; step < steps; ++step) {
    if (step > 0) {
      const Checkpoint now = training.optimizer.save();
      beforeUpdate = {flatArray(now.weights), flatArray(now.means), flatArray(now.squares)};
      training.feed(examples, Schedule::at(step, kCheckedRate));
      network.launch();
    }
    found[step] = training.optimizer.totals().loss;
    const auto [loss, gradient] = gradientReference(shape, truth.weights, examples);
    adamWReference(shape, truth, gradient, step, kCheckedRate);
    if (step == 0) firstLoss = loss;
    const double fall = std::abs(firstLoss - loss);  // later steps inherit each one's error
    expected.elements.push_back({loss, numberType(kType).roundoff * (loss + fall)});
  }
  const DeviceTensor losses = lesson.output("losses", CUDNN_DATA_FLOAT, packed(found.dims));
  losses.write(found);
  std::printf("in %ld steps the loss goes from %.4f to %.4f\n", steps, found[0], found[steps - 1]);
  const Checked checkedLosses = lesson.check("losses", losses, expected);

  const Array lastGradient = training.gradients.flat.read();
  AdamState state = beforeUpdate;
  Expected updated = adamWReference(shape, state, lastGradient, steps - 1, kCheckedRate);
  updated.fromResults = true;
  const Checked update = lesson.check("AdamW", training.optimizer.master, updated);
  return {checkedLosses, update, beforeUpdate, lastGradient};
}

void dumpTraining(Lesson& lesson, const Array& start, const Examples& examples,
                  const std::vector<Checked>& gradients, const CheckedSteps& checked) {
  const auto& [layers, width, heads, context, vocabulary] = kCheckedSizes.shape;
  const Attribute shape = {"shape", Dims{layers, width, heads, context, vocabulary}};
  const Attribute rate = {"rate", kCheckedRate};
  const Attribute steps = {"steps", checked.losses.expected.sample.size()};
  const Array tokens = flatArray(examples.tokens), targets = flatArray(examples.targets);
  const std::vector<DumpedInput> inputs = {
      {"weights", start}, {"tokens", tokens}, {"targets", targets}};

  std::vector<DumpedOutput> outputs;
  for (const Slot& slot : everySlot(kCheckedSizes.shape))
    outputs.push_back({slot.name, gradients[outputs.size()]});
  lesson.dump("gpt2_gradients", {shape}, inputs, outputs);
  lesson.dump("gpt2_training", {shape, rate, steps}, inputs, {{"losses", checked.losses}});
  const auto& [weights, means, squares] = checked.beforeUpdate;
  lesson.dump("gpt2_adamw", {shape, rate, steps},
              {{"weights", weights},
               {"means", means},
               {"squares", squares},
               {"gradient", checked.gradient}},
              {{"weights", checked.update}});
}

void checkSmallModel(Lesson& lesson, bool deterministic, int64_t stepCount) {
  // 1. Tensors: a batch, the weights in bf16 and in fp32, and all that the two passes write.
  TrainingSizes sizes = kCheckedSizes;
  sizes.deterministic = deterministic;
  const Checkpoint model = seededCheckpoint(sizes.shape, kWeightSeed);
  const Examples examples = randomExamples(sizes, kInputSeed);
  const Training training(lesson, sizes);
  training.load(model);
  training.feed(examples, Schedule::at(0, kCheckedRate));

  // 2. Operations: forward, the loss, backward, and AdamW.
  const Steps steps = trainingStep(training);

  // 3. Heuristics, only for a graph that the plan cache does not have.
  PlanCache plans = openPlanCache(lesson);
  const NetworkOptions planning =
      networkOptions(lesson.gpu(), plans, {.deterministic = deterministic});

  // 4. Plans, and their variant packs over one workspace.
  Network network(lesson.target(), steps, planning);

  // 5. Execute one step. Each later one is a launch of one CUDA graph.
  training.gradients.flat.fillWithNan();
  network.launch();
  if (!lesson.hasResults()) return;

  // 6. Check its gradients, and then further steps against the same training in float64.
  const Array start = flatArray(model.weights);
  const std::vector<Checked> gradients = checkGradients(lesson, training, start, examples);
  const CheckedSteps checked = checkSteps(lesson, training, network, start, examples, stepCount);

  // 7. Dump for PyTorch's autograd and its own AdamW.
  dumpTraining(lesson, start, examples, gradients, checked);
}

// ---- Learning something ----

struct Options {
  std::string text;  // empty for addition
  Shape shape;
  Recipe recipe;
  std::optional<Checkpoint> resumed;
  fs::path save;
  int64_t saveEvery, checkSteps;
  bool stepsNamed;  // with no GPU, only a number of steps that the reader named is replayed
  bool asShipped;   // no flag has changed the task, the model or the recipe
  bool tune, bench;

  TrainingSizes sizes() const {
    return {shape, recipe.batch, text.empty() ? kAdditionCounted : shape.context,
            recipe.deterministic != 0};
  }

  PlanFlags planFlags() const { return {tune, recipe.deterministic != 0}; }

  Checkpoint start() const {
    return resumed ? *resumed : seededCheckpoint(shape, uint64_t(recipe.seed));
  }

  Examples examplesAt(int64_t step) const {
    const uint64_t seed = noise(~uint64_t(recipe.seed), step);
    return text.empty() ? additionExamples(recipe.batch, seed) : textExamples(text, sizes(), seed);
  }

  Schedule scheduleAt(int64_t step) const {
    return Schedule::at(step, rateAt(step, recipe.steps, recipe.rate));
  }
};

void train(Lesson& lesson, const Options& options) {
  const Stopwatch watch;
  const Checkpoint start = options.start();
  const Training training(lesson, options.sizes());
  training.load(start);
  training.feed(options.examplesAt(start.step), options.scheduleAt(start.step));
  PlanCache plans = openPlanCache(lesson);
  Network network(lesson.target(), trainingStep(training),
                  networkOptions(lesson.gpu(), plans, options.planFlags()));
  printSources(plans);

  // The last round changes no weight. It only shows that the final ones are fit to be saved.
  TrainingLog log(training.optimizer, options.recipe, options.save, options.saveEvery);
  for (int64_t step = start.step; step <= options.recipe.steps; ++step) {
    log.before(step);
    training.feed(options.examplesAt(step), options.scheduleAt(step));
    if (step < options.recipe.steps) {
      network.launch();
    } else {
      launchThrough(network.steps(), "loss and norm");
    }
    log.after(step);
  }
  log.print();
  if (lesson.gpu().present()) {
    std::printf("trained %ld parameters in %.1f s, planning included\n", start.shape.parameters(),
                watch.milliseconds() / 1e3);
  }

  if (!options.text.empty())
    return printSample(lesson.gpu(), training, network.steps(), options.text);
  const double share = testAddition(lesson.gpu(), training, network.steps());
  if (options.asShipped) lesson.require(share >= 0.99, "at least 99% of them are right");
}

void walk(Lesson& lesson, const Options& options) {
  lesson.needs(kAmpere, "fused attention needs Ampere");
  try {
    if (options.bench) return benchmarkTraining(lesson, options.planFlags(), trainingStep);
    checkSmallModel(lesson, options.sizes().deterministic, options.checkSteps);
    if (lesson.gpu().present() || (options.stepsNamed && lesson.hasResults()))
      return train(lesson, options);
    std::puts("skipped: learning needs a GPU; with a few --steps, the replay takes those");
  } catch (const NeedsOtherCudnn& rule) {
    throw Skip(rule.what());  // no flag of the reader's would help
  }
}

// ---- Flags ----

double rateFlag(Flags& flags, double fallback) {
  const std::string text =
      flags.text("rate", formatted("%g", fallback), "the highest learning rate");
  if (!flags.has("rate")) return fallback;
  double rate = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), rate);
  if (error != std::errc() || *end != '\0' || !(rate > 0) || !std::isfinite(rate))
    throw Invalid("--rate takes a positive number, such as 0.002 or 2e-3");
  return rate;
}

void readSizes(Flags& flags, Shape& shape, Recipe& recipe) {
  shape.layers = flags.integer("layers", shape.layers, 1, 64, "blocks; 4 for a text");
  shape.width =
      flags.integer("width", shape.width, 8, 4096, "of the residual stream; 256 for a text");
  shape.heads = flags.integer("heads", shape.heads, 1, 512, "of attention");
  shape.context =
      flags.integer("context", shape.context, 2, 4096, "for a text, bytes in a sequence: 128");
  recipe.batch =
      flags.integer("batch", recipe.batch, 1, 4096, "sequences in a step; 64 for a text");
  recipe.steps = flags.integer("steps", recipe.steps, 1, 100'000'000, "in all, with those resumed");
  recipe.seed =
      flags.integer("seed", recipe.seed, 0, 1'000'000'000, "for the weights and the examples");
  recipe.rate = rateFlag(flags, recipe.rate);
  if (flags.toggle("deterministic", "the same bits on every run")) recipe.deterministic = 1;

  requireRunnable("--layers, --width and --heads", shape);
  const int64_t activations = recipe.batch * shape.context * shape.width * (shape.layers + 1);
  if (activations > int64_t{1} << 28)
    throw Invalid(
        "--batch, --context, --width and --layers multiply to more than the limit of 2^28");
}

void requireResumable(const Options& options) {
  const Checkpoint& saved = *options.resumed;
  if (saved.means.empty()) throw Invalid("--resume: that checkpoint has no optimizer's state");
  if (saved.shape != options.shape) throw Invalid("--resume: a saved model's sizes cannot change");
  if (saved.recipe.textSum != options.recipe.textSum) {
    throw Invalid(saved.recipe.textSum == 0
                      ? "--resume: that run learned addition, and takes no --text"
                      : "--resume: that run needs the same --text again");
  }
  if (saved.step > options.recipe.steps)
    throw Invalid(formatted("--steps: that run has taken %ld already", saved.step));
}

Options readFlags(Flags& flags) {
  Options options = {.shape = {2, 128, 4, kAdditionLength, kByteVocabulary},
                     .recipe = {.steps = 2000, .batch = 256, .rate = 2e-3}};
  const fs::path text = flags.text("text", "", "learn this file's text, in place of addition");
  if (!text.empty()) {
    options.text = textIn(text);
    options.shape = {4, 256, 4, 128, kByteVocabulary};
    options.recipe.batch = 64;
  }
  const fs::path resume = flags.text("resume", "", "go on from this checkpoint, with its settings");
  if (!resume.empty()) {
    options.resumed = readCheckpoint("--resume", resume);
    options.shape = options.resumed->shape;
    options.recipe = options.resumed->recipe;
  }
  options.recipe.textSum = text.empty() ? 0 : int64_t{crc32(options.text)} + 1;
  readSizes(flags, options.shape, options.recipe);
  options.save = flags.text("save", "", "keep a checkpoint in this file");
  options.saveEvery =
      flags.integer("save-every", 500, 1, 100'000'000, "steps between two checkpoints");
  options.checkSteps =
      flags.integer("check-steps", 20, 1, 20, "to compare with float64 beforehand");
  options.tune = flags.toggle("tune", "time each graph's plans, and keep the fastest");
  options.bench =
      flags.toggle("bench", "time a step of GPT-2 124M on 16×1024 tokens, and nothing else");
  options.stepsNamed = flags.has("steps") || options.resumed;
  const std::array changes = {"text",  "resume", "layers", "width",
                              "heads", "batch",  "steps",  "rate"};
  options.asShipped =
      std::ranges::none_of(changes, [&](const char* name) { return flags.has(name); });

  if (options.resumed) requireResumable(options);
  if (!options.save.empty()) requireSavable(options.save, resume);
  if (text.empty() && options.shape.context != kAdditionLength)
    throw Invalid("--context goes with --text: a problem of addition has 16 bytes");
  if (!text.empty() && std::ssize(options.text) <= options.shape.context)
    throw Invalid(
        formatted("--text needs more than the context's %ld bytes", options.shape.context));
  if (options.tune && options.recipe.deterministic)
    throw Invalid(
        "--tune does not go with --deterministic: two runs may time other plans as fastest");
  return options;
}

}  // namespace

int main(int argc, char** argv) {
  return runLesson("36-gpt2-training", argc, argv, readFlags, walk);
}
