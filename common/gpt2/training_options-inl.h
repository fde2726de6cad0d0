// The definitions for training_options.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "noise.h"
#include "training_options.h"

namespace course::gpt2 {

COURSE_INLINE TrainingSizes TrainingOptions::sizes() const {
  return {shape, recipe.batch, text.empty() ? kAdditionCounted : shape.context,
          recipe.deterministic != 0};
}

COURSE_INLINE Checkpoint TrainingOptions::start() const {
  return resumed ? *resumed : seededCheckpoint(shape, uint64_t(recipe.seed));
}

COURSE_INLINE Examples TrainingOptions::examplesAt(int64_t step) const {
  const uint64_t seed = noise(~uint64_t(recipe.seed), step);
  return text.empty() ? additionExamples(recipe.batch, seed) : textExamples(text, sizes(), seed);
}

COURSE_INLINE Schedule TrainingOptions::scheduleAt(int64_t step) const {
  return Schedule::at(step, rateAt(step, recipe.steps, recipe.rate));
}

// Without a byte-order mark or carriage returns, so that where it was saved does not matter.
inline std::string textIn(const fs::path& path) {
  const std::string what = "--text: " + path.string();
  if (!fs::is_regular_file(path)) throw Invalid(what + " is not a file");
  if (fs::file_size(path) > 1U << 28) throw Invalid(what + " is past the limit of 256 MiB");
  std::string text = readFile(path);
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
    throw Invalid(what + " is in UTF-16: save it as UTF-8");
  if (text.find('\0') != std::string::npos) {
    throw Invalid(what +
                  " has zero bytes, so it is no plain text: unpack it if it is compressed, " +
                  "and save it as UTF-8");
  }
  if (text.starts_with("\xEF\xBB\xBF")) text.erase(0, 3);
  std::erase(text, '\r');
  if (text.empty()) throw Invalid(what + " is empty");
  return text;
}

inline double rateFlag(Flags& flags, double fallback) {
  const std::string text =
      flags.text("rate", formatted("%g", fallback), "the highest learning rate");
  if (!flags.has("rate")) return fallback;
  double rate = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), rate);
  if (error != std::errc() || *end != '\0' || !(rate > 0) || !std::isfinite(rate))
    throw Invalid("--rate takes a positive number, such as 0.002 or 2e-3");
  return rate;
}

inline void readSizes(Flags& flags, Shape& shape, Recipe& recipe) {
  shape.layers = flags.integer("layers", shape.layers, 1, 64, "blocks; 4 for a text");
  shape.width =
      flags.integer("width", shape.width, 8, 4096, "of the residual stream; 256 for a text");
  shape.heads = flags.integer("heads", shape.heads, 1, 512, "of attention");
  shape.context =
      flags.integer("context", shape.context, 2, 4096, "for a text, bytes in a sequence: 128");
  recipe.batch =
      flags.integer("batch", recipe.batch, 1, 4096, "sequences in a step; 64 for a text");
  recipe.steps = flags.integer("steps", recipe.steps, 1, 100'000'000, "in all, with those resumed");
  recipe.seed =
      flags.integer("seed", recipe.seed, 0, 1'000'000'000, "for the weights and the examples");
  recipe.rate = rateFlag(flags, recipe.rate);
  if (flags.toggle("deterministic", "the same bits on every run")) recipe.deterministic = 1;

  requireRunnable("--layers, --width and --heads", shape);
  const int64_t activations = recipe.batch * shape.context * shape.width * (shape.layers + 1);
  if (activations > int64_t{1} << 28)
    throw Invalid(
        "--batch, --context, --width and --layers multiply to more than the limit of 2^28");
}

inline void requireResumable(const TrainingOptions& options) {
  const Checkpoint& saved = *options.resumed;
  if (saved.means.empty()) throw Invalid("--resume: that checkpoint has no optimizer's state");
  if (saved.shape != options.shape) throw Invalid("--resume: a saved model's sizes cannot change");
  if (saved.recipe.textSum != options.recipe.textSum) {
    throw Invalid(saved.recipe.textSum == 0
                      ? "--resume: that run learned addition, and takes no --text"
                      : "--resume: that run needs the same --text again");
  }
  if (saved.step > options.recipe.steps)
    throw Invalid(formatted("--steps: that run has taken %ld already", saved.step));
}

// Now, and not after the training.
inline void requireSavable(const fs::path& path, const fs::path& resumed) {
  const std::string what = "--save: " + path.string();
  if (fs::exists(path) && !looksLikeCheckpoint(path))
    throw Invalid(what + " exists and is no checkpoint, so it is left alone");
  if (fs::exists(path) && (resumed.empty() || !fs::equivalent(path, resumed))) {
    throw Invalid(what +
                  " holds an earlier run, so it is left alone. To go on with that run, add " +
                  "--resume " + path.string() + "; to start anew, choose another name");
  }
  const fs::path folder = fs::absolute(path).parent_path();
  if (!fs::is_directory(folder) || access(folder.c_str(), W_OK) != 0)
    throw Invalid(what + " is not in a folder that can be written to");
}

COURSE_INLINE TrainingOptions trainingFlags(Flags& flags) {
  TrainingOptions options = {.shape = {2, 128, 4, kAdditionLength, kByteVocabulary},
                             .recipe = {.steps = 2000, .batch = 256, .rate = 2e-3}};
  const fs::path text = flags.text("text", "", "learn this file's text, in place of addition");
  if (!text.empty()) {
    options.text = textIn(text);
    options.shape = {4, 256, 4, 128, kByteVocabulary};
    options.recipe.batch = 64;
  }
  const fs::path resume = flags.text("resume", "", "go on from this checkpoint, with its settings");
  if (!resume.empty()) {
    options.resumed = readCheckpoint("--resume", resume);
    options.shape = options.resumed->shape;
    options.recipe = options.resumed->recipe;
  }
  options.recipe.textSum = text.empty() ? 0 : int64_t{crc32(options.text)} + 1;
  readSizes(flags, options.shape, options.recipe);
  options.save = flags.text("save", "", "keep a checkpoint in this file");
  options.saveEvery =
      flags.integer("save-every", 500, 1, 100'000'000, "steps between two checkpoints");
  options.checkSteps =
      flags.integer("check-steps", 20, 1, 20, "to compare with float64 beforehand");
  options.tune = flags.toggle("tune", "time each graph's plans, and keep the fastest");
  options.bench =
      flags.toggle("bench", "time a step of GPT-2 124M on 16×1024 tokens, and nothing else");
  options.stepsNamed = flags.has("steps") || options.resumed;
  const std::array changes = {"text",  "resume", "layers", "width",
                              "heads", "batch",  "steps",  "rate"};
  options.asShipped =
      std::ranges::none_of(changes, [&](const char* name) { return flags.has(name); });

  if (options.resumed) requireResumable(options);
  if (!options.save.empty()) requireSavable(options.save, resume);
  if (text.empty() && options.shape.context != kAdditionLength)
    throw Invalid("--context goes with --text: a problem of addition has 16 bytes");
  if (!text.empty() && std::ssize(options.text) <= options.shape.context)
    throw Invalid(
        formatted("--text needs more than the context's %ld bytes", options.shape.context));
  if (options.tune && options.recipe.deterministic)
    throw Invalid(
        "--tune does not go with --deterministic: two runs may time other plans as fastest");
  return options;
}

}  // namespace course::gpt2
