// The energy lesson's logic without a GPU: `meter` reads a mock NVML, `window` a simulated counter,
// and `choose` scripted measurements.

#include "../../common/cudnn/energy_choice.h"
#include "../../common/cudnn/finals.h"
#include "probe.h"

using namespace course;

namespace {

Dims numbers(Flags& flags, const char* name, const Dims& fallback) {
  return flags.integers(name, fallback, -1'000'000, 1'000'000, "");
}

void readMeter(Flags& flags) {
  const EnergyMeter meter(flags.text("bus", "", ""), flags.text("meter", "", "").c_str());
  std::printf("%.3f J\n", meter.joules());
}

// Times are in milliseconds.
void measureWindow(Flags& flags) {
  const int64_t period = numbers(flags, "period", {100})[0], step = numbers(flags, "poll", {1})[0];
  const int64_t watts = numbers(flags, "watts", {300})[0], rate = numbers(flags, "rate", {9000})[0];
  int64_t now = numbers(flags, "phase", {0})[0];
  const Reading window = meteredWindow([&]() -> Reading {
    now += step;
    const int64_t updated = now - now % period, runs = now * rate / 1000;
    return {1e6 + 1e-3 * double(updated * watts), double(runs), 1e-3 * double(now)};
  });
  std::printf("[%.9f, %.9f, %.9f]", window.joules, window.runs, window.seconds);
}

// Engine i takes --times[i], and in its round r --joules[i·rounds + r]; -1 there loses the meter.
// With --again, it takes that long when it is timed again, and engine --wrong fails the check.
void choose(Flags& flags) {
  const Dims times = numbers(flags, "times", {}), joules = numbers(flags, "joules", {});
  const EnergyRule rule = {.rounds = numbers(flags, "rounds", {2})[0]};
  std::vector<Trial> trials;
  for (int64_t i = 0; i < std::ssize(times); ++i) {
    const Descriptor unused(CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
    trials.push_back({{unused, {unused, i}, 0}, double(times[i])});
  }
  Tuning tuning = {trials.at(0).plan, trials};
  if (flags.has("again")) {
    const Dims again = numbers(flags, "again", {}), wrong = numbers(flags, "wrong", {-1});
    const Measure measure = [&](const Plan& plan) { return again.at(plan.config.engineIndex); };
    const PlanCheck isRight = [&](const Plan& plan) { return plan.config.engineIndex != wrong[0]; };
    tuning = confirmedTrials(tuning, rule.contenders, measure, isRight);
  }

  Dims order;
  const EnergyChoice choice = chooseByEnergy(tuning, rule, [&](const Trial& trial) {
    const int64_t engine = trial.plan.config.engineIndex;
    const int64_t sample = joules.at(engine * rule.rounds + std::ranges::count(order, engine));
    order.push_back(engine);
    if (sample < 0) throw NoMeter("unplugged");
    return double(sample);
  });
  std::printf(R"({"engine": %ld, "reason": "%s", "order": %s})", choice.plan.config.engineIndex,
              choice.reason.c_str(), toString(order).c_str());
}

}  // namespace

int main(int argc, char** argv) {
  return runProbe(argc, argv, [](Flags& flags, Dump&) {
    try {
      if (flags.has("meter")) readMeter(flags);
      if (flags.has("window")) measureWindow(flags);
      if (flags.has("choose")) choose(flags);
    } catch (const NoMeter& error) {
      std::printf("no meter: %s\n", error.what());
    }
  });
}
