// The definitions for tool.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "description.h"
#include "server.h"
#include "tool.h"
#include "tour.h"

namespace course {

inline int runCommand(const std::string& name, const ChildMain& childMain,
                      const DescribeTyped& describeTyped, const std::vector<std::string>& words) {
  Flags flags(words);
  if (flags.has("help")) {
    std::printf(
        "%s OPERATION FLAGS, or nothing for a tour. The operations are conv, dgrad, wgrad,\n"
        "convtranspose, matmul, attention, layernorm, rmsnorm, batchnorm, instancenorm,\n"
        "groupnorm, maxpool, avgpool and pointwise. The flags, with examples:\n%s",
        name.c_str(), declaredFlags().help().c_str());
    return 0;
  }
  if (flags.has("serve"))
    return serveGraphs(flags.text("serve", "", ""), flags.text("gpu", "", ""));
  const bool onlyGpu = flags.givenCount() == 1 && flags.has("gpu") && words[0].starts_with("--");
  if (words.empty() || onlyGpu) return tour(name, childMain, words);

  if (flags.has("describe")) {
    std::puts(descriptionOf(readCommand(words).first, describeTyped).c_str());
    return 0;
  }

  const Explanation explanation = explain(childMain, words, Depth::kEngines);
  if (flags.has("json")) {
    std::puts(jsonOf(explanation).c_str());
  } else {
    printText(explanation);
  }
  return announce(explanation.verdict, explanation.detail);
}

COURSE_INLINE int runTool(const std::string& name, int argc, char** argv,
                          const ChildMain& childMain, const DescribeTyped& describeTyped) {
  std::setvbuf(stdout, nullptr, _IOLBF, 0);  // a child's facts must leave it before it crashes
  try {
    return runCommand(name, childMain, describeTyped, {argv + 1, argv + argc});
  } catch (const Invalid& error) {
    return announce(kInvalid, error.what());
  } catch (const std::exception& error) {
    return announce(kFail, error.what());
  }
}

}  // namespace course
