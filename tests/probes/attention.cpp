// Dumps the attention reference for any shape and mask, and prints the guard's answer for it.

#include "../../common/cudnn/attention_graph.h"
#include "../../common/cudnn/guard/attention_rules.h"
#include "../../common/run/dump_attributes.h"
#include "../../lessons/17-attention-masks/edge_cases.h"
#include "probe.h"

using namespace course;

namespace {

std::string guardsAnswer(const AttentionShape& shape, const Array& bias, Flags& flags) {
  const auto capability = int(flags.integer("capability", kHopper, 0, 999, ""));
  const auto version = size_t(flags.integer("version", 91900, 0, 999999, ""));
  const TensorForm q = {'q', CUDNN_DATA_HALF, packed(shape.q()), 16, false, false, false};
  AttentionForm attention = {.shape = shape,
                             .valueDim = flags.integer("value-dim", shape.dim, 1, 999, ""),
                             .operands = {q},
                             .backward = flags.has("backward"),
                             .windowed = shape.window > 0,
                             .padded = shape.padded(),
                             .paged = flags.has("paged")};
  if (bias.size() > 0) {
    attention.bias = q;
    if (flags.has("boolean")) attention.bias->type = CUDNN_DATA_BOOLEAN;
  }
  try {
    requireMeaningful(shape);
    requireAttentionRules(attention, {capability, version});
    return "accepted";
  } catch (const NoEngine& refusal) {
    return refusal.what();
  }
}

}  // namespace

int main(int argc, char** argv) {
  return runProbe(argc, argv, [](Flags& flags, Dump& dump) {
    const auto list = [&](const char* name) { return flags.integers(name, {}, 0, 1 << 20, ""); };
    const auto number = [&](const char* name) { return flags.integer(name, 0, 0, 1 << 20, ""); };
    AttentionShape shape = attentionFlags(flags, {1, 1, 1, 1, 1});
    shape.kvHeads = flags.integer("kv-heads", shape.heads, 1, shape.heads, "");
    shape.causal = Causal(number("causal"));
    shape.window = number("window");
    shape.queryLengths = list("query-lengths");
    shape.keyLengths = list("key-lengths");

    const NumberType& half = numberType(CUDNN_DATA_HALF);
    AttentionInputs in = number("low") > 0 ? lowScores(shape) : randomAttention(shape);
    if (number("bias") == 1) in.bias = randomBias(shape);
    if (number("bias") == 2) in.bias = additiveMask(shape, 0);
    std::puts(guardsAnswer(shape, in.bias, flags).c_str());
    if (flags.has("guard-only")) return;

    for (Array* array : {&in.q, &in.k, &in.v, &in.bias}) {
      for (double& value : array->values) value = half.rounded(value);
    }
    const auto [o, stats] = attentionReference(shape, in, half.id);
    dump.addCase("attention", attributesOf(shape), dumpedInputs(in),
                 {{"o", referenceOnly("o", o)}, {"stats", referenceOnly("stats", stats)}});
  });
}
