// How fused attention's memory grows with the length: lesson 16's side experiment.
#pragma once

#include "../cudnn/graph.h"
#include "../cudnn/knobs.h"
#include "../cudnn/scalar.h"
#include "../cudnn/sdpa.h"
#include "../run/lesson.h"
#include "../support/table.h"

namespace course {

// A configuration knows its workspace, so nothing is compiled or allocated here.
void showAttentionMemory(Lesson& lesson, const Target& target);

}  // namespace course

#ifndef COURSE_COMPILED
#include "attention_memory-inl.h"
#endif
