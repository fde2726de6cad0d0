// Lesson 35: GPT-2, from a prompt to its continuation.
//
// Builds on lessons 19, 21, 23 and 33. No attribute is new. What is new is the whole: a prefill
// and a decoding step that share a cache, each one CUDA graph that serves every length.

#include <sstream>

#include "../../common/cudnn/attention.h"
#include "../../common/gpt2/embedding.h"
#include "../../common/gpt2/planning.h"
#include "../../common/gpt2/spelling.h"
#include "../../common/gpt2/weights.h"
#include "../../common/reference/block_steps.h"
#include "../../common/reference/matmul.h"
#include "../../common/run/steps.h"
#include "../../common/support/table.h"
#include "benchmark.h"
#include "known_draws.h"
#include "layer_references.h"
#include "token_kernels.h"

using namespace course;
using namespace course::gpt2;

namespace {

// ---- The memory: the text, the KV cache, and what the layers write ----

// Every block writes to the same ones.
struct Activations {
  Activations(Lesson& lesson, int64_t rows, int64_t width)
      : x(matrix(lesson, "x", rows, width)),
        normed(matrix(lesson, "normed", rows, width)),
        attended(matrix(lesson, "attended", rows, width)),
        middle(matrix(lesson, "middle", rows, width)),
        hidden(matrix(lesson, "hidden", rows, 4 * width)) {}

  DeviceTensor x, normed, attended, middle, hidden;
};

// Three views of one block's cache. Each sequence has `capacity` slots, and a slot is a row of the
// projection: Q is there only because the projection writes it.
//
// A CUDA graph's addresses are fixed, so a decoding step always writes to slot 0, and token i is
// kept in slot i + 1. Attention does not mind the order of its keys.
struct BlockCache {
  DeviceTensor slots;   // all of them, sequence after sequence
  DeviceTensor places;  // the same from one row further on, for the prefill
  DeviceTensor newest;  // slot 0 of each sequence
};

struct Generation {
  // Each of `batch` sequences may grow to `capacity` tokens.
  Generation(Lesson& lesson, const Shape& shape, int64_t batch, int64_t capacity)
      : allQueries(causalShape(shape, batch, capacity)),
        newestQuery{batch, shape.heads, 1, capacity, allQueries.dim},
        text{matrix(lesson, "tokens", batch, capacity, CUDNN_DATA_INT32),
             lesson.output("lengths", CUDNN_DATA_INT32, packed(allQueries.lengths()))},
        ones(lesson.output("ones", CUDNN_DATA_INT32, text.lengths.layout())),
        caches(lesson.output("caches", kType,
                             packed({shape.layers, batch * capacity + 1, 3 * shape.width}))),
        all(lesson, batch * capacity, shape.width),
        newest(lesson, batch, shape.width),
        logits(matrix(lesson, "logits", batch, shape.paddedVocabulary(), CUDNN_DATA_FLOAT)) {
    const int64_t slot = columnsOf(caches);
    const Layout everySlot = packed({1, batch * capacity, slot});
    const Layout firstSlots = {{1, batch, slot}, {everySlot.span(), capacity * slot, 1}};
    for (int64_t layer = 0; layer < shape.layers; ++layer) {
      const int64_t first = layer * rowsOf(caches) * slot;
      cache.push_back({.slots = caches.view("slots", everySlot, first),
                       .places = caches.view("places", everySlot, first + slot),
                       .newest = caches.view("newest", firstSlots, first)});
    }
    ones.write(Array(ones.dims(), 1));
  }

  // The places past a sequence's end hold token 0. The causal mask hides them from the real ones.
  void load(const TokenLists& sequences) const {
    Array tokens(text.tokens.dims()), lengths(text.lengths.dims());
    for (int64_t b = 0; b < lengths.size(); ++b) {
      std::ranges::copy(sequences[b], &tokens[b * columnsOf(text.tokens)]);
      lengths[b] = double(sequences[b].size());
    }
    text.tokens.write(tokens);
    text.lengths.write(lengths);
  }

  TokenLists read() const {
    const std::vector<int32_t> tokens = download<int32_t>(text.tokens);
    TokenLists sequences;
    for (const int32_t length : download<int32_t>(text.lengths)) {
      const auto first = tokens.begin() + std::ssize(sequences) * columnsOf(text.tokens);
      sequences.emplace_back(first, first + length);
    }
    return sequences;
  }

