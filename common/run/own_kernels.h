// What the course's own kernels are written with. A kernel is a function of a thread's index, or of
// a team of threads, so that with no GPU the host runs the same code. On a GPU a team is a thread
// block; on the host it is two threads.
#pragma once

#include <barrier>
#include <thread>

#include "../cudnn/step.h"
#include "kernel_launch.h"

namespace course {

template <class Body>
__global__ void eachThread(Body body, int threads) {
  const int i = int(blockIdx.x * blockDim.x + threadIdx.x);
  if (i < threads) body(i);
}

template <class Body>
Kernel inThreads(int64_t threads, const Body& body) {
  const auto onGpu = [=](cudaStream_t stream) {
    launchThreads(stream, threads, eachThread<Body>, body, int(threads));
  };
  const auto onHost = [=] {
    for (int i = 0; i < threads; ++i) body(i);
  };
  return {onGpu, onHost};
}

// Where two host threads exchange their numbers. With one, a missing reduction would go unseen.
class HostTeam {
 public:
  static constexpr int kSize = 2;

  template <class Number>
  std::array<Number, kSize> gather(int rank, Number own) {
    static_assert(sizeof own <= sizeof slots_[0]);
    std::memcpy(&slots_[rank], &own, sizeof own);
    barrier_.arrive_and_wait();
    std::array<Number, kSize> all = {};
    for (int i = 0; i < kSize; ++i) std::memcpy(&all[i], &slots_[i], sizeof own);
    barrier_.arrive_and_wait();  // both have read them
    return all;
  }

 private:
  std::array<uint64_t, kSize> slots_ = {};
  std::barrier<> barrier_{kSize};
};

struct Team {
  int index;       // which team
  int rank, size;  // which of its threads, and how many it has
  HostTeam* host = nullptr;

  // Every thread of the team must call these, and each gets the result. The order is fixed, so
  // the bits are the same on every run.
  __host__ __device__ float sum(float own) const {
    return reduce(own, [](float a, float b) { return a + b; });
  }

  template <class Number>
  __host__ __device__ Number max(Number own) const {
    return reduce(own, [](Number a, Number b) { return a > b ? a : b; });
  }

  template <class Number, class Combine>
  __host__ __device__ Number reduce(Number value, Combine combine) const {
#ifdef __CUDA_ARCH__
    __shared__ Number ofWarps[32];
    for (int distance = 16; distance > 0; distance /= 2)
      value = combine(value, __shfl_xor_sync(~0U, value, distance));
    __syncthreads();  // the last reduction has been read
    if (rank % 32 == 0) ofWarps[rank / 32] = value;
    __syncthreads();
    value = ofWarps[0];
    for (int warp = 1; warp < size / 32; ++warp) value = combine(value, ofWarps[warp]);
    return value;
#else
    const auto [first, second] = host->gather(rank, value);
    return combine(first, second);
#endif
  }
};

inline constexpr int kLargestTeam = 1024;

template <class Body>
__global__ void __launch_bounds__(kLargestTeam) eachTeam(Body body) {
  body(Team{int(blockIdx.x), int(threadIdx.x), int(blockDim.x)});
}

template <class Body>
void eachTeamOnHost(int64_t teams, const Body& body) {
  HostTeam host;
  const auto runAs = [&](int rank) {
    for (int index = 0; index < teams; ++index) body(Team{index, rank, HostTeam::kSize, &host});
  };
  const std::jthread second(runAs, 1);
  runAs(0);
}

// `work` is how many threads a team could keep busy.
template <class Body>
Kernel inTeams(int64_t teams, int64_t work, const Body& body) {
  const auto threads = unsigned(std::min<int64_t>((work + 31) / 32 * 32, kLargestTeam));
  const auto onGpu = [=](cudaStream_t stream) {
    const cudaLaunchConfig_t config = {
        .gridDim = unsigned(teams), .blockDim = threads, .stream = stream};
    COURSE_CHECK(cudaLaunchKernelEx(&config, eachTeam<Body>, body));
  };
  return {onGpu, [=] { eachTeamOnHost(teams, body); }};
}

inline Kernel inTurn(const Kernel& first, const Kernel& second) {
  const auto onGpu = [=](cudaStream_t stream) {
    first.onGpu(stream);
    second.onGpu(stream);
  };
  const auto onHost = [=] {
    first.onHost();
    second.onHost();
  };
  return {onGpu, onHost};
}

// The benchmark takes a step's traffic from its inputs and outputs. So a tensor of which the kernel
// touches only a few rows may be left out, and must then outlive the step.
template <class Body>
Step kernelStep(const std::string& name, int64_t teams, int64_t work, const Body& body,
                const std::vector<DeviceTensor>& inputs, const std::vector<DeviceTensor>& outputs) {
  return {name, inTeams(teams, work, body), inputs, outputs};
}

// Eight numbers in fp32. A thread takes that many at once, since in 16 bits they are one 16-byte
// load.
struct alignas(16) Eight {
  float values[8] = {};

  __host__ __device__ float& operator[](int i) { return values[i]; }
  __host__ __device__ float operator[](int i) const { return values[i]; }

  __host__ __device__ Eight operator+(Eight other) const {
    for (int i = 0; i < 8; ++i) other[i] += values[i];
    return other;
  }
};

// The same in 16 bits.
using PackedEight = uint4;

template <class Element = PackedEight>
Element* elementsOf(const DeviceTensor& tensor) {
  return static_cast<Element*>(tensor.data());
}

}  // namespace course
