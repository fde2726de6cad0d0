// The definitions for attention_rules.h.
#pragma once

#include "../core/inline.h"
#include "attention_rules.h"

namespace course {
namespace attention_rules {

// cuDNN states none of these rules in its API, so each refusal says who does.
inline constexpr const char* kOwner = " (a rule of NVIDIA's frontend)";

inline void require(bool held, const std::string& rule) {
  if (!held) throw NoEngine(rule + kOwner);
}

inline void requireOfVersion(bool held, const std::string& rule) {
  if (!held) throw NeedsOtherCudnn(rule + kOwner);
}

inline void requireShape(const AttentionForm& attention) {
  const AttentionShape& shape = attention.shape;
  require(shape.dim % 8 == 0, "the head dimension must be a multiple of 8");
  require(attention.valueDim % 8 == 0, "V's head dimension must be a multiple of 8");
  require(shape.heads % shape.kvHeads == 0, "the heads of K and V must divide those of Q");
  const bool banded = shape.causal == Causal::kBottomRight || attention.windowed;
  require(!banded || attention.padded || shape.queries <= shape.keys,
          "a window or a bottom-right mask needs at least as many keys as queries");
  if (!attention.bias) return;
  require(attention.bias->type != CUDNN_DATA_BOOLEAN,
          "a bias is added, so true would mean +1: convert the mask to 0 and -inf");
}

inline void requireFp8(const AttentionShape& shape, const CardAndRelease& platform) {
  require(platform.major() >= 9, "fp8 attention needs Hopper (compute capability 9.0) or newer");
  requireOfVersion(platform.version != 91000, "fp8 attention is broken in cuDNN 9.10.0");
  require(shape.dim % 16 == 0, "in fp8, the head dimension must be a multiple of 16");
  require(shape.dim <= (platform.major() < 10 ? 256 : 128),
          "in fp8, the head dimension ends at 256 on Hopper, and 128 on Blackwell");
  require(shape.causal != Causal::kBottomRight || platform.major() >= 10,
          "in fp8, a bottom-right mask needs Blackwell");
}

// What cuDNN 9.9.0 and older lack.
inline void requireUpTo99(const AttentionForm& attention, const CardAndRelease& platform) {
  const auto needsNewer = [](bool asked, const std::string& what) {
    requireOfVersion(!asked, what + " needs cuDNN 9.10.2 or newer");
  };
  const AttentionShape& shape = attention.shape;
  const int major = platform.major();
  const bool oneQuery = shape.queries == 1, wide = shape.dim > 128;
  needsNewer(major == 8 && wide, "on this card, a head dimension past 128");
  needsNewer(major == 9 && shape.dim > 256, "on this card, a head dimension past 256");
  needsNewer(major == 10 && wide && (platform.version < 90900 || oneQuery),
             "on this card, a head dimension past 128");
  needsNewer(oneQuery && shape.causal != Causal::kNone, "one query with a causal mask");
  needsNewer(major == 9 && attention.windowed && shape.causal == Causal::kBottomRight &&
                 shape.queries == shape.keys,
             "on this card, a bottom-right window over as many keys as queries");
  needsNewer(attention.windowed && attention.bias, "a window with a bias");
  needsNewer(attention.paged && wide, "a paged cache with a head dimension past 128");
  needsNewer(attention.q().ragged, "a batch of packed sequences");
}

inline void requireBackward(const AttentionForm& attention, const CardAndRelease& platform) {
  const AttentionShape& shape = attention.shape;
  const bool b200 = platform.major() == 10;
  const bool takesWide = platform.major() == 9 || (b200 && platform.version >= 92300);
  const bool takesLatent = b200 && platform.version >= 91100;
  const bool latent = shape.dim == 192 && attention.valueDim == 128;  // DeepSeek's heads
  require(
      std::max(shape.dim, attention.valueDim) <= (takesWide ? 256 : 128) || (latent && takesLatent),
      "a head dimension past 128 needs Hopper, or a B200 with cuDNN 9.23, and neither goes past "
      "256; from 9.11 on, a B200 also takes 192 with a V of 128");
  requireOfVersion(attention.accumulates || !b200 || platform.version >= 91800,
                   "on this card, a deterministic dQ needs cuDNN 9.18 or newer");
}

}  // namespace attention_rules

COURSE_INLINE void requireAttentionRules(const AttentionForm& attention,
                                         const CardAndRelease& platform) {
  using namespace attention_rules;
  if (attention.inFp8()) {
    requireFp8(attention.shape, platform);
    return requireShape(attention);
  }
  require(platform.major() >= 8, "fused attention needs Ampere (compute capability 8.0) or newer");
  require(attention.q().type == CUDNN_DATA_HALF || attention.q().type == CUDNN_DATA_BFLOAT16,
          "fused attention takes fp16 or bf16");
  requireShape(attention);
  requireOfVersion(
      platform.version != 91000 && platform.version != 91001,
      "attention has known bugs in cuDNN 9.10.0 and 9.10.1, and needs 9.10.2 or newer");
  if (platform.version <= 90900) requireUpTo99(attention, platform);
  requireOfVersion(!attention.q().ragged || platform.major() >= 9 || platform.version >= 91801,
                   "before Hopper, packed sequences need cuDNN 9.18.1 or newer");
  if (attention.backward) requireBackward(attention, platform);
}

}  // namespace course
