// Finds the ideas that pay on this GPU, by timing the whole network with and without each.
#pragma once

#include "../../common/support/table.h"
#include "ideas.h"

namespace course::resnet {

// Each one's median. They take turns, since a GPU's clock falls by more than most ideas gain.
inline std::pair<double, double> medianOfTurns(cudaStream_t stream, Network& a, Network& b) {
  const auto microseconds = [stream](Network& network) {
    return eventMicroseconds(stream, [&] { network.launch(); });
  };
  takeGpuAlone();
  constexpr int kTurns = 21;
  std::vector<double> timesOfA(kTurns), timesOfB(kTurns);
  for (int turn = 0; turn < kTurns; ++turn) {
    if (turn % 2 == 0) timesOfA[turn] = microseconds(a);
    timesOfB[turn] = microseconds(b);
    if (turn % 2 == 1) timesOfA[turn] = microseconds(a);
  }
  return {medianOf(timesOfA), medianOf(timesOfB)};
}

// One thing that differs from the best ideas so far.
struct Change {
  std::string name;
  std::function<void(Ideas&)> apply;
};

template <class Value>
Change changeTo(const std::string& name, Value Ideas::*choice, Value value) {
  return {name, [choice, value](Ideas& ideas) { ideas.*choice = value; }};
}

inline std::vector<Change> changesToTry(int64_t batch) {
  std::vector<Change> changes = {
      changeTo("shortcuts on a second stream", &Ideas::shortcuts, Shortcuts::kBranched),
      changeTo("shortcuts merged", &Ideas::shortcuts, Shortcuts::kMerged)};
  for (const int64_t channels : kStemChannels) {
    const std::string name = formatted("stem of %ld channels", channels);
    changes.push_back(changeTo(name, &Ideas::stemChannels, channels));
  }
  changes.push_back(changeTo("pixels in pairs", &Ideas::pairedPixels, true));
  for (const int64_t slice : {16, 8, 4}) {
    if (slice >= batch) continue;
    changes.push_back(changeTo(formatted("slices of %ld", slice), &Ideas::slice, slice));
  }
  changes.push_back(changeTo("knobs and compiled engines", &Ideas::thorough, true));
  return changes;
}

// Changes one thing at a time, starting from `best`, and prints what each change did.
inline Ideas bestIdeas(cudaStream_t stream, int64_t batch, Ideas best,
                       const std::function<Network(const Ideas&)>& networkWith) {
  constexpr double kLeastGain = 0.005;  // of the whole network's time; less may be noise
  const auto captured = [&](const Ideas& ideas) {
    auto network = std::make_unique<Network>(networkWith(ideas));
    network->launch();  // from now on, a launch is one of its CUDA graph
    return network;
  };
  Table table("Ideas", {"idea", "µs without", "µs with", "kept"});
  std::unique_ptr<Network> holder = captured(best);
  for (const Change& change : changesToTry(batch)) {
    Ideas changed = best;
    change.apply(changed);
    if (changed == best) continue;
    try {
      std::unique_ptr<Network> rival = captured(changed);
      const auto [without, with] = medianOfTurns(stream, *holder, *rival);
      const bool pays = with < (1 - kLeastGain) * without;
      table.add({change.name, cell(without), cell(with), pays ? "yes" : "no"});
      if (!pays) continue;
      best = changed;
      holder = std::move(rival);
    } catch (const NoEngine&) {
      table.add({change.name, "-", "-", "no engine"});
    } catch (const CudnnError& error) {
      table.add({change.name, "-", "-", shortened(oneLine(error.what()), 80)});
    }
  }
  table.print();
  return best;
}

}  // namespace course::resnet
