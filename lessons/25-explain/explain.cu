// Lesson 25: why was my graph refused?
//
// Builds on lessons 03, 17 and 20. No attribute is new. New here: taking the walk on a problem that
// may be refused at any step, and finding the reason where cuDNN leaves it. All of this file runs
// in a child process, since cuDNN may crash; the tool around it is in common/explain/.

#include <cstring>

#include "../../common/cudnn/graph.h"
#include "../../common/explain/reasons.h"
#include "../../common/explain/tool.h"
#include "../../common/explain/trials.h"
#include "../../common/explain/warnings.h"

using namespace course;

namespace {

constexpr const char* kLesson = "25-explain";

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
bool execute(Lesson& lesson, const EngineTrials& trials, Candidate& engine) {
  try {
    if (!engine.build(lesson.target())) throw NoEngine(engine.refusal);
    for (const ProblemData& set : trials.data()) run(lesson, trials.bind(engine, set));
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

// ---- The walk ----

// `tell` names each stage to the parent before it begins, so even a crash shows where it happened.
void walk(Lesson& lesson, const Job& job) {
  const Problem& problem = job.problem;
  const Target& target = lesson.target();
  tellWarnings(problem);

  // 1. Tensors. Descriptors hold sizes and no data, so a tensor of any size costs nothing.
  tell({"stage", "descriptors"});
  const ProblemTensors tensors = tensorsOf(problem);

  // 2. Operations and the graph. Finalizing checks that they agree, not that anything runs them.
  const ProblemGraph described(problem, tensors);
  tell({"stage", "graph"});
  const Descriptor graph = operationGraph(target, described.operations());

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
  if (const std::string why = whyNoTrials(lesson, job, tensors); !why.empty())
    return tell({"unchecked", why});

  tell({"stage", "execution"});
  EngineTrials trials(lesson, target, job, tensors, described);  // inputs, and their references
  for (Candidate& engine : engines) {
    if (!trials.begin(engine)) continue;

    // 5. Variant pack and execute.
    if (!execute(lesson, trials, engine)) continue;

    // 6. Check. Accepted is not correct, but a wrong engine is a finding and ends nothing.
    if (!trials.check(engine)) continue;

    // 7. Dump the first right result for PyTorch.
    trials.dumpIfFirst(engine);
    trials.tellRightAndTime(engine);
  }
  trials.end();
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

int main(int argc, char** argv) { return runTool(kLesson, argc, argv, childMain); }
