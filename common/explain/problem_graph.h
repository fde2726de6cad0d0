// A problem's operations, from the steps of lessons 05 to 17.
#pragma once

#include "../cudnn/attention.h"
#include "../cudnn/convolution.h"
#include "../cudnn/convolution_backward.h"
#include "../cudnn/matmul.h"
#include "graph_calls.h"
#include "problem_tensors.h"

namespace course {

class ProblemGraph {
 public:
  ProblemGraph(const Problem& problem, const ProblemTensors& tensors);

  const std::vector<Descriptor>& operations() const { return operations_; }
  const std::vector<Scalar>& scalars() const { return scalars_; }
  const Descriptor& at(int64_t uid) const { return described_.at(uid); }

 private:
  Descriptor scalar(int64_t uid, float value, const Layout& peer);

  void addOperation(const Problem& problem, const ProblemTensors& tensors, const Descriptor& out);

  void addAttention(const Problem& problem, const Descriptor& out);

  std::optional<Descriptor> ifThere(int64_t uid) const;

  Descriptor norm(const Problem& problem, const Layout& layout, const Descriptor& out);

  Descriptor step(const Problem& problem, size_t number, const Layout& layout, const Descriptor& in,
                  const Descriptor& out);

  std::map<int64_t, Descriptor> described_;
  std::vector<Descriptor> operations_;
  std::vector<Scalar> scalars_;
};

}  // namespace course

#ifndef COURSE_COMPILED
#include "problem_graph-inl.h"
#endif
