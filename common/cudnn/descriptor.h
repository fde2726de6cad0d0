// The descriptor wrapper that lesson 02 writes out: set, get and finalize are one backend call
// each. This copy knows more attribute types, and its errors name the caller's line. It also
// remembers what was set on it, since cuDNN cannot be asked what a graph holds.
#pragma once

#include <cstring>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "core/status.h"

namespace course {

// The tag that cuDNN wants beside a value of type T. There is none for int or size_t, so the
// compiler stops a 4-byte value where cuDNN would read 8.
template <class T>
inline constexpr std::optional<cudnnBackendAttributeType_t> typeTag = std::nullopt;

#define COURSE_TYPE_TAG(Type, tag) \
  template <>                      \
  inline constexpr std::optional<cudnnBackendAttributeType_t> typeTag<Type> = tag
COURSE_TYPE_TAG(bool, CUDNN_TYPE_BOOLEAN);
COURSE_TYPE_TAG(char, CUDNN_TYPE_CHAR);
COURSE_TYPE_TAG(int64_t, CUDNN_TYPE_INT64);
COURSE_TYPE_TAG(float, CUDNN_TYPE_FLOAT);
COURSE_TYPE_TAG(double, CUDNN_TYPE_DOUBLE);
COURSE_TYPE_TAG(void*, CUDNN_TYPE_VOID_PTR);
COURSE_TYPE_TAG(cudnnHandle_t, CUDNN_TYPE_HANDLE);
COURSE_TYPE_TAG(cudnnDataType_t, CUDNN_TYPE_DATA_TYPE);
COURSE_TYPE_TAG(cudnnConvolutionMode_t, CUDNN_TYPE_CONVOLUTION_MODE);
COURSE_TYPE_TAG(cudnnPointwiseMode_t, CUDNN_TYPE_POINTWISE_MODE);
COURSE_TYPE_TAG(cudnnReduceTensorOp_t, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE);
COURSE_TYPE_TAG(cudnnResampleMode_t, CUDNN_TYPE_RESAMPLE_MODE);
COURSE_TYPE_TAG(cudnnPaddingMode_t, CUDNN_TYPE_PADDING_MODE);
COURSE_TYPE_TAG(cudnnNanPropagation_t, CUDNN_TYPE_NAN_PROPOGATION);  // NVIDIA's spelling
COURSE_TYPE_TAG(cudnnFraction_t, CUDNN_TYPE_FRACTION);
COURSE_TYPE_TAG(cudnnBackendNormMode_t, CUDNN_TYPE_NORM_MODE);
COURSE_TYPE_TAG(cudnnBackendNormFwdPhase_t, CUDNN_TYPE_NORM_FWD_PHASE);
COURSE_TYPE_TAG(cudnnGenStatsMode_t, CUDNN_TYPE_GENSTATS_MODE);
COURSE_TYPE_TAG(cudnnBnFinalizeStatsMode_t, CUDNN_TYPE_BN_FINALIZE_STATS_MODE);
COURSE_TYPE_TAG(cudnnBackendHeurMode_t, CUDNN_TYPE_HEUR_MODE);
COURSE_TYPE_TAG(cudnnBackendKnobType_t, CUDNN_TYPE_KNOB_TYPE);
COURSE_TYPE_TAG(cudnnBackendNumericalNote_t, CUDNN_TYPE_NUMERICAL_NOTE);
COURSE_TYPE_TAG(cudnnBackendBehaviorNote_t, CUDNN_TYPE_BEHAVIOR_NOTE);
COURSE_TYPE_TAG(cudnnRngDistribution_t, CUDNN_TYPE_RNG_DISTRIBUTION);
COURSE_TYPE_TAG(cudnnBackendTensorReordering_t, CUDNN_TYPE_TENSOR_REORDERING_MODE);
#if CUDNN_VERSION >= 91500
COURSE_TYPE_TAG(cudnnMoeGroupedMatmulMode_t, CUDNN_TYPE_MOE_GROUPED_MATMUL_MODE);
#endif

enum class Int32 : int32_t {};  // for the few attributes that do take 4 bytes
COURSE_TYPE_TAG(Int32, CUDNN_TYPE_INT32);
#undef COURSE_TYPE_TAG

template <class T>
concept AttributeValue = (typeTag<T>.has_value());

// Copies share one cudnnBackendDescriptor_t, which lives as long as any copy of it, or any
// descriptor that refers to it.
class Descriptor {
 public:
  using Name = cudnnBackendAttributeName_t;

  // An attribute as it was set: plain values, or else other descriptors.
  struct Setting {
    cudnnBackendAttributeType_t tag;
    std::string bytes;
    std::vector<Descriptor> linked = {};

    template <class T>
    std::vector<T> as() const {
      std::vector<T> values(bytes.size() / sizeof(T));
      std::memcpy(values.data(), bytes.data(), values.size() * sizeof(T));
      return values;
    }
  };

  explicit Descriptor(cudnnBackendDescriptorType_t type, CallSite site = CallSite::here())
      : type_(type) {
    cudnnBackendDescriptor_t created = nullptr;
    checkStatus(cudnnBackendCreateDescriptor(type, &created), "cudnnBackendCreateDescriptor", site);
    state_->owned.reset(created);
  }

