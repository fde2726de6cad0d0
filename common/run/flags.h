// A lesson's command line. Asking for a flag also declares it, for --help and for error messages.
#pragma once

#include <algorithm>
#include <charconv>
#include <map>
#include <optional>

#include "../cudnn/core/layout.h"
#include "../cudnn/core/number_type.h"
#include "verdict.h"

namespace course {

// Integers as people paste them: 8,64  8x64  8 64  [8, 64]  (8, 64,)  torch.Size([8, 64]).
std::optional<Dims> parseIntegers(const std::string& pasted);

class Flags {
 public:
  Flags() = default;

  // A value runs up to the next flag, so an unquoted [8, 64, 56, 56] arrives whole.
  explicit Flags(const std::vector<std::string>& arguments);

  bool has(const std::string& name) const { return given_.contains(name); }
  size_t givenCount() const { return given_.size(); }
  const std::string& help() const { return help_; }

  // Says which problem of `make explain` this lesson's is, such as "conv --then bias", and which of
  // the lesson's flags complete it. Call it after those have been asked for.
  void explainAs(const std::string& problem, const std::vector<std::string>& names);

  // The command that explains a refusal; empty if the lesson has named none.
  const std::string& explainCommand() const { return explainCommand_; }

  // Refuses whatever `declared` was never asked for.
  void rejectUnknown(const Flags& declared) const;

  bool toggle(const std::string& name, const std::string& help);

  std::string text(const std::string& name, const std::string& fallback, const std::string& help);

  Dims integers(const std::string& name, const Dims& fallback, int64_t least, int64_t most,
                const std::string& help);

  int64_t integer(const std::string& name, int64_t fallback, int64_t least, int64_t most,
                  const std::string& help);

  // The index of the option that was named. Each option is a list of spellings; the first option
  // is the default.
  size_t choice(const std::string& name, const std::vector<std::vector<std::string>>& options,
                const std::string& help);

  // --dtype. The first allowed type is the default.
  cudnnDataType_t dataType(const std::vector<cudnnDataType_t>& allowed);

  // --layout, as the function that makes it: packed or nhwc.
  using LayoutMaker = Layout (*)(const Dims&);
  LayoutMaker layout(LayoutMaker fallback);

 private:
  static std::string quoted(const std::string& text) { return "'" + shortened(text, 60) + "'"; }

  void declare(const std::string& name, const std::string& example, const std::string& help);

  std::map<std::string, std::string> given_;
  std::vector<std::string> stray_;
  std::vector<std::string> names_;
  std::string help_;
  std::map<std::string, std::string> values_;  // of the flags that were asked for, tidied
  std::string explainCommand_;
};

}  // namespace course

#ifndef COURSE_COMPILED
#include "flags-inl.h"
#endif
