// Lesson 16: attention as one operation.
//
// Builds on lessons 09 and 11. New here: O = softmax(scale·Q·Kᵀ)·V as the single SDPA operation,
// its three usual layouts as strides, and why its memory grows with S and not with S².

#include <bit>

#include "../../common/cases/attention_limits.h"
#include "../../common/cases/plain_attention.h"
#include "../../common/run/steps.h"
#include "../../common/support/table.h"
#include "edge_cases.h"
#include "unfused_attention.h"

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

// `judge` holds a layer's tensors, and the float64 reference for what is stored in them.
Step attend(Lesson& lesson, const std::string& name, const AttentionJudge& judge) {
  const Target& target = lesson.target();
  const AttentionTensors& layer = judge.tensors;

  // 1. Tensors.
  Step step(name);
  const Descriptor q = step.reads('q', layer.q);   // (B, H, Sq, D)
  const Descriptor k = step.reads('k', layer.k);   // (B, H, Skv, D)
  const Descriptor v = step.reads('v', layer.v);   // (B, H, Skv, D)
  const Descriptor o = step.writes('o', layer.o);  // (B, H, Sq, D)
  const Descriptor scale = step.scalar('a', layer.shape.scale());

  // 2. One operation. The Sq × Skv scores appear nowhere.
  step.add(attentionOperation({q, k, v, o, scale}));

  // 3. Heuristics, and a plan of the first configuration that builds. Here that compiles a kernel.
  const Plan plan = firstPlan(target, step.graph(target));

  // 4. The workspace and the variant pack.
  step.bind(target, plan);

  // 5. Execute.
  run(lesson, step);

  // 6. Check against the float64 reference.
  const Checked checked = lesson.check(name, layer.o, judge.expected.o);

  // 7. Dump for PyTorch.
  judge.dump(lesson, {{"o", checked}});
  return step;
}

std::optional<double> timeAttention(Lesson& lesson, const std::string& name,
                                    const AttentionTensors& layer) {
  const Step step = attend(lesson, name, AttentionJudge(layer));
  return timeOf(lesson, name, step);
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
void checkExactly(Lesson& lesson, const Step& fused, const AttentionTensors& layer) {
  layer.q.write(Array(layer.q.dims()));
  layer.v.write(signs(layer.v.dims(), 2));
  AttentionJudge judge(layer);
  judge.expected.o.exact = true;
  judge.expected.o.derivation = {"none: a mean of 2^n values ±1 is exact in any order"};
  run(lesson, fused);
  judge.check(lesson, "fused on ±1");
}

// A configuration knows its workspace, so nothing is compiled or allocated here.
int64_t workspaceFor(const Target& target, const AttentionShape& shape) {
  const auto operand = [&](int64_t uid) { return tensor(uid, CUDNN_DATA_HALF, packed(shape.q())); };
  const Descriptor sdpa = attentionOperation(
      {operand('q'), operand('k'), operand('v'), operand('o'), scalarTensor('a', 4)});
  const Descriptor graph = operationGraph(target, {sdpa});
  const std::vector<EngineConfig> configs = rankedConfigs(target, graph, CUDNN_HEUR_MODE_A);
  if (configs.empty()) throw NoEngine(lastCudnnError());
  return workspaceOf(configs.front());
}

void showMemory(Lesson& lesson) {
  Table table("Memory for 16 heads of 128 in fp16, MiB",
              {"length", "Q, K, V and O", "workspace", "scores, if stored in fp32"});
  const auto mebibytes = [](int64_t bytes) { return cell(double(bytes) / 0x1p20); };
  std::vector<double> perToken;
  for (const int64_t length : {1024, 2048, 4096, 8192, 10240}) {
    const AttentionShape shape = {1, 16, length, length, 128};
    const int64_t tensors = 4 * 2 * elementCount(shape.q());
    const int64_t workspace = workspaceFor(lesson.target(), shape);
    table.add({std::to_string(length), mebibytes(tensors), mebibytes(workspace),
               mebibytes(4 * elementCount(shape.scores()))});
    perToken.push_back(double(tensors + workspace) / double(length));
  }
  table.print();
  lesson.require(std::ranges::max(perToken) <= perToken.front(),
                 "memory for each token does not grow with the length");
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
  if (options.edges) {
    lesson.needs(kAmpere, "fused attention needs Ampere");
    return tryAwkwardShapes(lesson, [&](const std::string& name, const AttentionShape& each) {
      timeAttention(lesson, name, separate(lesson, name, each, type, packed));
    });
  }

  const AttentionJudge judge(separate(lesson, "BHSD", shape, type, packed));
  std::optional<Step> fused;
  try {
    if (!options.unfusedOnly) fused = attend(lesson, "fused, BHSD", judge);
  } catch (const NeedsOtherCudnn& rule) {
    std::printf("skipped: the fused path, so the unfused path runs: %s\n", rule.what());
  } catch (const NoEngine& refusal) {
    if (!options.ownShape && lesson.gpu().capability() >= kAmpere) throw;  // that one must fuse
    std::printf("fused: refused, so the unfused path runs: %s\n",
                shortened(oneLine(refusal.what()), 200).c_str());
  }

  Table table("Attention, forward", {"path", "µs"});
  if (fused) {
    table.add({fused->name(), cell(timeOf(lesson, fused->name(), *fused))});
  } else {
    table.add({"unfused, BHSD", cell(runUnfusedAttention(lesson, "unfused, BHSD", judge))});
  }
  if (!options.noPlain) table.add({"plain kernel, BHSD", cell(runPlainAttention(lesson, judge))});
  if (!fused || options.timedOnly) return table.print();

  const auto addLayout = [&](const std::string& label, const AttentionTensors& layer) {
    table.add({label, cell(timeAttention(lesson, label, layer))});
  };
  addLayout("fused, BSHD",
            separate(lesson, "BSHD", shape, type, [](const Dims& dims) { return bshd(dims); }));
  if (shape.queries == shape.keys) addLayout("fused, packed QKV", packedQkv(lesson, shape, type));
  if (std::has_single_bit(uint64_t(shape.keys))) checkExactly(lesson, *fused, judge.tensors);
  table.print();
  showMemory(lesson);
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
