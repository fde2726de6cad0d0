// One thing that a program launches: an operation graph on its tensors, or a kernel of one's own.
// Lesson 02 writes its core out.
#pragma once

#include "device_tensor.h"
#include "graph.h"
#include "scalar.h"
#include "shared_workspace.h"

namespace course {

// A kernel of one's own. Its twin does the same work on the host, and is needed only for a profile.
struct Kernel {
  std::function<void(cudaStream_t stream)> onGpu;
  std::function<void()> onHost = {};
};

// Describing a step runs nothing. A copy has the same memory, scalars and plan until it is given
// others, and keeps them alive.
class Step {
 public:
  struct Operand {
    int64_t uid;
    DeviceTensor tensor;
  };

  explicit Step(std::string name) : name_(std::move(name)) {}

  // The tensors only say what the kernel touches. Their UIDs are 0, 1, 2 and so on.
  Step(std::string name, Kernel kernel, const std::vector<DeviceTensor>& inputs = {},
       const std::vector<DeviceTensor>& outputs = {});

  // 1. Tensors. Each call gives a descriptor, and ties its UID to what the variant pack will need.
  Descriptor reads(int64_t uid, const DeviceTensor& memory, int64_t alignment = kVectorAlignment);
  Descriptor writes(int64_t uid, const DeviceTensor& memory, int64_t alignment = kVectorAlignment);

  // The same for a descriptor that says more than its memory does, such as a ragged one.
  Descriptor reads(const Descriptor& tensor, const DeviceTensor& memory);
  Descriptor writes(const Descriptor& tensor, const DeviceTensor& memory);

  // A virtual tensor. Without a UID, it gets the next from kFirstCountedUid on.
  static Descriptor edge(int64_t uid, const Layout& layout,
                         cudnnDataType_t type = CUDNN_DATA_FLOAT);
  Descriptor edge(const Layout& layout, cudnnDataType_t type = CUDNN_DATA_FLOAT);

  // An fp32 number that is passed by value, among tensors of that rank.
  Descriptor scalar(int64_t uid, float value, size_t rank = 4);

  // The value of a by-value tensor that is described elsewhere.
  void add(const Scalar& scalar);

  // 2. Operations, and the graph of them all.
  void add(const Descriptor& operation) { operations_.push_back(operation); }
  void add(const std::vector<Descriptor>& operations);
  Descriptor graph(const Target& target) const { return operationGraph(target, operations_); }

  // 4. The plan's workspace and variant pack. A kernel needs only the target.
  void bind(const Target& target, const Plan& plan);
  void bind(const Target& target, const Plan& plan, SharedWorkspace& workspace);
  void bind(const Target& target);

  // Other memory of the same type and layout. A plan stays, and gets a new variant pack.
  void rebind(int64_t uid, const DeviceTensor& memory);

  // Another value for a scalar, from the next launch on.
  template <class Number>
  void set(int64_t uid, Number value) const {
    scalarAt(uid).set(value);
  }

  // 5. Queues the kernels, and allocates nothing. For a profile, the graph is replayed.
  void launch() const;

  // The same on another stream of the same GPU.
  void launchOn(const Target& target) const;

  const std::string& name() const { return name_; }
  bool isKernel() const { return kernel_.has_value(); }
  const std::vector<Descriptor>& operations() const { return operations_; }
  const std::vector<Operand>& inputs() const { return inputs_; }
  const std::vector<Operand>& outputs() const { return outputs_; }
  const std::vector<Scalar>& scalars() const { return scalars_; }
  const DeviceTensor& tensor(int64_t uid) const;

  // These throw unless a plan is bound.
  const ReadyPlan& ready() const;
  const Plan& plan() const { return ready().plan; }
  int64_t engine() const { return plan().config.engineIndex; }
  const NumericalNotes& notes() const { return plan().config.numericalNotes; }

  // A matmul's work over the same UIDs, as cuDNN's cuBLASLt engine wants it spelled. The tuner
  // tries that too. Only that spelling has these scalars.
  struct Spelling {
    std::vector<Descriptor> operations = {};
    std::vector<Scalar> scalars = {};
  };
  Spelling forCublasLt;

  // Left by the tuner: the plan that the winner had to beat.
  std::optional<Plan> firstRanked;

  // What a Network must know.
  bool advances = false;  // running it twice is not the same as running it once
  bool forks = false;     // it runs on a second stream, beside the steps that follow it
  bool joins = false;     // it waits for that stream

  static constexpr int64_t kFirstCountedUid = 2000;  // AttentionGraph counts from 1000

 private:
  void tie(std::vector<Operand>& operands, int64_t uid, const DeviceTensor& memory);
  const Scalar& scalarAt(int64_t uid) const;
  std::vector<Binding> bindingsFor(const Plan& plan) const;
  void launchKernel(const Target& target) const;
  void replay(const Target& target) const;

  std::string name_;
  std::optional<Kernel> kernel_;
  std::vector<Operand> inputs_, outputs_;
  std::vector<Scalar> scalars_;
  std::vector<Descriptor> operations_;
  int64_t nextUid_ = kFirstCountedUid;
  std::optional<Target> target_;
  std::optional<ReadyPlan> ready_;
};

// Steps in the order in which they run. In braces, a list may stand for its steps.
class Steps : public std::vector<Step> {
 public:
  Steps() = default;
  Steps(const Step& step) { push_back(step); }
  Steps(std::initializer_list<Steps> lists) {
    for (const Steps& list : lists) *this += list;
  }

  Steps& operator+=(const Steps& more) {
    insert(end(), more.begin(), more.end());
    return *this;
  }

  // The first of that name.
  const Step& named(const std::string& name) const {
    const auto found = std::ranges::find(*this, name, &Step::name);
    if (found == end()) throw std::invalid_argument("no step is called " + name);
    return *found;
  }

  void launch() const {
    for (const Step& step : *this) step.launch();
  }
};

}  // namespace course

#ifndef COURSE_COMPILED
#include "step-inl.h"
#endif
