// Judges the refusals that the attention lessons meet: each must be foreseen, by its reason.
#pragma once

#include <functional>

#include "../run/lesson.h"

namespace course {

// What a case is to do. A reason is a part of the refusal's text.
struct Foreseen {
  bool mayRun = true;
  std::optional<std::string> reason = {};

  static Foreseen runs() { return {}; }
  static Foreseen refused(const std::string& reason) { return {false, reason}; }
  static Foreseen runsOrRefused(const std::string& reason) { return {true, reason}; }
};

class RefusalJudge {
 public:
  explicit RefusalJudge(Lesson& lesson) : lesson_(&lesson) {}

  // Runs a case, and returns why it was refused, if it was. Whatever was not foreseen is a failed
  // check, except a rule that another release of cuDNN lifts: that skips the case.
  std::optional<std::string> refusalOf(const std::string& name, const Foreseen& foreseen,
                                       const std::function<void()>& attempt) {
    std::string refusal;
    try {
      attempt();
      anyTried_ = true;
      if (!foreseen.mayRun) lesson_->require(false, claim(name, foreseen));
      return std::nullopt;
    } catch (const NeedsOtherCudnn& rule) {
      std::printf("skipped: %s: %s\n", name.c_str(), rule.what());
      versionRule_ = rule.what();
      return versionRule_;
    } catch (const NoEngine& error) {
      refusal = oneLine(error.what());
    } catch (const CudnnError& error) {
      if (!error.notSupported()) throw;
      refusal = oneLine(error.what());
    }
    const bool asForeseen = foreseen.reason && refusal.find(*foreseen.reason) != std::string::npos;
    if (!asForeseen) anyTried_ = true;
    if (!asForeseen || !foreseen.mayRun) lesson_->require(asForeseen, claim(name, foreseen));
    return shortened(refusal, 200);
  }

  // Skips the lesson if this release of cuDNN let no case run.
  void skipIfNoneRan() const {
    if (!anyTried_ && !versionRule_.empty()) throw Skip(versionRule_);
  }

 private:
  static std::string claim(const std::string& name, const Foreseen& foreseen) {
    if (!foreseen.reason) return name + " runs";
    return name + (foreseen.mayRun ? " runs or" : "") + " is refused with \"" + *foreseen.reason +
           "\"";
  }

  Lesson* lesson_;
  bool anyTried_ = false;  // a case ran, or failed for not running
  std::string versionRule_;
};

}  // namespace course
