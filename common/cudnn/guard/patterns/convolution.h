// The patterns of convolutions and their gradients.
#pragma once

#include "forms.h"

namespace course::patterns {

inline constexpr auto kForward = CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR;
inline constexpr auto kDataGradient = CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR;
inline constexpr auto kWeightGradient =
    CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR;

inline const OperationForm* convolutionIn(const GraphForm& graph) {
  const auto found = std::ranges::find_if(graph.operations, &OperationForm::isConvolution);
  return found == graph.operations.end() ? nullptr : &*found;
}

inline const TensorForm& filterOf(const OperationForm& convolution) {
  return convolution[convolution.has("W") ? "W" : "dW"];
}

// A graph of one convolution has a list of engines, and so indices, of its own.
template <cudnnBackendDescriptorType_t kKind>
bool lone(const GraphReading& reading) {
  return reading.graph.operations.size() == 1 && reading.graph.operations[0].kind == kKind;
}

template <cudnnBackendDescriptorType_t kKind>
bool loneIn16Bits(const GraphReading& reading) {
  return lone<kKind>(reading) && has16Bits(reading.graph.operations[0].outputs.begin()->second);
}

template <cudnnBackendDescriptorType_t kKind>
bool unequallyPadded(const GraphReading& reading) {
  const OperationForm* convolution = first(reading.graph, kKind);
  return convolution && convolution->sizes("pad_lower") != convolution->sizes("pad_upper");
}

inline bool dataGradientIn3d(const GraphReading& reading) {
  const OperationForm* gradient = first(reading.graph, kDataGradient);
  return gradient && (*gradient)["dX"].rank() == 5;
}

inline bool underAlignedWeightGradient(const GraphReading& reading) {
  return lone<kWeightGradient>(reading) && any_of(inMemory(reading.graph), isUnderAligned);
}

inline int64_t groupsOf(const OperationForm& convolution) {
  const TensorForm& x = convolution[convolution.has("X") ? "X" : "dX"];
  return x.dims()[1] / filterOf(convolution).dims()[1];
}

inline bool weightGradientInOddGroups(const GraphReading& reading) {
  const OperationForm* gradient = first(reading.graph, kWeightGradient);
  return gradient && groupsOf(*gradient) > 1 && groupsOf(*gradient) % 4 != 0;
}

inline bool fusedWithNarrowGroups(const GraphReading& reading) {
  const OperationForm* convolution = convolutionIn(reading.graph);
  if (!convolution || reading.graph.operations.size() == 1) return false;
  const Dims& filter = filterOf(*convolution).dims();
  const int64_t groups = groupsOf(*convolution);
  return groups > 1 && (filter[1] % 16 != 0 || filter[0] / groups % 16 != 0);
}

inline bool filterWithTwoUnitStrides(const GraphReading& reading) {
  const OperationForm* convolution = convolutionIn(reading.graph);
  if (!convolution) return false;
  const TensorForm& filter = filterOf(*convolution);
  const Dims& strides = filter.layout.strides;
  return filter.dims()[1] > 1 && strides[1] == 1 && strides.back() == 1 &&
         !liesAs(filter, packed(filter.dims()));
}

inline bool isOnWeights(const GraphForm& graph, const Part& part) {
  const OperationForm* gradient = first(graph, kWeightGradient);
  return gradient && follows(graph, *part.operation, *gradient);
}

inline bool isReadRightly(const GraphForm& graph, const Part& operand) {
  return isOnWeights(graph, operand) ? operand.is({"111", "K11", "KCS"})
                                     : operand.is({"111", "1K1", "N1S", "NKS"});
}

inline bool broadcastOnConvolution(const GraphReading& reading) {
  const GraphForm& graph = reading.graph;
  return convolutionIn(graph) && any_of(pointwiseOperands(graph), [&](const Part& operand) {
           return !isReadRightly(graph, operand);
         });
}

inline bool channelBroadcastOnConvolution(const GraphReading& reading) {
  const GraphForm& graph = reading.graph;
  return convolutionIn(graph) && any_of(pointwiseOperands(graph), [&](const Part& operand) {
           return !isReadRightly(graph, operand) && operand.tensor.dims()[1] > 1;
         });
}

inline bool reductionOfWeights(const GraphReading& reading) {
  return any_of(reductionResults(reading.graph), [&](const Part& result) {
    return isOnWeights(reading.graph, result) && !result.is({"111", "K11", "1CS", "KCS"});
  });
}

// Those of its tensors in memory that have more than one number for each channel or pixel.
inline std::vector<TensorForm> imagesAndFilters(const GraphForm& graph) {
  const OperationForm* convolution = convolutionIn(graph);
  if (!convolution) return {};
  std::vector<Dims> sizes = {convolution->outputs.begin()->second.dims()};
  for (const TensorForm& factor : convolution->factors()) sizes.push_back(factor.dims());
  std::vector<TensorForm> found = inMemory(graph);
  std::erase_if(found, [&](const auto& each) { return !std::ranges::count(sizes, each.dims()); });
  return found;
}

// cuDNN reads the strides of an image's axes of size 1, too.
inline bool hasNhwcStrides(const TensorForm& image) {
  const Dims &strides = image.layout.strides, wanted = nhwc(image.dims()).strides;
  return liesAs(image, nhwc(image.dims())) &&
         std::equal(strides.begin() + 2, strides.end(), wanted.begin() + 2);
}

// As a slice of a wider or larger channels-last image has.
inline bool hasNhwcOrder(const TensorForm& image) {
  const Dims& strides = image.layout.strides;
  return strides[1] == 1 && strides.back() >= image.dims()[1] && strides[0] >= strides[2] &&
         std::is_sorted(strides.begin() + 2, strides.end(), std::greater()) &&
         !repeatsElements(image);
}

inline bool convolutionNotInNhwc(const GraphReading& reading) {
  const std::vector<TensorForm> tensors = imagesAndFilters(reading.graph);
  if (tensors.empty()) return false;
  const OperationForm& convolution = *convolutionIn(reading.graph);
  const auto isPacked = [](const TensorForm& each) { return liesAs(each, packed(each.dims())); };
  if (lone<kForward>(reading) && has16Bits(convolution["X"]) && all_of(tensors, isPacked)) {
    const Dims& y = convolution["Y"].dims();
    return elementCount(y) == y[0] * y[1];  // with one pixel, y would pass for channels last
  }
  return !all_of(tensors, [&](const TensorForm& each) {
    if (!convolution.has("W")) return hasNhwcStrides(each);
    if (each.uid == convolution["W"].uid) return liesAs(each, nhwc(each.dims()));
    const bool isInput = each.uid == convolution[convolution.has("X") ? "X" : "dY"].uid;
    return hasNhwcStrides(each) || (isInput && hasNhwcOrder(each));
  });
}

inline bool prologueNotInNhwc(const GraphReading& reading) {
  return convolutionNotInNhwc(reading) &&
         any_of(convolutionIn(reading.graph)->factors(), &TensorForm::isVirtual);
}

inline bool prologueWithGaps(const GraphReading& reading) {
  const OperationForm* convolution = convolutionIn(reading.graph);
  return convolution && any_of(convolution->factors(), &TensorForm::isVirtual) &&
         any_of(imagesAndFilters(reading.graph), hasGaps);
}

inline bool underAlignedConvolution(const GraphReading& reading) {
  return any_of(imagesAndFilters(reading.graph), isUnderAligned);
}

inline bool fusedGradient(const GraphReading& reading) {
  const GraphForm& graph = reading.graph;
  return graph.operations.size() > 1 && convolutionIn(graph) && !first(graph, kForward);
}

inline bool convolutionWithTanh(const GraphReading& reading) {
  const auto isTanh = [](const OperationForm& each) { return each.is(CUDNN_POINTWISE_TANH_FWD); };
  return first(reading.graph, kForward) && any_of(reading.graph.operations, isTanh);
}

}  // namespace course::patterns
