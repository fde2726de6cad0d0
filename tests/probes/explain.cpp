// The parts of `make explain` that only a GPU would reach, without one.
//
//   explain cublaslt CAPABILITY FLAGS...    the engines of a matmul, the first made to look like
//   cuBLASLt's explain text|json BUDGET REFERENCES ENGINE...    the answer about a mock GPU
//
// BUDGET is in milliseconds, or "default". REFERENCES is "ready" or "hang". Each ENGINE says how it
// behaves; see tryEngine.

#include "../../common/cudnn/graph.h"
#include "../../common/cudnn/matmul.h"
#include "../../common/explain/candidates.h"
#include "../../common/explain/inquiry.h"

using namespace course;

namespace {

using Words = std::vector<std::string>;

Problem matmulWith(Words words) {
  words.insert(words.end(), {"--a=128,96", "--b=96,96"});
  Flags flags(words);
  return readProblem("matmul", flags);
}

// A profile has no cuBLASLt engine, so a real configuration gets that engine's index and notes.
void showCublasLt(int capability, const Problem& problem) {
  const Gpu gpu("h100");
  const Target target(nullptr, gpu.profileJson());
  std::vector<Descriptor> tensors;
  for (const TensorSpec& spec : tensorsOf(problem).all())
    tensors.push_back(tensor(spec.uid, spec.type, spec.layout));
  const Descriptor graph = operationGraph(target, {matmul(tensors[0], tensors[1], tensors[2])});
  const EngineConfig config = {configsUnder(target, graph, kWithTf32).at(0).descriptor, 0, {}, {}};
  PlanGuard guard(formOf(graph), {capability}, problem.policy);
  try {
    const std::optional<EngineConfig> admitted = guard.admit(config);
    if (!admitted) guard.refuseIfToBlame();
    const Candidate engine = admittedEngines(problem, {admitted.value()}, guard).at(0);
    std::printf("bound: %s\n", namesOf(engine.notesForBound()).c_str());
    printEngines(problem, {.engines = {{engine.index(), "1", "0", admitted->roundsToTf32, "-"}}});
  } catch (const NoEngine& refusal) {
    std::puts(refusal.what());
  }
}

// False if the child ends with it.
bool tryEngine(const std::string& index, const std::string& how) {
  tell({"running", index});
  if (how == "hang") pause();
  if (how == "crash") std::raise(SIGSEGV);
  if (how == "fault") throw CudaError(cudaErrorIllegalAddress, "a kernel", CallSite::here());
  if (how == "overrun") throw std::runtime_error("something wrote outside the buffer of y");
  if (how == "no-launch") {
    tell({"state", index, "failed to run", "CUDNN_STATUS_EXECUTION_FAILED"});
    tell({"reason", "another engine's refusal"});
    tell({"ending", "refused"});
    return false;
  }
  tell({"state", index, how == "wrong" ? "WRONG" : "right"});
  if (how == "hang-when-timed") pause();
  return true;
}

void mockChild(const Job& job, const std::string& references, const Words& engines) {
  tell({"gpu", "a mock", "90", "1"});
  for (size_t i = 0; i < engines.size(); ++i)
    tell({"engine", std::to_string(i), "1", "0", "0", "-"});
  tell({"stage", "execution"});
  if (references == "hang") pause();
  for (size_t i = 0; i < engines.size(); ++i) {
    const std::string index = std::to_string(i);
    if (!job.triedEngines.contains(index) && !tryEngine(index, engines[i])) return;
  }
  tell({"ending", "accepted"});
}

}  // namespace

int main(int argc, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  const Words words(argv + 1, argv + argc);
  if (words.at(0) == "cublaslt") {
    showCublasLt(std::stoi(words.at(1)), matmulWith({words.begin() + 2, words.end()}));
    return 0;
  }
  Flags flags(words.at(1) == "default" ? Words() : Words{"--budget", words[1]});
  Budgets budgets = readBudgets(flags);
  budgets.graceMs = 1000;
  const auto child = [&](const Job& job) {
    mockChild(job, words.at(2), {words.begin() + 3, words.end()});
  };
  const Explanation found = explain(child, matmulWith({}), Depth::kEngines, budgets);
  if (words[0] == "json") {
    std::puts(jsonOf(found).c_str());
  } else {
    printText(found);
  }
  return 0;
}
