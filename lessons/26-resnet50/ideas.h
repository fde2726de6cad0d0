// Other ways to run the same network. Which of them pay depends on the card and the batch.
#pragma once

#include "merged_shortcuts.h"
#include "paired_pixels.h"
#include "slices.h"
#include "stem.h"

namespace course::resnet {

inline constexpr std::array<int64_t, 5> kStemChannels = {3, 4, 16, 32, 64};

// A shortcut runs before its block, beside it on a second stream, or as part of its last layer.
enum class Shortcuts { kInLine, kBranched, kMerged };

struct Ideas {
  int64_t stemChannels;  // 3 as given, or more: see stem.h
  int64_t slice;         // images that go through the first stage together: see slices.h
  Shortcuts shortcuts;   // see merged_shortcuts.h
  bool pairedPixels;     // see paired_pixels.h
  bool thorough;         // see other_tunings.h

  bool operator==(const Ideas&) const = default;
};

inline Ideas readIdeas(Flags& flags, int64_t batch) {
  const std::string choices = "3, 4, 16, 32 or 64";
  const int64_t stemChannels =
      flags.integer("stem-channels", 64, 3, 64, choices + ": the first layer's input");
  const int64_t slice =
      flags.integer("slice", 1024, 1, 1024, "images that go through the first stage together");
  const bool branch = flags.toggle("branch", "run the shortcuts on a second stream");
  const bool merge = flags.toggle("merge", "make each shortcut part of its block's last layer");
  const bool pair = flags.toggle("pair", "compute the first stage's 3×3s two pixels at a time");
  const bool thorough =
      flags.toggle("thorough", "also tune over mode B, knobs and runtime-compiled engines");
  if (branch && merge) throw Invalid("--branch: --merge leaves no shortcut for a second stream");
  if (std::ranges::count(kStemChannels, stemChannels) == 0) {
    throw Invalid("--stem-channels: must be " + choices);
  }
  Shortcuts shortcuts = Shortcuts::kInLine;
  if (branch) shortcuts = Shortcuts::kBranched;
  if (merge) shortcuts = Shortcuts::kMerged;
  return {stemChannels, std::min(slice, batch), shortcuts, pair, thorough};
}

// The flags that ask for these ideas.
inline std::string flagsFor(const Ideas& ideas) {
  std::string text = formatted("--stem-channels %ld --slice %ld", ideas.stemChannels, ideas.slice);
  if (ideas.shortcuts == Shortcuts::kBranched) text += " --branch";
  if (ideas.shortcuts == Shortcuts::kMerged) text += " --merge";
  if (ideas.pairedPixels) text += " --pair";
  if (ideas.thorough) text += " --thorough";
  return text;
}

// Each layer on its buffers, with no steps yet. Two of the ideas change that list.
inline std::vector<PlacedLayer> placeLayers(const Tensors& tensors, std::vector<Layer> layers,
                                            const Ideas& ideas) {
  if (ideas.shortcuts == Shortcuts::kMerged) layers = mergeShortcuts(layers);
  std::vector<PlacedLayer> placed;
  placed.reserve(layers.size());
  for (const Layer& layer : layers) placed.push_back(tensors.place(layer, tensors.batch()));
  return ideas.slice < tensors.batch() ? inSlices(tensors, placed, ideas.slice) : placed;
}

// Rewrites the plain steps of those layers, which have no plans yet.
inline void applyIdeas(const Target& target, const Tensors& tensors, const Ideas& ideas,
                       std::vector<PlacedLayer>& layers) {
  if (ideas.stemChannels != 3) widenStem(target, tensors, ideas.stemChannels, layers);
  for (PlacedLayer& placed : layers) {
    const Layer& layer = placed.layer;
    if (layer.merged) convolvePlanes(tensors, placed);
    if (ideas.pairedPixels && layer.shape.w == Dims{64, 64, 3, 3}) {
      pairPixels(target, tensors, placed);
    }
    if (ideas.shortcuts == Shortcuts::kBranched) {
      placed.steps.front().forks = layer.y == kShortcut;
      placed.steps.front().joins = layer.z == kShortcut;
    }
  }
}

}  // namespace course::resnet
