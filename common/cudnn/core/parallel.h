// A loop spread over the CPU's cores.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <thread>
#include <vector>

namespace course {

// Calls body(begin, end) on ranges that together cover [0, count). The body must not throw.
inline void parallelRanges(int64_t count, const std::function<void(int64_t, int64_t)>& body) {
  const int64_t workers = std::clamp<int64_t>(std::thread::hardware_concurrency(), 1, 32);
  const int64_t share = (count + workers - 1) / workers;
  std::vector<std::jthread> threads;
  for (int64_t begin = 0; begin < count; begin += share) {
    threads.emplace_back(body, begin, std::min(count, begin + share));
  }
}

template <class Body>
void parallelFor(int64_t count, const Body& body) {
  parallelRanges(count, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) body(i);
  });
}

}  // namespace course