  cudnnBackendDescriptor_t raw() const { return state_->owned.get(); }
  cudnnBackendDescriptorType_t type() const { return type_; }
  bool used() const { return state_->used; }  // as the value of another descriptor's attribute

  const std::map<Name, Setting>& settings() const { return state_->settings; }

  // This descriptor if it has that type, or else one that it was made from.
  std::optional<Descriptor> trace(cudnnBackendDescriptorType_t type) const {
    if (type_ == type) return *this;
    for (const auto& [name, setting] : settings()) {
      for (const Descriptor& other : setting.linked) {
        if (auto found = other.trace(type)) return found;
      }
    }
    return state_->filledBy ? state_->filledBy->trace(type) : std::nullopt;
  }

  template <AttributeValue T>
  void set(Name name, T value, CallSite site = CallSite::here()) {
    setBytes(name, *typeTag<T>, 1, bytesOf(&value, 1), site);
  }

  template <AttributeValue T>
  void set(Name name, const std::vector<T>& values, CallSite site = CallSite::here()) {
    setBytes(name, *typeTag<T>, values.size(), bytesOf(values.data(), values.size()), site);
  }

  void set(Name name, const std::string& text, CallSite site = CallSite::here()) {
    setBytes(name, CUDNN_TYPE_CHAR, text.size(), text, site);
  }

  // For values whose type is known only at run time.
  void setBytes(Name name, cudnnBackendAttributeType_t tag, size_t count, std::string bytes,
                CallSite site = CallSite::here()) {
    setRaw(name, tag, count, bytes.data(), site);
    state_->settings.insert_or_assign(name, Setting{tag, std::move(bytes)});
  }

  void set(Name name, const std::vector<Descriptor>& others, CallSite site = CallSite::here()) {
    setRaw(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, others.size(), rawOf(others).data(), site);
    state_->settings.insert_or_assign(name, Setting{CUDNN_TYPE_BACKEND_DESCRIPTOR, "", others});
    for (const Descriptor& other : others) other.state_->used = true;
  }

  void set(Name name, const Descriptor& other, CallSite site = CallSite::here()) {
    set(name, std::vector{other}, site);
  }

  void finalize(CallSite site = CallSite::here()) {
    checkStatus(cudnnBackendFinalize(raw()), "cudnnBackendFinalize", site);
  }

  template <AttributeValue T>
  T get(Name name, CallSite site = CallSite::here()) const {
    T value{};
    getRaw(name, *typeTag<T>, 1, &value, site);
    return value;
  }

  // Up to `room` values.
  template <AttributeValue T>
  std::vector<T> get(Name name, size_t room, CallSite site = CallSite::here()) const {
    std::vector<T> values(room);
    values.resize(getRaw(name, *typeTag<T>, room, values.data(), site));
    return values;
  }

  // Up to `room` descriptors. cuDNN does not create them: it fills in empty ones of the right type.
  std::vector<Descriptor> get(Name name, cudnnBackendDescriptorType_t type, size_t room,
                              CallSite site = CallSite::here()) const {
    std::vector<Descriptor> results;
    const auto self = std::make_shared<const Descriptor>(*this);
    for (size_t i = 0; i < room; ++i) results.emplace_back(type, site).state_->filledBy = self;
    const size_t filled =
        getRaw(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, room, rawOf(results).data(), site);
    while (results.size() > filled) results.pop_back();
    return results;
  }

  // How much room a get needs. It may then return fewer.
  size_t count(Name name, cudnnBackendAttributeType_t type,
               CallSite site = CallSite::here()) const {
    return getRaw(name, type, 0, nullptr, site);
  }

 private:
  struct State {
    // These two hold what cuDNN's descriptor refers to, so they come first and are destroyed last.
    std::map<Name, Setting> settings;
    std::shared_ptr<const Descriptor> filledBy;
    std::unique_ptr<void, Release<cudnnBackendDestroyDescriptor>> owned;
    bool used = false;
  };

  template <class T>
  static std::string bytesOf(const T* values, size_t count) {
    return {reinterpret_cast<const char*>(values), reinterpret_cast<const char*>(values + count)};
  }

  static std::vector<cudnnBackendDescriptor_t> rawOf(const std::vector<Descriptor>& descriptors) {
    std::vector<cudnnBackendDescriptor_t> raws;
    raws.reserve(descriptors.size());
    for (const Descriptor& descriptor : descriptors) raws.push_back(descriptor.raw());
    return raws;
  }

  void setRaw(Name name, cudnnBackendAttributeType_t type, size_t count, const void* values,
              CallSite site) const {
    checkStatus(cudnnBackendSetAttribute(raw(), name, type, int64_t(count), values),
                "cudnnBackendSetAttribute", site);
  }

  size_t getRaw(Name name, cudnnBackendAttributeType_t type, size_t room, void* values,
                CallSite site) const {
    int64_t count = 0;
    checkStatus(cudnnBackendGetAttribute(raw(), name, type, int64_t(room), &count, values),
                "cudnnBackendGetAttribute", site);
    return size_t(count);
  }

  cudnnBackendDescriptorType_t type_;
  std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace course
