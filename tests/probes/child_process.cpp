// Prints what the parent makes of a child that ends as the argument says: crash, hang or throw.

#include "../../common/explain/answer.h"

using namespace course;

int main(int /*argc*/, char** argv) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  const std::string how = argv[1];
  const auto work = [&] {
    tell({"stage", "heuristics"});
    if (how == "crash") std::raise(SIGSEGV);
    if (how == "hang") pause();
    throw std::runtime_error("unexpected");
  };
  const Answer answer = answerFrom(runInChild(work, how == "hang" ? 1000 : 60'000));
  std::puts(joined({answer.stage, answer.ending, answer.reasons.at(0)}, "; ").c_str());
  return 0;
}
