// How far a whole result is from the truth, for tables that compare precisions.
#pragma once

#include "../run/lesson.h"

namespace course {

// ‖result − truth‖ / ‖truth‖, over the outputs that `truth` has.
double relativeError(const Array& result, const Expected& truth);

// The same in percent, as a cell of a table; a dash if nothing ran.
std::string percentOff(const Lesson& lesson, const Array& result, const Expected& truth);

// max |value|
double amaxOf(const Array& values);

}  // namespace course

#ifndef COURSE_COMPILED
#include "relative_error-inl.h"
#endif
