// Attention in fp8: its flags, its tensors with their scales, its checks, and bf16 to compare with.
#pragma once

#include "../cases/random_attention.h"
#include "../cases/relative_error.h"
#include "../cudnn/attention_graph.h"
#include "../reference/fp8_attention.h"
#include "../run/bound_plan.h"

namespace course {

struct Fp8AttentionOptions {
  AttentionShape shape;
  bool timedOnly;
};

Fp8AttentionOptions fp8AttentionFlags(Flags& flags);

// The largest power of two that keeps `amax` within e4m3's 448; 1 for an amax of 0.
double scaleFor(double amax);

inline Array oneNumber(double value) { return Array({1, 1, 1, 1}, value); }

// Random inputs whose scaled scores have this standard deviation.
AttentionInputs inputsWithDeviation(const AttentionShape& shape, double deviation);

struct Fp8Outcome {
  Checked o;
  std::optional<Checked> amaxO;  // it needs every output's reference
};

struct Fp8AttentionLayer {
  // Starts with inputs of deviation 2, and a scale of O that suits them.
  Fp8AttentionLayer(Lesson& lesson, const AttentionShape& shape);

  // Scales each of Q, K and V into e4m3, and writes its descale.
  void load(const AttentionInputs& real) const;

  Fp8AttentionInputs read() const;

  void clearAmaxes() const;

  // `delayed` says that the scale of O came from a kernel's amax.
  Fp8Outcome check(Lesson& lesson, const std::string& label, bool delayed = false) const;

  void dump(Lesson& lesson, const Fp8Outcome& outcome) const;

  // Runs, checks and dumps. Returns O in real values.
  Array step(Lesson& lesson, const std::string& label, const BoundPlan& bound,
             bool delayed = false) const;

  // With Q = 0 and V = ±1 nothing rounds until O is stored, so one dropped key shows.
  void checkOnSigns(Lesson& lesson, const BoundPlan& bound) const;

  AttentionShape shape;
  DeviceTensor q, k, v, o;
  DeviceTensor descaleQ, descaleK, descaleV, scaleP, descaleP, scaleO, amaxP, amaxO;
};

// Lesson 17's graph with no mask.
class Bf16Attention {
 public:
  Bf16Attention(Lesson& lesson, const Target& target, const AttentionShape& shape);

  // Runs, checks and dumps. Returns O.
  Array step(Lesson& lesson, const std::string& label, const AttentionInputs& inputs) const;

 private:
  AttentionTensors layer_;
  AttentionGraph graph_;
  std::optional<BoundPlan> bound_;
};

}  // namespace course

#ifndef COURSE_COMPILED
#include "fp8_attention_layer-inl.h"
#endif
