// The definitions for attention_form.h.
#pragma once

#include <algorithm>

#include "../core/inline.h"
#include "attention_form.h"

namespace course {
namespace attention_form {

inline const std::map<cudnnPointwiseMode_t, std::string> kArithmetic = {
    {CUDNN_POINTWISE_ADD, " + "}, {CUDNN_POINTWISE_SUB, " - "}};
inline const std::map<cudnnPointwiseMode_t, std::string> kComparisons = {
    {CUDNN_POINTWISE_CMP_EQ, " == "}, {CUDNN_POINTWISE_CMP_NEQ, " != "},
    {CUDNN_POINTWISE_CMP_GT, " > "},  {CUDNN_POINTWISE_CMP_GE, " >= "},
    {CUDNN_POINTWISE_CMP_LT, " < "},  {CUDNN_POINTWISE_CMP_LE, " <= "}};

inline std::string termOf(const GraphForm& graph, const TensorForm& tensor) {
  if (tensor.byValue) return tensor.type == CUDNN_DATA_INT32 ? "constant" : "real";
  const OperationForm* writer = graph.writerOf(tensor);
  if (!writer) {
    const bool perSequence = elementCount(tensor.dims()) == tensor.dims()[0];
    return perSequence && tensor.type == CUDNN_DATA_INT32 ? "length" : "tensor";
  }
  if (writer->is(CUDNN_POINTWISE_GEN_INDEX) && writer->number("axis", 0) == 2) return "query";
  if (writer->is(CUDNN_POINTWISE_GEN_INDEX) && writer->number("axis", 0) == 3) return "key";
  for (const auto& [mode, sign] : kArithmetic) {
    if (writer->is(mode))
      return termOf(graph, (*writer)["X"]) + sign + termOf(graph, (*writer)["B"]);
  }
  return "tensor";
}

inline void readMasks(const GraphForm& graph, AttentionForm& found) {
  for (const OperationForm& operation : graph.operations) {
    for (const auto& [mode, sign] : kComparisons) {
      if (!operation.is(mode)) continue;
      found.comparisons.push_back(termOf(graph, operation["X"]) + sign +
                                  termOf(graph, operation["B"]));
    }
  }
  for (const std::string& each : found.comparisons) {
    if (each.starts_with("query") && each.ends_with(">= key"))
      found.shape.causal = each == "query >= key" ? Causal::kTopLeft : Causal::kBottomRight;
    found.windowed |= each.starts_with("key + ") && each.ends_with("> query");
  }
  found.padded = std::ranges::count(found.comparisons, "query < length") > 0 &&
                 std::ranges::count(found.comparisons, "key < length") > 0;
}

// The matmul whose result reaches `tensor` through pointwise operations.
inline const OperationForm* matmulBehind(const GraphForm& graph, const TensorForm& tensor) {
  const OperationForm* writer = graph.writerOf(tensor);
  if (!writer || writer->isMatmul()) return writer;
  for (const char* role : {"X", "B"}) {
    if (!writer->isPointwise() || !writer->has(role)) continue;
    if (const OperationForm* matmul = matmulBehind(graph, (*writer)[role])) return matmul;
  }
  return nullptr;
}

// Q·Kᵀ: the product that goes into an exponential.
inline const OperationForm* scoresMatmul(const GraphForm& graph) {
  for (const OperationForm& operation : graph.operations) {
    if (!operation.is(CUDNN_POINTWISE_EXP)) continue;
    if (const OperationForm* matmul = matmulBehind(graph, operation["X"])) return matmul;
  }
  return nullptr;
}

inline TensorForm untransposed(TensorForm tensor) {
  tensor.layout = transposed(tensor.layout, 2, 3);
  return tensor;
}

// The memory behind K or V.
inline TensorForm storedAs(const GraphForm& graph, const TensorForm& operand) {
  const OperationForm* writer = graph.writerOf(operand);
  if (writer && writer->has("container")) return (*writer)["container"];
  return writer && writer->has("X") ? (*writer)["X"] : operand;
}

inline AttentionForm withOperands(const GraphForm& graph, const TensorForm& q, const TensorForm& k,
                                  const TensorForm& v) {
  const Dims &ofQ = q.dims(), &ofK = k.dims();
  return {.shape = {ofQ[0], ofQ[1], ofQ[2], ofK[2], ofQ[3], ofK[1]},
          .valueDim = v.dims()[3],
          .operands = {q, storedAs(graph, k), storedAs(graph, v)}};
}

inline AttentionForm ofOneOperation(const GraphForm& graph, const OperationForm& sdpa) {
  AttentionForm found = withOperands(graph, sdpa["Q"], sdpa["K"], sdpa["V"]);
  found.operands.push_back(sdpa["O"]);
  if (sdpa.has("stats")) found.stats = sdpa["stats"];
  return found;
}

// Gives a tensor in memory its part, from what is done with it.
inline void classify(const GraphForm& graph, const TensorForm& tensor, AttentionForm& found) {
  const OperationForm* writer = graph.writerOf(tensor);
  const std::vector<const OperationForm*> readers = graph.readersOf(tensor);
  const bool perRow = tensor.dims().back() == 1;
  if (writer) {
    if (writer->is(CUDNN_POINTWISE_ADD) && perRow) found.stats = tensor;
    if (writer->isMatmul() && !readers.empty()) found.accumulates = true;
    const bool isWide =
        tensor.dims().back() == found.shape.dim || tensor.dims().back() == found.valueDim;
    const OperationForm* summed = writer->isReduction() ? graph.writerOf((*writer)["X"]) : nullptr;
    if (readers.empty() && isWide && (!writer->isReduction() || (summed && summed->isMatmul())))
      found.operands.push_back(tensor);
    return;
  }
  for (const OperationForm* reader : readers) {
    if (!reader->has("B") || !reader->has("Y") || tensor.type == CUDNN_DATA_INT32) continue;
    const bool onScores = matmulBehind(graph, (*reader)["Y"]) != nullptr;
    if (onScores && reader->is(CUDNN_POINTWISE_ADD)) found.bias = tensor;
    if (onScores && reader->is(CUDNN_POINTWISE_SUB) && perRow && found.backward)
      found.stats = tensor;
    const bool withGradient = (*reader)["X"].inMemory() && (*reader)["B"].inMemory();
    if (found.backward && withGradient && !perRow) found.operands.push_back(tensor);
  }
}

inline AttentionForm ofComposite(const GraphForm& graph, const OperationForm& scores,
                                 const std::vector<const OperationForm*>& others) {
  // Only the backward pass has a second product of two inputs, dO·Vᵀ.
  const auto ofInputs =
      std::ranges::find_if(others, [](const auto* each) { return (*each)["matA"].inMemory(); });
  const bool backward = ofInputs != others.end();
  const TensorForm v = backward ? untransposed((**ofInputs)["matB"]) : (*others[0])["matB"];

  AttentionForm found = withOperands(graph, scores["matA"], untransposed(scores["matB"]), v);
  found.backward = backward;
  found.paged = !graph.ofKind(CUDNN_BACKEND_OPERATION_PAGED_CACHE_LOAD_DESCRIPTOR).empty();
  for (const auto& [uid, tensor] : graph.tensors) {
    if (tensor.inMemory()) classify(graph, tensor, found);
  }
  readMasks(graph, found);
  return found;
}

}  // namespace attention_form

COURSE_INLINE std::optional<AttentionForm> attentionIn(const GraphForm& graph) {
  const auto hasRankFour = [](const auto& entry) { return entry.second.rank() == 4; };
  if (!std::ranges::all_of(graph.tensors, hasRankFour)) return std::nullopt;
  for (const OperationForm& operation : graph.operations) {
    if (operation.has("Q")) return attention_form::ofOneOperation(graph, operation);
  }
  std::vector<const OperationForm*> matmuls =
      graph.ofKind(CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR);
  const OperationForm* scores = matmuls.size() > 1 ? attention_form::scoresMatmul(graph) : nullptr;
  if (!scores) return std::nullopt;
  std::erase(matmuls, scores);
  return attention_form::ofComposite(graph, *scores, matmuls);
}

}  // namespace course
