// A typed attention problem's graph: lessons 17, 18, 27 and 28, with V's own dimension.
#pragma once

#include <utility>

#include "../cudnn/attention.h"
#include "../cudnn/attention_backward_stages.h"
#include "../cudnn/attention_dropout.h"
#include "../cudnn/attention_packed.h"
#include "../cudnn/attention_score_gradients.h"
#include "../cudnn/ragged.h"
#include "graph_calls.h"

namespace course {

// It finds its tensors by the UIDs that attentionTensors gave them.
class AttentionStages {
 public:
  AttentionStages(const Problem& problem, const TensorsByUid& tensors)
      : graph{problem.attention()}, problem_(problem), tensors_(tensors) {}

  void forward(const Descriptor& o) {
    const Descriptor products = scaledScores(graph, at('q'), transposedFor('k', "kv"), {});
    const Descriptor scores = maskedScores(graph, products, bias(), {});
    const Descriptor stats = graph.edge(CUDNN_DATA_FLOAT, graph.shape.stats());
    const bool drops = problem_.dropout > 0;
    Descriptor p = softmaxWithStats(graph, scores, stats, drops ? CUDNN_DATA_FLOAT : problem_.type);
    if (drops) p = dropped(graph, p, keepMask(), keep(), problem_.type);
    weightedValues(graph, p, at('v'), o, {});
  }

  void backward(const Descriptor& dQ) {
    const Descriptor kT = transposedFor('k', "kv"), scale = graph.constant(graph.shape.scale());
    withDimOfValues([&] { keptRowSums(graph, at('g'), at('o'), keep(), at('r')); });
    const Descriptor p = rebuiltProbabilities(graph, at('q'), kT, scale, bias(), at('l'));
    const auto mask = problem_.dropout > 0 ? std::optional(keepMask()) : std::nullopt;

    const Descriptor weights = mask ? dropped(graph, p, *mask, keep(), CUDNN_DATA_FLOAT) : p;
    withDimOfValues([&] { sumOverQueries(graph, problem_.type, weights, at('g'), at('V')); });

    const Descriptor dS = scoreGradientsOf(p, mask, scale);
    sumOverQueries(graph, problem_.type, dS, at('q'), at('K'));
    const auto accumulator = tensors_.contains('a') ? std::optional(at('a')) : std::nullopt;
    sumOverKeys(graph, dS, kT, layoutOf(problem_, "kv"), accumulator, dQ);
  }

  void raggedForward() {
    const SequenceLengths lengths = {at('m'), at('n')};
    const bool hasOwnOffsets = problem_.valueDim > 0;
    const Descriptor products =
        scaledScores(graph, ragged('q', "q", 'M'), raggedT('k', "kv"), lengths);
    const Descriptor stats = graph.edge(CUDNN_DATA_FLOAT, graph.shape.stats());
    const Descriptor p =
        softmaxWithStats(graph, maskedScores(graph, products, {}, lengths), stats, problem_.type);
    weightedValues(graph, p, ragged('v', "v", hasOwnOffsets ? 'P' : 'N'),
                   ragged('y', "y", hasOwnOffsets ? 'O' : 'M'), lengths);
  }

  void raggedBackward() {
    packedBackward(graph, problem_.type,
                   {.q = ragged('q', "q", 'M'),
                    .kT = raggedT('k', "kv"),
                    .vT = raggedT('v', "v"),
                    .o = ragged('o', "y", 'M'),
                    .dO = ragged('g', "y", 'M'),
                    .dQ = ragged('y', "q", 'M'),
                    .dK = ragged('K', "kv", 'N'),
                    .dV = ragged('V', "v", 'N'),
                    .stats = at('l'),
                    .r = at('r'),
                    .accumulator = at('a'),
                    .lengths = {at('m'), at('n')},
                    .keyOffsets = at('N')});
  }

  AttentionGraph graph;

 private:
  Descriptor ragged(int64_t uid, const std::string& flag, int64_t offsets) const {
    const cudnnDataType_t type = uid == 'y' ? problem_.outType() : problem_.type;
    return raggedTensor(uid, type, layoutOf(problem_, flag), at(offsets));
  }

  Descriptor raggedT(int64_t uid, const std::string& flag) const {
    return raggedTensor(uid, problem_.type, transposed(layoutOf(problem_, flag), 2, 3), at('N'));
  }

  const Descriptor& at(int64_t uid) const { return tensors_.at(uid); }

  std::optional<Descriptor> bias() const {
    return tensors_.contains('b') ? std::optional(at('b')) : std::nullopt;
  }

  Descriptor transposedFor(int64_t uid, const std::string& flag) const {
    return tensor(uid, problem_.type, transposed(layoutOf(problem_, flag), 2, 3));
  }

  double keep() const { return 1 - problem_.dropout; }

  Descriptor keepMask() {
    Descriptor mask = graph.edge(CUDNN_DATA_FLOAT, graph.shape.scores());
    graph.operations.push_back(randomMask(keep(), at('s'), at('f'), mask));
    return mask;
  }

  // The library's stages know one head dimension, and V's may differ from Q's.
  template <class Stage>
  void withDimOfValues(const Stage& stage) {
    const int64_t ofQueries = std::exchange(graph.shape.dim, problem_.values()[3]);
    stage();
    graph.shape.dim = ofQueries;
  }

  Descriptor scoreGradientsOf(const Descriptor& p, const std::optional<Descriptor>& mask,
                              const Descriptor& scale) {
    const Descriptor vT = transposedFor('v', "v");
    if (!mask) return scoreGradients(graph, p, at('r'), at('g'), vT, scale);
    const Descriptor dP = graph.edge(CUDNN_DATA_FLOAT, graph.shape.scores());
    graph.operations.push_back(matmul(at('g'), vT, dP));
    return droppedScoreGradients(graph, p, dP, *mask, at('r'), keep(), scale);
  }

  const Problem& problem_;
  const TensorsByUid& tensors_;
};

}  // namespace course
