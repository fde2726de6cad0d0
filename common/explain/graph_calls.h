// A graph that was read from a log or a model, as the backend calls that describe it.
// scripts/course/graphs/call_file.py writes the file, with one of these on each line:
//
//   create TYPE                 a descriptor; they are numbered from 0
//   set NAME TAG COUNT BYTES    on the newest descriptor; the bytes are in hexadecimal
//   link NAME NUMBER...         likewise, for other descriptors
//   finalize
//   operation NUMBER            one of the graph's operations
//   input UID SIZE              memory to bind, with its size in bytes; likewise output
//   scalar UID BYTES            passed by value
#pragma once

#include "../cudnn/step.h"
#include "problem_tensors.h"

namespace course {

using TensorsByUid = std::map<int64_t, Descriptor>;

struct CalledGraph {
  TensorsByUid tensors;
  Step step{"the calls"};  // with its operations and scalars, and no memory yet
};

// Throws CudnnError if cuDNN refuses a call.
CalledGraph makeCalls(const std::string& file);

// Each as plain bytes: what they hold is the business of whoever wrote the file.
ProblemTensors memoryOfCalls(const std::string& file);

}  // namespace course

#ifndef COURSE_COMPILED
#include "graph_calls-inl.h"
#endif
