// Lesson 16: attention as one operation.
//
// Builds on lessons 09 and 11. New here: O = softmax(scale·Q·Kᵀ)·V as the single SDPA operation,
// its three usual layouts as strides, and why its memory grows with S and not with S².

#include <bit>

#include "../../common/cases/attention_limits.h"
#include "../../common/cudnn/graph.h"
#include "../../common/problems/attention_memory.h"
#include "../../common/problems/attention_trials.h"
#include "../../common/problems/plain_attention.h"
#include "../../common/problems/unfused_attention.h"
#include "../../common/run/wiring.h"
#include "../../common/support/table.h"

using namespace course;

namespace {

// ---- The walk ----

struct Tensors {
  Descriptor q, k, v, o, scale;
};

// There is no descriptor for the mathematics: the sums and the softmax are always fp32.
Descriptor attentionOperation([[maybe_unused]] const Tensors& tensors) {
#if CUDNN_VERSION >= 91301
  Descriptor sdpa(CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR);
  sdpa.set(CUDNN_ATTR_OPERATION_SDPA_FWD_QDESC, tensors.q);
  sdpa.set(CUDNN_ATTR_OPERATION_SDPA_FWD_KDESC, tensors.k);  // like V, not transposed
  sdpa.set(CUDNN_ATTR_OPERATION_SDPA_FWD_VDESC, tensors.v);
  sdpa.set(CUDNN_ATTR_OPERATION_SDPA_FWD_ODESC, tensors.o);
  sdpa.set(CUDNN_ATTR_OPERATION_SDPA_FWD_SCALEDESC, tensors.scale);  // 1/√D is no default
  sdpa.finalize();
  return sdpa;
#else
  throw NeedsOtherCudnn("the SDPA operation needs cuDNN 9.13.1; lesson 17's graph does not");
#endif
}

// `judge` holds a layer's tensors and their reference. The scale must outlive the result.
BoundPlan attend(Lesson& lesson, const Target& target, const std::string& name,
                 const AttentionJudge& judge, float& scale) {
  const AttentionTensors& layer = judge.tensors;

  // 1. Tensors. `wiring` notes each UID's memory for step 5.
  Wiring wiring;
  const Descriptor q = wiring.reads('q', layer.q);   // (B, H, Sq, D)
  const Descriptor k = wiring.reads('k', layer.k);   // (B, H, Skv, D)
  const Descriptor v = wiring.reads('v', layer.v);   // (B, H, Skv, D)
  const Descriptor o = wiring.writes('o', layer.o);  // (B, H, Sq, D)
  const Descriptor a = wiring.scalar('a', 4, scale);

  // 2. One operation, and its graph. The Sq × Skv scores appear nowhere.
  const Descriptor graph = operationGraph(target, {attentionOperation({q, k, v, o, a})});

  // 3. Heuristics: firstPlan has the configurations ranked,
  // 4. and makes a plan of the first that builds, which here means compiling a kernel.
  const Plan plan = firstPlan(target, graph);

  // 5. Workspace and variant pack, and execute.
  BoundPlan bound(lesson, target, plan, wiring.inputs, wiring.outputs, wiring.scalars);
  bound.run();

  // 6. Check against the float64 reference.
  const Checked checked = lesson.check(name, layer.o, judge.expected.o);

  // 7. Dump for PyTorch.
  judge.dump(lesson, {{"o", checked}});
  return bound;
}

std::optional<double> timeAttention(Lesson& lesson, const Target& target, const std::string& name,
                                    const AttentionTensors& layer) {
  float scale = layer.shape.scale();
  return attend(lesson, target, name, AttentionJudge(layer), scale).time(name);
}

// ---- Layouts: the dimensions are always (B, H, S, D), and only the strides change ----

AttentionTensors separate(Lesson& lesson, const std::string& name, const AttentionShape& shape,
                          cudnnDataType_t type, Layout (*layoutOf)(const Dims&)) {
  const AttentionInputs values = randomAttention(shape);
  return {shape, lesson.input("q, " + name, type, layoutOf(shape.q()), values.q),
          lesson.input("k, " + name, type, layoutOf(shape.kv()), values.k),
          lesson.input("v, " + name, type, layoutOf(shape.kv()), values.v),
          lesson.output("o", type, layoutOf(shape.q()))};
}

// One projection's output, (B, S, 3, H, D) in memory: three views with the same strides, whose
// addresses lie H·D elements apart. Nothing is split or copied.
AttentionTensors packedQkv(Lesson& lesson, const AttentionShape& shape, cudnnDataType_t type) {
  const Dims dims = {shape.batch, shape.queries, 3, shape.heads, shape.dim};
  const DeviceTensor qkv = lesson.input("qkv", type, packed(dims), uniform(dims, kInputSeed, 2));
  const Layout each = bshd(shape.q(), 3);
  const int64_t part = shape.heads * shape.dim;
  return {shape, qkv.view("q", each), qkv.view("k", each, part), qkv.view("v", each, 2 * part),
          lesson.output("o", type, bshd(shape.q()))};
}

// ---- Variations ----

// With Q = 0 every weight is exactly 1, so O is the mean of V. On ±1, over a power of two of keys,
// nothing is rounded before the end, and a single dropped key shows.
void checkExactly(Lesson& lesson, const BoundPlan& fused, const AttentionTensors& layer) {
  layer.q.write(Array(layer.q.dims()));
  layer.v.write(signs(layer.v.dims(), 2));
  AttentionJudge judge(layer);
  judge.expected.o.exact = true;
  judge.expected.o.derivation = {"none: a mean of 2^n values ±1 is exact in any order"};
  fused.run();
  judge.check(lesson, "fused on ±1");
}

struct Options {
  AttentionShape shape;
  cudnnDataType_t type;
  bool ownShape, unfusedOnly, timedOnly, noPlain, edges;
};

void walk(Lesson& lesson, const Options& options) {
  const AttentionShape& shape = options.shape;
  const cudnnDataType_t type = options.type;
  if (type == CUDNN_DATA_BFLOAT16) lesson.needs(kAmpere, "bf16 needs Ampere");
  const Target target(lesson.gpu().stream(), lesson.gpu().profileJson());
  if (options.edges) {
    lesson.needs(kAmpere, "fused attention needs Ampere");
    return tryAwkwardShapes(lesson, [&](const std::string& name, const AttentionShape& each) {
      timeAttention(lesson, target, name, separate(lesson, name, each, type, packed));
    });
  }

  const AttentionJudge judge(separate(lesson, "BHSD", shape, type, packed));
  float scale = shape.scale();
  std::optional<BoundPlan> fused;
  try {
    if (!options.unfusedOnly) fused = attend(lesson, target, "fused, BHSD", judge, scale);
  } catch (const NeedsOtherCudnn& rule) {
    std::printf("skipped: the fused path, so the unfused path runs: %s\n", rule.what());
  } catch (const NoEngine& refusal) {
    if (!options.ownShape && lesson.gpu().capability() >= kAmpere) throw;  // that one must fuse
    std::printf("fused: refused, so the unfused path runs: %s\n",
                shortened(oneLine(refusal.what()), 200).c_str());
  }

  Table table("Attention, forward", {"path", "µs"});
  const std::string name = fused ? "fused, BHSD" : "unfused, BHSD";
  table.add(
      {name, cell(fused ? fused->time(name) : runUnfusedAttention(lesson, target, name, judge))});
  if (!options.noPlain) table.add({"plain kernel, BHSD", cell(runPlainAttention(lesson, judge))});
  if (!fused || options.timedOnly) return table.print();

  const auto addLayout = [&](const std::string& label, const AttentionTensors& layer) {
    table.add({label, cell(timeAttention(lesson, target, label, layer))});
  };
  addLayout("fused, BSHD",
            separate(lesson, "BSHD", shape, type, [](const Dims& dims) { return bshd(dims); }));
  if (shape.queries == shape.keys) addLayout("fused, packed QKV", packedQkv(lesson, shape, type));
  if (std::has_single_bit(uint64_t(shape.keys))) checkExactly(lesson, *fused, judge.tensors);
  table.print();
  showAttentionMemory(lesson, target);
}

Options readFlags(Flags& flags) {
  const AttentionShape shape = attentionFlags(flags, {2, 4, 256, 256, 64});
  requireWithinLimits("--q and --keys", shape, {.operand = 32, .headScore = 24});
  if (flags.has("unfused")) requireRoomForScores(shape);
  return {shape,
          flags.dataType({CUDNN_DATA_HALF, CUDNN_DATA_BFLOAT16}),
          flags.has("q") || flags.has("keys"),
          flags.toggle("unfused", "take the unfused path, as on Turing"),
          flags.toggle("timed-only", "run BHSD alone, for the benchmark"),
          flags.toggle("no-plain", "leave out the plain kernel"),
          flags.toggle("edges", "try awkward lengths and wide heads instead")};
}

}  // namespace

int main(int argc, char** argv) { return runLesson("16-attention", argc, argv, readFlags, walk); }