  AttentionShape allQueries, newestQuery;
  Text text;
  DeviceTensor ones;  // int32 (B, 1, 1, 1): a decoding step has one query in each sequence

  DeviceTensor caches;  // (blocks, B·capacity + 1, 3·width)
  std::vector<BlockCache> cache;

  Activations all;      // a row for every place
  Activations newest;   // a row for each sequence, as have the logits
  DeviceTensor logits;  // fp32: GPT-2's are near −100, where bf16 has steps of 0.5
};

// ---- The model, as the list of its layers. Nothing runs yet: a Step only describes one ----

// From a.x back to a.x. Each bias, residual and GELU is the epilogue of its matmul.
Steps block(const Block<DeviceTensor>& w, const Activations& a, const DeviceTensor& qkv,
            const Step& attend) {
  return {layerNorm("layer norm", a.x, a.normed, normOf(w.norm1)),
          linear("Q, K and V", a.normed, w.qkv.weights.transposed(), qkv, {.bias = w.qkv.bias}),
          attend,
          linear("out and residual", a.attended, w.out.weights.transposed(), a.middle,
                 {.bias = w.out.bias, .residual = a.x}),
          layerNorm("layer norm", a.middle, a.normed, normOf(w.norm2)),
          linear("up and GELU", a.normed, w.up.weights.transposed(), a.hidden,
                 {.bias = w.up.bias, .activation = CUDNN_POINTWISE_GELU_APPROX_TANH_FWD}),
          linear("down and residual", a.hidden, w.down.weights.transposed(), a.x,
                 {.bias = w.down.bias, .residual = a.middle})};
}

// Only the newest token needs logits. Their matrix is the tokens' embedding again.
Steps head(const Weights& w, const Generation& g) {
  return {layerNorm("layer norm", g.newest.x, g.newest.normed, normOf(w.finalNorm)),
          linear("logits", g.newest.normed, w.tokens.transposed(), g.logits)};
}

// Every place of every sequence at once. The projection's output is the cache: nothing is copied.
Steps prefill(const Weights& w, const Generation& g) {
  Steps steps = embedding(g.text.tokens, w, g.all.x);
  for (size_t i = 0; i < w.blocks.size(); ++i) {
    const DeviceTensor& qkv = g.cache[i].places;
    const AttentionOperands operands = operandsIn(g.allQueries, qkv, g.all.attended);
    steps += block(w.blocks[i], g.all, qkv, attention("attention", g.allQueries, operands));
  }
  steps += takeNewest(g.text, g.all.x, g.newest.x);
  steps += head(w, g);
  return steps;
}

// Lesson 19's graph. Its descriptors know the cache's capacity, and the lengths are data.
Step attendToCache(const Generation& g, const BlockCache& cache) {
  const AttentionShape& shape = g.newestQuery;
  Step step("attention");
  const Descriptor q = step.reads('q', headsOf(cache.newest, shape.q(), kQ));
  const Descriptor kT = step.reads('k', headsOf(cache.slots, shape.kv(), kK).transposed());
  const Descriptor v = step.reads('v', headsOf(cache.slots, shape.kv(), kV));
  const Descriptor o = step.writes('o', headsOf(g.newest.attended, shape.q()));
  const SequenceLengths lengths = {step.reads('m', g.ones), step.reads('n', g.text.lengths)};

  AttentionGraph graph(shape);
  const Descriptor s = paddingMask(graph, scaledScores(graph, q, kT, lengths), lengths);
  const Descriptor stats = graph.edge(CUDNN_DATA_FLOAT, shape.stats());
  weightedValues(graph, softmaxWithStats(graph, s, stats, kType), v, o, lengths);
  graph.addTo(step);
  return step;
}

// The newest token of each sequence alone. Its projection goes straight into the cache's slot 0.
Steps decode(const Weights& w, const Generation& g) {
  Steps steps = embedding(g.text.tokens, w, g.newest.x, g.text.lengths);
  for (size_t i = 0; i < w.blocks.size(); ++i) {
    const BlockCache& cache = g.cache[i];
    steps += block(w.blocks[i], g.newest, cache.newest, attendToCache(g, cache));
  }
  steps += keepNewest(g.text, g.caches);
  steps += head(w, g);
  return steps;
}

// ---- Checks. docs/tolerances/gpt2.md has the bounds and the budget ----

// The steps of one name, over all the blocks.
struct LayerErrors {
  std::string name, engine;
  int count = 0;
  double worstRatio = 0;
};

void dumpLayer(Lesson& lesson, const LayerReference& reference, const Checked& checked) {
  if (reference.operation.empty()) return;
  std::vector<DumpedInput> inputs;
  inputs.reserve(reference.inputs.size());
  for (const auto& [name, values] : reference.inputs) inputs.push_back({name, values});
  lesson.dump(reference.operation, reference.attributes, inputs, {{reference.outputName, checked}});
}

// Runs a pass but for its sampling, and checks each layer on the input that it really had. The
// first of each name is dumped.
void checkEachLayer(Lesson& lesson, const std::string& title, const Steps& steps) {
  std::vector<LayerErrors> layers;
  for (const Step& step : steps) {
    if (!hasReference(step)) {
      if (!step.advances) step.launch();
      continue;
    }
    run(lesson, step);
    LayerReference reference = referenceOf(step);
    reference.expected.fromResults = true;
    const Checked checked = lesson.checkQuietly(step.name(), reference.output, reference.expected);
    auto layer = std::ranges::find(layers, step.name(), &LayerErrors::name);
    if (layer == layers.end()) {
      layer = layers.insert(layer, LayerErrors{step.name(), engineText(step)});
      dumpLayer(lesson, reference, checked);
    }
    ++layer->count;
    layer->worstRatio = std::max(layer->worstRatio, checked.comparison.worstRatio);
  }
  Table table(title, {"layer", "times", "engine", "worst error/tolerance"});
  for (const auto& [name, engine, count, worstRatio] : layers)
    table.add({name, std::to_string(count), engine, cell(worstRatio, "%.3f")});
  table.print();
}

// What follows each text's last token, by the whole model in float64.
Array logitsReference(const Weights& weights, const TokenLists& texts) {
  Dims lastRows;
  for (const Dims& text : texts)
    lastRows.push_back((lastRows.empty() ? -1 : lastRows.back()) + std::ssize(text));
  const ForwardValues values = forwardReference(weights.shape, weights.reader(), texts);
  return logitsAt(lastRows, weights.shape, weights.reader(), values);
}

// Softmax ignores a row's mean, and real GPT-2's is so large that a budget in proportion to it
// would pass anything. So each row is compared less its mean, and without its padding.
Array centred(const Array& logits, int64_t vocabulary) {
  Array result({1, logits.dims[1], vocabulary});
  for (int64_t row = 0; row < result.dims[1]; ++row) {
    const double* own = rowOf(logits, 0, row);
    KahanSum sum;
    for (int64_t token = 0; token < vocabulary; ++token) sum.add(own[token]);
    for (int64_t token = 0; token < vocabulary; ++token)
      result[row * vocabulary + token] = own[token] - sum.value() / double(vocabulary);
  }
  return result;
}

Checked checkLogits(Lesson& lesson, const std::string& label, const Array& logits,
                    const Array& truth, int64_t vocabulary, int64_t roundings) {
  const Array wanted = centred(truth, vocabulary);
  Expected expected = withinBudget({wanted.dims, {}}, wanted.values, roundings, kType);
  expected.fromResults = true;  // the tokens are the model's own
  const DeviceTensor found = lesson.output(label, CUDNN_DATA_FLOAT, packed(wanted.dims));
  found.write(centred(logits, vocabulary));
  return lesson.check(label, found, expected);
}

void checkLastTokens(Lesson& lesson, const TokenLists& texts, const Array& logits,
                     const Shape& shape, const Sampling& sampling) {
  bool allLikely = true;
  for (int64_t b = 0; b < std::ssize(texts); ++b) {
    const double* row = rowOf(logits, 0, b);
    const auto isLarger = [&](double logit) { return logit > row[texts[b].back()]; };
    allLikely &= std::count_if(row, row + shape.vocabulary, isLarger) < sampling.topK;
  }
  lesson.require(allLikely, formatted("each last token is among the likeliest %ld", sampling.topK));
}

void dumpLogits(Lesson& lesson, const fs::path& model, const TokenLists& texts,
                const Checked& checked) {
  Dims lengths, tokens;
  for (const Dims& text : texts) {
    lengths.push_back(std::ssize(text));
    tokens.insert(tokens.end(), text.begin(), text.end());
  }
  lesson.dump("gpt2_logits", {{"model", model.string()}, {"lengths", lengths}},
              {{"tokens", flatArray(tokens)}}, {{"centred", checked}});
}

// ---- The walk ----

constexpr int64_t kMostPrompts = 32, kMostTokens = 4096;

struct Options {
  fs::path model;  // empty for seeded weights
  TokenLists prompts;
  std::optional<int64_t> newTokens;
  Sampling sampling;
  bool tune, bench;
};

Checkpoint chooseModel(const Options& options, const Gpu& gpu) {
  if (!options.model.empty()) {
    Checkpoint model = readCheckpoint("--model", options.model);
    std::printf("weights: %s\n", jsonString(options.model).c_str());
    return model;
  }
  // The replay is slow, and at full size seeded weights would show it nothing more.
  const Shape small = {2, 128, 2, kGpt2Small.context, kGpt2Small.vocabulary};
  const Shape shape = gpu.present() ? kGpt2Small : small;
  std::printf(
      "weights: seeded random numbers, so the tokens mean nothing; %ld blocks of width %ld\n",
      shape.layers, shape.width);
  return seededCheckpoint(shape, kWeightSeed);
}

struct Room {
  int64_t newTokens;  // for each prompt
  int64_t capacity;   // at least the longest prompt and those
};

// Throws Invalid if the prompts do not suit the model.
Room roomFor(const Options& options, const Shape& shape, const Gpu& gpu) {
  int64_t longest = 0;
  for (const Dims& prompt : options.prompts) {
    longest = std::max(longest, std::ssize(prompt));
    if (std::ranges::max(prompt) >= shape.vocabulary)
      throw Invalid(formatted("--tokens: this model's tokens end at %ld", shape.vocabulary - 1));
  }
  const int64_t left = shape.context - longest;
  if (options.newTokens.value_or(1) > left) {
    throw Invalid(
        formatted("--prompt and --new: %ld tokens and %ld more are past the context of %ld",
                  longest, options.newTokens.value_or(1), shape.context));
  }
  const int64_t newTokens =
      options.newTokens.value_or(std::min<int64_t>(gpu.present() ? 32 : 3, left));
  if ((longest + newTokens) * std::ssize(options.prompts) > kMostTokens) {
    throw Invalid(
        "--prompt and --new: padded to the longest, the texts are past the limit of 4096 "
        "tokens, which the float64 reference has to repeat");
  }
  // Rounded up, so that prompts of similar lengths find each other's plans in the cache.
  return {newTokens, std::min((longest + newTokens + 63) / 64 * 64, shape.context)};
}

void printContinuations(const Checkpoint& model, const TokenLists& prompts,
                        const TokenLists& texts) {
  for (size_t b = 0; b < prompts.size(); ++b) {
    const Dims written(texts[b].begin() + std::ssize(prompts[b]), texts[b].end());
    std::printf("prompt: %s\ncontinuation: %s\n", spelled(model, prompts[b]).c_str(),
                spelled(model, written).c_str());
  }
}

void generate(Lesson& lesson, const Options& options) {
  // 1. Tensors: the weights, the text, the cache, and what the layers write.
  const Checkpoint model = chooseModel(options, lesson.gpu());
  const Shape& shape = model.shape;
  const Room room = roomFor(options, shape, lesson.gpu());
  const Weights weights(lesson, "weights", shape);
  const Generation memory(lesson, shape, std::ssize(options.prompts), room.capacity);
  weights.load(model.weights);
  memory.load(options.prompts);

  // 2. Operations. Both passes end by adding a token to the text, on the GPU.
  const Step choose = sample(memory.logits, shape.vocabulary, options.sampling, memory.text);
  const Steps prefillSteps = {prefill(weights, memory), choose};
  const Steps decodeSteps = {decode(weights, memory), choose};

  // 3. Heuristics, only for a graph that the plan cache does not have.
  PlanCache plans = openPlanCache(lesson);
  const NetworkOptions planning = networkOptions(lesson.gpu(), plans, {.tune = options.tune});

  // 4. Plans, and for each pass its variant packs over one workspace.
  Network firstToken(lesson.target(), prefillSteps, planning);
  Network nextToken(lesson.target(), decodeSteps, planning);
  printSources(plans);

  // 5. Execute. From its second launch on, a pass is one CUDA graph. The host only queues them, and
  // waits once, to read the text.
  firstToken.launch();
  for (int64_t written = 1; written < room.newTokens; ++written) nextToken.launch();
  TokenLists texts = memory.read();
  if (!lesson.hasResults()) return;
  printContinuations(model, options.prompts, texts);

  // 6. Check. Take the last token back, and get its logits again with no help from the cache.
  const Array fromCache = memory.logits.read();
  checkLastTokens(lesson, texts, fromCache, shape, options.sampling);
  checkSampling(lesson);
  for (Dims& text : texts) text.pop_back();
  memory.load(texts);
  checkEachLayer(lesson, "Each layer of a fresh prefill", firstToken.steps());
  const Array fresh = memory.logits.read();
  checkEachLayer(lesson, "Each layer of a decoding step", nextToken.steps());

  const Checked logits = checkLogits(lesson, "logits", fromCache, logitsReference(weights, texts),
                                     shape.vocabulary, forwardRoundings(shape));
  checkLogits(lesson, "the cache against a fresh prefill", fromCache, fresh, shape.vocabulary,
              2 * forwardRoundings(shape));  // both have errors

  // 7. Dump the logits for PyTorch, which reads the model from its file.
  const bool isSeeded = options.model.empty();
  dumpLogits(lesson, isSeeded ? storedForCrossCheck(model) : fs::absolute(options.model), texts,
             logits);
}

void walk(Lesson& lesson, const Options& options) {
  lesson.needs(kAmpere, "fused attention needs Ampere");
  try {
    if (options.bench) return benchmarkGeneration(lesson, options.tune, prefill, decode);
    generate(lesson, options);
  } catch (const NeedsOtherCudnn& rule) {
    throw Skip(rule.what());  // no flag of the reader's would help
  }
}

// ---- Flags ----

TokenLists promptsIn(const std::string& lists) {
  TokenLists prompts;
  std::istringstream stream(lists);
  for (std::string list; std::getline(stream, list, ';');) {
    const std::optional<Dims> tokens = parseIntegers(list);
    if (!tokens || tokens->empty() || std::ranges::min(*tokens) < 0)
      throw Invalid(
          "--tokens takes lists of tokens' numbers, with a semicolon between two prompts");
    prompts.push_back(*tokens);
  }
  if (std::ssize(prompts) > kMostPrompts) throw Invalid("--prompt: past the limit of 32 prompts");
  return prompts;
}

Options readFlags(Flags& flags) {
  flags.text("prompt", "", "the text to continue; give it several times for a batch");
  if (flags.has("prompt"))
    throw Invalid("--prompt: `make 35` runs the tokenizer; the program itself takes --tokens");
  const std::string capitalOfFrance = "464,3139,286,4881,318";
  Options options = {.prompts = promptsIn(flags.text("tokens", capitalOfFrance,
                                                     "the prompts as numbers: 1,2;3,4,5"))};
  const int64_t newTokens =
      flags.integer("new", 32, 1, kMostTokens, "tokens to write; 3 with no GPU");
  if (flags.has("new")) options.newTokens = newTokens;
  options.sampling = {flags.integer("top-k", 1, 1, 100, "draw from this many likeliest tokens"),
                      uint64_t(flags.integer("seed", 0, 0, 1'000'000'000, "for those draws"))};
  options.model =
      flags.text("model", "", "a folder with a GPT-2 from the hub, or a file of lesson 36");
  const bool random = flags.toggle("random", "use seeded random weights, and fetch nothing");
  options.tune = flags.toggle("tune", "time each graph's plans, and keep the fastest");
  options.bench = flags.toggle("bench", "time prefill and decoding on seeded weights");
  if (flags.has("model") && (random || options.bench))
    throw Invalid("--model goes with neither --random nor --bench");
  return options;
}

}  // namespace

int main(int argc, char** argv) { return runLesson("35-gpt2", argc, argv, readFlags, walk); }
