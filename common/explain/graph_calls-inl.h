// The definitions for graph_calls.h.
#pragma once

#include <sstream>

#include "../cudnn/core/inline.h"
#include "../support/files.h"
#include "graph_calls.h"

namespace course {

template <class Value>
Value nextWord(std::istream& line) {
  Value value{};
  if (!(line >> value)) throw Invalid("--calls: a line is cut short");
  return value;
}

inline std::vector<uint8_t> nextBytes(std::istream& line) {
  const auto digits = nextWord<std::string>(line);
  std::vector<uint8_t> bytes;
  for (size_t i = 0; i < digits.size(); i += 2)
    bytes.push_back(uint8_t(std::stoi(digits.substr(i, 2), nullptr, 16)));
  return bytes;
}

// A scalar of any type: cuDNN reads as many bytes of it as the type has.
inline uint64_t nextBits(std::istream& line) {
  const std::vector<uint8_t> bytes = nextBytes(line);
  uint64_t bits = 0;
  if (bytes.size() > sizeof bits) throw Invalid("--calls: a scalar has more than 8 bytes");
  std::memcpy(&bits, bytes.data(), bytes.size());
  return bits;
}

inline void makeCall(const std::string& verb, std::istream& line, std::vector<Descriptor>& made) {
  if (verb == "create") made.emplace_back(cudnnBackendDescriptorType_t(nextWord<int>(line)));
  Descriptor& newest = made.at(made.size() - 1);
  if (verb == "finalize") newest.finalize();
  if (verb == "set") {
    const auto name = Descriptor::Name(nextWord<int>(line));
    const auto tag = cudnnBackendAttributeType_t(nextWord<int>(line));
    const auto count = nextWord<size_t>(line);
    const std::vector<uint8_t> bytes = nextBytes(line);
    newest.setBytes(name, tag, count, {bytes.begin(), bytes.end()});
  }
  if (verb == "link") {
    const auto name = Descriptor::Name(nextWord<int>(line));
    std::vector<Descriptor> others;
    for (size_t number = 0; line >> number;) others.push_back(made.at(number));
    newest.set(name, others);
  }
}

COURSE_INLINE CalledGraph makeCalls(const std::string& file) {
  CalledGraph graph;
  std::vector<Descriptor> made;
  std::istringstream lines(readFile(file));
  for (std::string text; std::getline(lines, text);) {
    std::istringstream line(text);
    const auto verb = nextWord<std::string>(line);
    if (verb == "operation") {
      graph.step.add(made.at(nextWord<size_t>(line)));
    } else if (verb == "scalar") {
      const auto uid = nextWord<int64_t>(line);
      graph.step.add(Scalar(uid, nextBits(line)));
    } else {
      makeCall(verb, line, made);
    }
  }
  for (const Descriptor& descriptor : made) {
    if (descriptor.type() == CUDNN_BACKEND_TENSOR_DESCRIPTOR)
      graph.tensors.emplace(uidOf(descriptor), descriptor);
  }
  return graph;
}

COURSE_INLINE ProblemTensors memoryOfCalls(const std::string& file) {
  ProblemTensors tensors;
  std::istringstream lines(readFile(file));
  for (std::string text; std::getline(lines, text);) {
    std::istringstream line(text);
    const auto verb = nextWord<std::string>(line);
    if (verb != "input" && verb != "output") continue;
    const auto uid = nextWord<int64_t>(line), bytes = nextWord<int64_t>(line);
    const TensorSpec spec = {"tensor " + std::to_string(uid), uid, CUDNN_DATA_INT8,
                             packed({bytes})};
    (verb == "input" ? tensors.inputs : tensors.outputs).push_back(spec);
  }
  return tensors;
}

}  // namespace course
