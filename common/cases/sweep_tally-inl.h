// The definitions for sweep_tally.h.
#pragma once

#include "../cudnn/core/inline.h"
#include "sweep_tally.h"

namespace course {

COURSE_INLINE int64_t soleSweepFlag(Flags& flags) {
  const int64_t count = flags.integer("sweep", 0, 0, 10'000, "check this many random problems");
  if (count > 0 && flags.givenCount() > 1 + size_t(flags.has("gpu"))) {
    throw Invalid("--sweep draws its own shapes, types and layouts, so takes no other flag");
  }
  return count;
}

COURSE_INLINE void SweepTally::attempt(const std::string& flags, cudnnDataType_t type,
                                       const std::function<void()>& run) {
  drawn_.push_back(flags);
  if (type == CUDNN_DATA_BFLOAT16 && lesson_->gpu().capability() < kAmpere) {
    ++skipped_;
    return;
  }
  problem_ = {};
  try {
    run();
  } catch (const NeedsOtherCudnn&) {
    throw;
  } catch (const NoEngine& refusal) {
    ++refused_;
    std::printf("refused: %s: %s\n", flags.c_str(),
                shortened(oneLine(refusal.what()), 140).c_str());
  } catch (const CudaError&) {  // the context may be lost, and every later problem with it
    std::printf("failed: %s: a CUDA error ends the sweep\n", flags.c_str());
    throw;
  } catch (const std::runtime_error& error) {
    lesson_->require(false, flags + " runs (" + shortened(oneLine(error.what()), 300) + ")");
  }
  worstRatio_ = std::max(worstRatio_, problem_.worstRatio);
  if (problem_.failed) {
    std::printf("failed: %s: worst error/tolerance %.3f\n", flags.c_str(), problem_.worstRatio);
  }
}

COURSE_INLINE DeviceTensor SweepTally::input(const std::string& name, cudnnDataType_t type,
                                             const Layout& layout, const Array& values) const {
  DeviceTensor tensor = lesson_->output(name, type, layout);
  tensor.write(values);
  return tensor;
}

COURSE_INLINE Checked SweepTally::check(const std::string& name, const DeviceTensor& output,
                                        Expected expected) {
  Checked checked =
      lesson_->checkQuietly(name + " of " + drawn_.back(), output, std::move(expected));
  ++outputs_;
  problem_.failed |= checked.judged() && !checked.comparison.held();
  problem_.worstRatio = std::max(problem_.worstRatio, checked.comparison.worstRatio);
  return checked;
}

COURSE_INLINE void SweepTally::finish() const {
  std::printf("input sweep: %zu problems, checksum %08x\n", drawn_.size(),
              crc32(joined(drawn_, " ")));
  if (skipped_ > 0) std::printf("skipped %zu problems: bf16 needs Ampere\n", skipped_);
  const std::string found =
      lesson_->hasResults()
          ? formatted("%zu outputs checked, worst error/tolerance %.3f", outputs_, worstRatio_)
          : formatted("%zu outputs planned", outputs_);
  const size_t attempted = drawn_.size() - skipped_;
  std::printf("sweep: %zu problems; %s; %zu refused\n", attempted, found.c_str(), refused_);
  if (outputs_ == 0 && refused_ == attempted) throw NoEngine("the sweep ran no problem");
}

}  // namespace course
