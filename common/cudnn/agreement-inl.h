// The definitions for agreement.h.
#pragma once

#include <random>

#include "agreement.h"
#include "core/inline.h"
#include "core/number_type.h"

namespace course {
namespace agreement {

using Bytes = std::vector<std::byte>;
using Contents = std::map<int64_t, Bytes>;  // by UID

inline bool canBeMadeUp(const TensorForm& tensor) {
  const bool isIndex = tensor.type == CUDNN_DATA_INT32 || tensor.type == CUDNN_DATA_INT64;
  const bool isKnown = std::ranges::count(numberTypes(), tensor.type, &NumberType::id) > 0;
  return tensor.isVirtual || (isKnown && (!isIndex || tensor.byValue));
}

// Numbers in [-1, 1], or small whole ones. A scalar is 1.
inline Bytes madeUp(const TensorForm& tensor) {
  constexpr size_t kPeriod = 65'521;  // a prime, so that no two rows are alike
  const NumberType& type = numberType(tensor.type);
  std::minstd_rand generator(uint32_t(tensor.uid));
  std::uniform_real_distribution<double> unit(-1, 1);
  const double radius = type.roundoff == 0 ? 4 : 1;

  Bytes bytes(size_t(tensor.layout.span() * type.bytes));
  const size_t drawn = std::min(bytes.size(), kPeriod * type.bytes);
  for (size_t at = 0; at < drawn; at += type.bytes)
    type.store(tensor.byValue ? 1 : radius * unit(generator), &bytes[at]);
  for (size_t at = drawn; at < bytes.size(); ++at) bytes[at] = bytes[at - drawn];
  return bytes;
}

// What the graph's outputs hold after one run.
inline Contents resultsOf(const Target& target, const Plan& plan) {
  const GraphForm& graph = plan.config.reading->graph;
  Contents contents;
  std::map<int64_t, std::shared_ptr<void>> memory;
  std::vector<Binding> bindings;
  for (const auto& [uid, tensor] : graph.tensors) {
    if (tensor.isVirtual) continue;
    Bytes& bytes = contents[uid] = madeUp(tensor);
    if (tensor.inMemory()) {
      memory[uid] = deviceMemory(std::ssize(bytes));
      COURSE_CHECK(cudaMemcpy(memory[uid].get(), bytes.data(), bytes.size(), cudaMemcpyDefault));
    }
    bindings.push_back({uid, tensor.byValue ? bytes.data() : memory[uid].get()});
  }
  COURSE_CHECK(cudaDeviceSynchronize());  // the handle's stream need not wait for the copies
  const ReadyPlan ready = makeReady(plan, bindings);
  ready.execute(target.handle());
  COURSE_CHECK(cudaDeviceSynchronize());

  std::erase_if(contents, [&](const auto& entry) {
    return graph.writerOf(graph.tensors.at(entry.first)) == nullptr;
  });
  for (auto& [uid, bytes] : contents)
    COURSE_CHECK(cudaMemcpy(bytes.data(), memory[uid].get(), bytes.size(), cudaMemcpyDefault));
  return contents;
}

inline std::vector<double> numbersIn(const Bytes& bytes, const NumberType& type) {
  std::vector<double> numbers;
  for (size_t at = 0; at < bytes.size(); at += type.bytes) numbers.push_back(type.load(&bytes[at]));
  return numbers;
}

}  // namespace agreement

COURSE_INLINE bool nearlyEqual(const std::vector<double>& ours, const std::vector<double>& trusted,
                               cudnnDataType_t type) {
  double difference = 0, norm = 0;
  for (size_t i = 0; i < trusted.size(); ++i) {
    if (!std::isfinite(trusted[i])) continue;
    difference += (ours[i] - trusted[i]) * (ours[i] - trusted[i]);
    norm += trusted[i] * trusted[i];
  }
  return std::sqrt(difference) <= 2 * (0x1p-9 + numberType(type).roundoff) * std::sqrt(norm);
}

COURSE_INLINE bool agreeOnMadeUpInputs(const Target& target, const Plan& plan,
                                       const Plan& trusted) {
  if (plan.descriptor.raw() == trusted.descriptor.raw()) return true;
  const GraphForm& graph = trusted.config.reading->graph;
  const auto isMadeUp = [](const auto& entry) { return agreement::canBeMadeUp(entry.second); };
  if (!target.handle() || !std::ranges::all_of(graph.tensors, isMadeUp)) return false;
  try {
    const agreement::Contents ours = agreement::resultsOf(target, plan);
    const agreement::Contents theirs = agreement::resultsOf(target, trusted);
    return !theirs.empty() && std::ranges::all_of(theirs, [&](const auto& entry) {
      const auto& [uid, bytes] = entry;
      const NumberType& type = numberType(graph.tensors.at(uid).type);
      return nearlyEqual(agreement::numbersIn(ours.at(uid), type),
                         agreement::numbersIn(bytes, type), type.id);
    });
  } catch (const CudaError& error) {
    if (error.status != cudaErrorMemoryAllocation) throw;
    return false;
  }
}

}  // namespace course
