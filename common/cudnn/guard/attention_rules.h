// What fused attention needs of a graph, where cuDNN would decline it without a readable reason.
// What it would take and get wrong is in the table of faults. Lesson 17's --edges shows both.
#pragma once

#include "attention_form.h"
#include "platform.h"

namespace course {

// Throws NoEngine with the rule that is broken, or NeedsOtherCudnn if another release lifts it.
void requireAttentionRules(const AttentionForm& attention, const CardAndRelease& platform);

}  // namespace course

#ifndef COURSE_COMPILED
#include "attention_rules-inl.h"
#endif
