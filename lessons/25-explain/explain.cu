// Lesson 25: why was my graph refused?
//
// Builds on lessons 03, 05 and 20. No attribute is new. New here: taking the walk on a problem that
// may be refused at any step, and finding the reason where cuDNN leaves it. All of this file runs
// in a child process, since cuDNN may crash; the tool around it is in common/explain/.

#include <cstring>

#include "../../common/cudnn/convolution.h"
#include "../../common/cudnn/convolution_backward.h"
#include "../../common/cudnn/matmul.h"
#include "../../common/cudnn/pooling.h"
#include "../../common/explain/given_memory.h"
#include "../../common/explain/problem_graph.h"
#include "../../common/explain/reasons.h"
#include "../../common/explain/tool.h"
#include "../../common/explain/trials.h"
#include "../../common/explain/warnings.h"
#include "../../common/support/table.h"

using namespace course;

namespace {

constexpr const char* kLesson = "25-explain";

// ---- From a typed problem to its graph, such as: conv --x 2,32,14,14 ... --then bias,relu ----

// Descriptors hold sizes and no data, so a tensor of any size costs nothing. Memory comes later,
// and only if something plans.
TensorsByUid describeTensors(const ProblemTensors& specs) {
  TensorsByUid tensors;
  for (const auto& [name, uid, type, layout] : specs.all())
    tensors.emplace(uid, tensor(uid, type, layout));
  return tensors;
}

// What the problem's first word names. 'd' is the gradient that comes from the next layer.
void addOperation(Step& step, const Problem& problem, const TensorsByUid& tensors,
                  const Descriptor& out) {
  const auto math = [&] {
    return convolutionMath(asImage(problem.convolution()), problem.computeType());
  };
  switch (problem.kind) {
    case Kind::kConv:
      return step.add(convolutionForward(math(), tensors.at('x'), tensors.at('w'), out));
    case Kind::kDgrad:
      return step.add(convolutionBackwardData(math(), tensors.at('d'), tensors.at('w'), out));
    case Kind::kWgrad:
      return step.add(convolutionBackwardFilter(math(), tensors.at('x'), tensors.at('d'), out));
    case Kind::kMatmul:
      return step.add(matmul(tensors.at('a'), tensors.at('b'), out, problem.computeType()));
    case Kind::kMaxPool:
    case Kind::kAvgPool:
      return step.add(poolingForward(poolingMathOf(problem), tensors.at('x'), out));
    case Kind::kAttention:
      return addAttention(step, problem, tensors, out);
    default:
      return addNorm(step, problem, tensors, out);
  }
}

// That operation, and then the chain: lesson 05's pointwise operations, one for each word of
// --then. The tensors between them are virtual, and laid out like the result.
Step describeOperations(const Problem& problem, const TensorsByUid& tensors, const Layout& result) {
  const auto inputOf = [&](size_t number) {
    if (number == problem.chain.size()) return tensors.at('y');
    return Step::edge(int64_t('A' + number), result, edgeType(problem, number));
  };
  Step step("the problem");
  const bool isChainAlone = problem.kind == Kind::kPointwise;
  Descriptor value = isChainAlone ? tensors.at('x') : inputOf(0);
  if (!isChainAlone) addOperation(step, problem, tensors, value);
  for (size_t number = 0; number < problem.chain.size(); ++number) {
    const Descriptor next = inputOf(number + 1);
    addChainStep(step, problem, tensors, number, value, next);
    value = next;
  }
  return step;
}

// For --describe, which stops here.
Step describeTyped(const Problem& problem) {
  const ProblemTensors specs = tensorsOf(problem);
  return describeOperations(problem, describeTensors(specs), specs.result().layout);
}

// ---- Where the reasons are: the log, the last error, and each engine ----

using Reasons = std::vector<std::string>;

// An engine that declines is no error to cuDNN, only a warning in its log. This receives the log,
// a traceback at a time: lines that end in a zero byte, the innermost first, and then an empty one.
void keepRefusal(cudnnSeverity_t, void* reasons, const cudnnDebug_t*, const char* traceback) {
  for (const char* line = traceback; *line != '\0'; line += std::strlen(line) + 1) {
    if (const char* refusal = std::strstr(line, "CUDNN_STATUS_NOT_SUPPORTED")) {
      static_cast<Reasons*>(reasons)->emplace_back(refusal);
      return;
    }
  }
}

// The heuristics consult only some engines. Asked by hand, the others log their reasons too.
void askEveryEngine(const Target& target, const Descriptor& graph) {
  const auto count = graph.get<int64_t>(CUDNN_ATTR_OPERATIONGRAPH_ENGINE_GLOBAL_COUNT);
  for (int64_t index = 0; index < count; ++index) {
    try {
      makeConfig(makeEngine(target, graph, index), {}, kEvenKnownFaults);
    } catch (const CudnnError&) {
      continue;  // the log has it
    }
  }
}

// No call has failed, yet the last error may hold a reason. Any further call may replace it.
NoEngine whyNoneIsRanked(const Target& target, const Descriptor& graph) {
  std::array<char, 8192> lastError{};
  cudnnGetLastErrorString(lastError.data(), lastError.size());
  askEveryEngine(target, graph);
  return NoEngine(lastError.data());
}

// ---- A ranked engine can still refuse: when its plan is built, and when that is executed ----

// A precompiled plan takes milliseconds, so all are built. Compiling can take seconds, so it goes
// on only until something has planned.
void buildPlans(const Target& target, std::vector<Candidate>& engines, Depth depth) {
  bool planned = false;
  for (const bool compiled : {false, true}) {
    for (Candidate& engine : engines) {
      if (planned && (compiled || depth == Depth::kOnePlan)) return;
      if (engine.compiles() == compiled) planned |= engine.build(target);
    }
  }
  if (planned) return;
  for (const Candidate& engine : engines) tell({"reason", tidied(engine.refusal)});
  throw NoEngine("");
}

// False if the engine declines. Any other failure may have ruined the CUDA context, so it
// ends this process.
bool execute(Lesson& lesson, Candidate& engine, const Steps& onEachSet) {
  try {
    if (!engine.build(lesson.target())) throw NoEngine(engine.refusal);
    for (Step step : onEachSet) {  // a copy, so that its workspace ends with the run
      step.bind(lesson.target(), engine.plan.value());
      run(lesson, step);
    }
    return true;
  } catch (const NoEngine& refusal) {
    tell({"state", engine.index(), "refused", tidied(refusal.what())});
  } catch (const CudnnError& error) {
    const char* state = error.notSupported() ? "refused" : "failed to run";
    tell({"state", engine.index(), state, tidied(error.what())});
    if (!error.notSupported()) throw;
  } catch (const CudaError& error) {
    if (error.status != cudaErrorMemoryAllocation) throw;
    tell({"state", engine.index(), "planned", "its workspace does not fit in memory"});
  }
  return false;
}

// ---- Accepted is not correct: each engine's results are checked ----

// Random inputs, then ±1 where that is exact. Each set has its outputs and its float64 reference.
std::vector<ProblemData> dataSets(Lesson& lesson, const Problem& problem,
                                  const ProblemTensors& specs) {
  std::vector<ProblemData> sets;
  sets.emplace_back(lesson, problem, specs, /*onSigns=*/false);
  if (problem.isDotProduct() && problem.chain.empty() && problem.memory.empty())
    sets.emplace_back(lesson, problem, specs, /*onSigns=*/true);
  return sets;
}

Step withMemory(Step step, const TensorsByUid& tensors, const ProblemData& set) {
  for (const auto& [uid, memory] : set.inputs) step.reads(tensors.at(uid), memory);
  for (const auto& [uid, memory] : set.outputs) step.writes(tensors.at(uid), memory);
  return step;
}

// Whether every set's result is within its bound. Where the bound does not cover the engine, a miss
// proves nothing.
bool isRight(const Lesson& lesson, const Candidate& engine, const std::vector<ProblemData>& sets) {
  std::string miss;
  for (const ProblemData& set : sets) {
    const Checked found =
        lesson.measureError(set.label(), set.result(), set.expected(engine.notesForBound()));
    if (!found.judged() || found.comparison.held()) continue;
    miss = checkLine(found);
    if (!set.missIsProof(engine.config())) continue;
    tell({"state", engine.index(), "WRONG", miss});
    return false;
  }
  if (!miss.empty()) tell({"state", engine.index(), "unproven", miss});
  return miss.empty();
}

void tellRightAndTime(Lesson& lesson, const Candidate& engine, Step step) {
  if (!lesson.hasResults()) return tell({"unchecked", "no kernel ran"});
  tell({"state", engine.index(), lesson.gpu().present() ? "right" : "replayed"});
  if (!lesson.gpu().present()) return;
  try {
    step.bind(lesson.target(), engine.plan.value());
    takeGpuAlone();
    const auto launch = [&] { step.launch(); };
    tell({"time", engine.index(), cell(medianMicroseconds(lesson.gpu().stream(), launch, 5))});
  } catch (const std::runtime_error&) {
    lesson.checkGuards();  // throws after a fault; an engine that cannot be captured has no time
  }
}

// ---- The walk ----

// `tell` names each stage to the parent before it begins, so even a crash shows where it happened.
void walk(Lesson& lesson, const Job& job) {
  const Problem& problem = job.problem;
  const Target& target = lesson.target();
  tellWarnings(problem);

  // 1. Tensors. A graph from a log or a model comes as the calls that make them and its operations.
  tell({"stage", "descriptors"});
  const ProblemTensors specs = tensorsOf(problem);  // each one's name, UID, type and layout
  std::optional<CalledGraph> called;
  if (!problem.calls.empty()) called = makeCalls(problem.calls);
  const TensorsByUid tensors = called ? called->tensors : describeTensors(specs);

  // 2. Operations and the graph. Finalizing checks that they agree, not that anything runs them.
  const Step step =
      called ? called->step : describeOperations(problem, tensors, specs.result().layout);
  tell({"stage", "graph"});
  const Descriptor graph = step.graph(target);

  // The library's guard reads the graph first, since some crash the heuristics.
  tell({"stage", "guard"});
  PlanGuard guard = guardFor(target, graph, problem.policy);

  // 3. Heuristics. Most refusals come here, as an empty list and not as a failed call.
  tell({"stage", "heuristics"});
  const auto ranked = configsUnder(
      target, graph, {.allowTf32 = true, .allowKnownFaults = true, .modes = problem.policy.modes});
  if (ranked.empty()) throw whyNoneIsRanked(target, graph);
  tell({"stage", "policy"});
  std::vector<Candidate> engines = admittedEngines(problem, ranked, guard);

  // 4. Plans. Being ranked is no promise: only a plan is.
  tell({"stage", "plan"});
  buildPlans(target, engines, job.depth);
  if (job.depth == Depth::kOnePlan) return;
  for (const Candidate& engine : engines) tellEngine(engine);
  if (const std::string why = whyNoTrials(lesson, job, specs); !why.empty())
    return tell({"unchecked", why});

  tell({"stage", "execution"});
  Turns turns(job, lesson.gpu().present());
  const std::vector<ProblemData> sets = dataSets(lesson, problem, specs);
  turns.referencesAreReady();
  Steps onEachSet;
  for (const ProblemData& set : sets) onEachSet += withMemory(step, tensors, set);

  for (Candidate& engine : engines) {
    if (!turns.begin(engine)) continue;  // it was refused or tried before, or the time is up

    // 5. Variant pack and execute. Results on the reader's own tensors go back to their folder.
    if (!execute(lesson, engine, onEachSet)) continue;
    if (!problem.memory.empty()) saveOutputs(problem.memory, onEachSet.front(), engine.index());

    // 6. Check. A wrong engine is a finding, and ends nothing.
    if (!hasBound(problem)) {
      tell({"state", engine.index(), "ran"});
      continue;
    }
    if (!isRight(lesson, engine, sets)) continue;

    // 7. Dump the first right result for PyTorch, at once: a later engine may end the process.
    if (turns.recordRight()) {
      for (const ProblemData& set : sets) {
        const Expected expected = set.expected(engine.notesForBound());
        set.dump(lesson, lesson.check(set.label(), set.result(), expected));
      }
      lesson.finish();
    }
    tellRightAndTime(lesson, engine, onEachSet.front());  // not on ±1, which runs faster
  }
  turns.end();
}

// The whole life of a child process: the walk, and after a refusal every reason that it left.
void childMain(const Job& job) {
  Reasons reasons;
  try {
    Lesson lesson(kLesson, job.problem.gpu);
    tellMachine(lesson.gpu());
    if (!std::getenv("CUDNN_LOGLEVEL_DBG"))  // a process has one log, which is then the reader's
      CHECK(cudnnSetCallback(CUDNN_SEV_WARNING_EN, &reasons, keepRefusal));
    walk(lesson, job);
    return tell({"ending", "accepted"});
  } catch (const KnownFault& refusal) {
    tell({"reason", refusal.what()});
    return tell({"ending", "known fault"});
  } catch (const NeedsOtherCudnn& refusal) {  // the course's own words: cuDNN was not asked
    tell({"reason", refusal.what()});
    return tell({"ending", "other cudnn"});
  } catch (const NoEngine& refusal) {
    reasons.emplace_back(refusal.what());
  } catch (const CudnnError& error) {  // CHECK read the last error when the call failed
    reasons.push_back(reasonOf(error));
  }
  for (const std::string& reason : informative(reasons)) tell({"reason", reason});
  tell({"ending", "refused"});
}

}  // namespace

int main(int argc, char** argv) { return runTool(kLesson, argc, argv, childMain, describeTyped); }
