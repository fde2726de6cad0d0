// Σ d and Σ d·x for each channel, in the pass that computes d. Two kernels and no atomics, so the
// order of the sums is fixed.
#pragma once

#include "halves.h"
#include "kernels.h"

namespace course::training {

struct Sums {
  Eight ofD, ofProducts;
};

// source(i) gives, and may store, the i-th eight of d. `threads` is a multiple of the eights in a
// pixel, so a thread stays with its channels.
template <class Source>
struct SumInThreads {
  Source source;
  const PackedEight* x;
  Sums* partial;
  int eights, threads;

  __host__ __device__ void operator()(int thread) const {
    Sums sums;
    for (int i = thread; i < eights; i += threads) {
      const Eight values = unpacked(x[i]), d = source(i);
      for (int j = 0; j < 8; ++j) {
        sums.ofD[j] += d[j];
        sums.ofProducts[j] += d[j] * values[j];
      }
    }
    partial[thread] = sums;
  }
};

// A team for each eight channels. finish(channel, Σ d, Σ d·x) stores the results.
template <class Finish>
struct SumInTeams {
  Finish finish;
  const Sums* partial;
  int eightsInPixel, threads;

  __host__ __device__ void operator()(const Team& team) const {
    Sums own;
    const int first = team.rank * eightsInPixel + team.index;
    for (int i = first; i < threads; i += team.size * eightsInPixel) {
      const Sums next = partial[i];
      own = {own.ofD + next.ofD, own.ofProducts + next.ofProducts};
    }
    for (int j = 0; j < 8; ++j) {
      own.ofD[j] = team.sum(own.ofD[j]);
      own.ofProducts[j] = team.sum(own.ofProducts[j]);
    }
    for (int j = 0; j < 8; ++j) {
      if (team.rank == j % team.size) finish(8 * team.index + j, own.ofD[j], own.ofProducts[j]);
    }
  }
};

template <class Source, class Finish>
Kernel summing(const Source& source, const DeviceTensor& x, const DeviceTensor& partialSums,
               const Finish& finish) {
  const int eightsInPixel = int(x.dims()[1] / 8);
  const int threads = std::min(eightsIn(x), kSummingThreads / eightsInPixel * eightsInPixel);
  Sums* partial = elementsOf<Sums>(partialSums);
  const SumInThreads<Source> first = {source, elementsOf(x), partial, eightsIn(x), threads};
  const SumInTeams<Finish> second = {finish, partial, eightsInPixel, threads};
  const int rows = threads / eightsInPixel;
  return inTurn(inThreads(threads, first), inTeams(eightsInPixel, std::min(rows, 512), second));
}

// ---- What becomes of the sums ----

// With x for d, they are the sums that a norm's statistics need.
struct StoreSums {
  float *sum, *squares;

  __host__ __device__ void operator()(int channel, float ofX, float ofSquares) const {
    sum[channel] = ofX;
    squares[channel] = ofSquares;
  }
};

struct StoreGradients {
  explicit StoreGradients(const FusedNorm& norm)
      : scale(elementsOf<float>(norm.parameters.scale)),
        mean(elementsOf<float>(norm.mean)),
        invStd(elementsOf<float>(norm.invStd)),
        dScale(elementsOf<float>(norm.parameters.dScale)),
        dBias(elementsOf<float>(norm.parameters.dBias)),
        a(elementsOf<float>(norm.a)),
        b(elementsOf<float>(norm.b)),
        c(elementsOf<float>(norm.c)),
        count(float(norm.valuesInChannel())) {}

  const float *scale, *mean, *invStd;
  float *dScale, *dBias, *a, *b, *c;
  float count;

  __host__ __device__ void operator()(int channel, float ofD, float ofProducts) const {
    const float centre = mean[channel], inverse = invStd[channel], gain = scale[channel] * inverse;
    const float ofNormalized = (ofProducts - centre * ofD) * inverse;
    const float slope = -gain * inverse * ofNormalized / count;
    dScale[channel] = ofNormalized;
    dBias[channel] = ofD;
    a[channel] = gain;
    b[channel] = slope;
    c[channel] = -gain * ofD / count - slope * centre;
  }
};

}  // namespace course::training
