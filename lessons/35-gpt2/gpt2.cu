// Lesson 35: GPT-2, from a prompt to its continuation.
//
// Builds on lessons 19, 21, 23 and 33. No attribute is new. What is new is the whole: a prefill
// and a decoding step that share a cache, each one CUDA graph that serves every length.

#include "../../common/cudnn/attention.h"
#include "../../common/gpt2/generation_benchmark.h"
#include "../../common/gpt2/layer_checks.h"
#include "../../common/gpt2/logit_checks.h"
#include "../../common/gpt2/prompts.h"

using namespace course;
using namespace course::gpt2;

namespace {

// ---- The model, as the list of its layers. Nothing runs yet: a Step only describes one ----

// From a.x back to a.x. Each bias, residual and GELU is the epilogue of its matmul.
Steps block(const Block<DeviceTensor>& w, const Activations& a, const DeviceTensor& qkv,
            const Step& attention) {
  return {layerNorm(a.x, w.norm1, a.normed),
          linear("Q, K and V", a.normed, w.qkv, qkv),
          attention,
          linear("out and residual", a.attended, w.out, a.middle, {.residual = a.x}),
          layerNorm(a.middle, w.norm2, a.normed),
          linear("up and GELU", a.normed, w.up, a.hidden, {.gelu = true}),
          linear("down and residual", a.hidden, w.down, a.x, {.residual = a.middle})};
}

// Only the newest token needs logits. Their matrix is the tokens' embedding again.
Steps head(const Weights& w, const Generation& g) {
  return {layerNorm(g.newest.x, w.finalNorm, g.newest.normed),
          product("logits", g.newest.normed, transposedView(w.tokens), g.logits)};
}

// Every place of every sequence at once. The projection's output is the cache: nothing is copied.
Steps prefill(const Weights& w, const Generation& g) {
  Steps steps = {embedAll(g.text.tokens, w, g.all.x)};
  for (size_t i = 0; i < w.blocks.size(); ++i) {
    const DeviceTensor& qkv = g.cache[i].places;
    steps += block(w.blocks[i], g.all, qkv, causalAttention(g.allQueries, qkv, g.all.attended));
  }
  steps += {takeNewest(g.text, g.all.x, g.newest.x)};
  steps += head(w, g);
  return steps;
}

// Lesson 19's graph. Its descriptors know the cache's capacity, and the lengths are data.
Step attendToCache(const Generation& g, const BlockCache& cache) {
  const AttentionShape& shape = g.newestQuery;
  Wiring wiring;
  const Descriptor q = wiring.reads('q', headsOf(cache.newest, shape.q(), kQ));
  const Descriptor kT = wiring.readsTransposed('k', headsOf(cache.slots, shape.kv(), kK));
  const Descriptor v = wiring.reads('v', headsOf(cache.slots, shape.kv(), kV));
  const Descriptor o = wiring.writes('o', headsOf(g.newest.attended, shape.q()));
  const SequenceLengths lengths = {wiring.reads('m', g.ones), wiring.reads('n', g.text.lengths)};

  AttentionGraph graph{shape};
  const Descriptor s = paddingMask(graph, scaledScores(graph, q, kT, lengths), lengths);
  const Descriptor stats = graph.edge(CUDNN_DATA_FLOAT, shape.stats());
  weightedValues(graph, softmaxWithStats(graph, s, stats, kType), v, o, lengths);

  Step step = attentionStep("attention", graph, wiring);
  step.verify = [&g, cache](const NumericalNotes&) {
    return verifyAttention(g.newestQuery, cache.newest, cache.slots, g.newest.attended,
                           g.text.lengths);
  };
  return step;
}

// The newest token of each sequence alone. Its projection goes straight into the cache's slot 0.
Steps decode(const Weights& w, const Generation& g) {
  Steps steps = {embedNewest(g.text, w, g.newest.x)};
  for (size_t i = 0; i < w.blocks.size(); ++i) {
    const BlockCache& cache = g.cache[i];
    steps += block(w.blocks[i], g.newest, cache.newest, attendToCache(g, cache));
  }
  steps += {keepNewest(g.text, g.caches)};
  steps += head(w, g);
  return steps;
}

// ---- The walk ----

void generate(Lesson& lesson, const Target& target, const GenerationOptions& options) {
  // 1. Tensors: the weights, the text, the cache, and what the layers write.
  const Checkpoint model = chooseModel(options, lesson.gpu());
  const Room room = roomFor(options, model.shape, lesson.gpu());
  const Weights weights(lesson, "weights", model.shape);
  const Generation memory(lesson, model.shape, std::ssize(options.prompts), room.capacity);
  weights.load(lesson.gpu(), model.weights);
  memory.load(options.prompts);

  // 2. Operations. Both passes end by adding a token to the text, on the GPU.
  const Step choose = sample(memory.logits, model.shape.vocabulary, options.sampling, memory.text);
  Steps prefillSteps = prefill(weights, memory), decodeSteps = decode(weights, memory);
  prefillSteps.push_back(choose);
  decodeSteps.push_back(choose);

  // 3. Heuristics, for each graph that the plan cache does not have.
  // 4. Plans and variant packs over one workspace, and each pass as one CUDA graph.
  Planner planner(lesson, target, {.tune = options.tune});
  const Program firstToken(planner, prefillSteps), nextToken(planner, decodeSteps);
  planner.printSources();

  // 5. Execute. The host only queues launches, and waits once, to read the text.
  firstToken.launch();
  for (int64_t written = 1; written < room.newTokens; ++written) nextToken.launch();
  TokenLists texts = memory.read();
  if (!lesson.hasResults()) return;
  printContinuations(model, options.prompts, texts);

  // 6. Check. Take the last token back, and get its logits again with no help from the cache.
  const Array fromCache = memory.logits.read();
  checkLastTokens(lesson, texts, fromCache, model.shape, options.sampling);
  checkSampling(lesson);
  for (Dims& text : texts) text.pop_back();
  memory.load(texts);
  firstToken.checkEachStep("Each layer of a fresh prefill");
  const Array fresh = memory.logits.read();
  nextToken.checkEachStep("Each layer of a decoding step");

  const LogitsJudge judge(lesson, weights, texts);
  const Checked logits = judge.check("logits", fromCache);
  judge.compare("the cache against a fresh prefill", fromCache, fresh);

  // 7. Dump the logits for PyTorch. The first block's layers were dumped with their checks.
  judge.dump(logits, fileOf(options, model));
}

void walk(Lesson& lesson, const GenerationOptions& options) {
  lesson.needs(kAmpere, "fused attention needs Ampere");
  const Target target(lesson.gpu().stream(), lesson.gpu().profileJson());
  if (options.bench) return benchmarkGeneration(lesson, target, options.tune, prefill, decode);
  generate(lesson, target, options);
}

}  // namespace

int main(int argc, char** argv) { return runLesson("35-gpt2", argc, argv, generationFlags, walk); }
