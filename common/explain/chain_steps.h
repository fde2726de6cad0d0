// The steps of a chain: every pointwise mode of cuDNN, under the names that people give it.
#pragma once

#include <cudnn.h>

#include <optional>
#include <string>
#include <vector>

namespace course {

// An index into kStepForms. Only those with a derived bound have a name.
enum class ChainStep { kBias, kResidual, kScale, kRelu, kSigmoid, kTanh, kGelu };

// What a step reads, beside the value that comes down the chain.
enum class Reads {
  kNothing,
  kPerChannel,
  kTensor,
  kScalar,
  kMask,
  kTensorAndMask,
  kForwardInput,  // the chain's value is then the gradient
};

// The number that `name=number` sets.
struct StepParameter {
  cudnnBackendAttributeName_t attribute;
  double usual;
};

struct StepForm {
  std::vector<std::string> spellings;  // the first is the one that is printed
  cudnnPointwiseMode_t mode;
  Reads reads = Reads::kNothing;
  std::optional<StepParameter> parameter = {};

  bool isLogical() const {
    return CUDNN_POINTWISE_LOGICAL_AND <= mode && mode <= CUDNN_POINTWISE_LOGICAL_NOT;
  }
  bool isComparison() const {
    return CUDNN_POINTWISE_CMP_EQ <= mode && mode <= CUDNN_POINTWISE_CMP_LE;
  }
};

inline constexpr StepParameter kLeak = {CUDNN_ATTR_POINTWISE_RELU_LOWER_CLIP_SLOPE, 0.01};
inline constexpr StepParameter kCeiling = {CUDNN_ATTR_POINTWISE_RELU_UPPER_CLIP, 6};
inline constexpr StepParameter kEluAlpha = {CUDNN_ATTR_POINTWISE_ELU_ALPHA, 1};
inline constexpr StepParameter kSoftplusBeta = {CUDNN_ATTR_POINTWISE_SOFTPLUS_BETA, 1};
inline constexpr StepParameter kSwishBeta = {CUDNN_ATTR_POINTWISE_SWISH_BETA, 1};
inline constexpr StepParameter kIndexAxis = {CUDNN_ATTR_POINTWISE_AXIS, 1};

inline const std::vector<StepForm> kStepForms = {
    {{"bias"}, CUDNN_POINTWISE_ADD, Reads::kPerChannel},
    {{"residual", "add"}, CUDNN_POINTWISE_ADD, Reads::kTensor},
    {{"scale", "mul"}, CUDNN_POINTWISE_MUL, Reads::kScalar},
    {{"relu"}, CUDNN_POINTWISE_RELU_FWD},
    {{"sigmoid"}, CUDNN_POINTWISE_SIGMOID_FWD},
    {{"tanh"}, CUDNN_POINTWISE_TANH_FWD},
    {{"gelu"}, CUDNN_POINTWISE_GELU_FWD},

    {{"gelu_tanh", "gelu_approx_tanh", "gelu_new"}, CUDNN_POINTWISE_GELU_APPROX_TANH_FWD},
    {{"leaky_relu", "leakyrelu"}, CUDNN_POINTWISE_RELU_FWD, Reads::kNothing, kLeak},
    {{"relu6", "clipped_relu"}, CUDNN_POINTWISE_RELU_FWD, Reads::kNothing, kCeiling},
    {{"elu"}, CUDNN_POINTWISE_ELU_FWD, Reads::kNothing, kEluAlpha},
    {{"softplus"}, CUDNN_POINTWISE_SOFTPLUS_FWD, Reads::kNothing, kSoftplusBeta},
    {{"silu", "swish"}, CUDNN_POINTWISE_SWISH_FWD, Reads::kNothing, kSwishBeta},

    {{"abs"}, CUDNN_POINTWISE_ABS},
    {{"ceil"}, CUDNN_POINTWISE_CEIL},
    {{"cos"}, CUDNN_POINTWISE_COS},
    {{"erf"}, CUDNN_POINTWISE_ERF},
    {{"exp"}, CUDNN_POINTWISE_EXP},
    {{"floor"}, CUDNN_POINTWISE_FLOOR},
    {{"identity", "cast"}, CUDNN_POINTWISE_IDENTITY},
    {{"log"}, CUDNN_POINTWISE_LOG},
    {{"neg", "negative"}, CUDNN_POINTWISE_NEG},
    {{"reciprocal"}, CUDNN_POINTWISE_RECIPROCAL},
    {{"rsqrt"}, CUDNN_POINTWISE_RSQRT},
    {{"sin"}, CUDNN_POINTWISE_SIN},
    {{"sqrt"}, CUDNN_POINTWISE_SQRT},
    {{"tan"}, CUDNN_POINTWISE_TAN},
    {{"gen_index", "index"}, CUDNN_POINTWISE_GEN_INDEX, Reads::kNothing, kIndexAxis},

    {{"channel_scale"}, CUDNN_POINTWISE_MUL, Reads::kPerChannel},
    {{"multiply", "gate"}, CUDNN_POINTWISE_MUL, Reads::kTensor},
    {{"sub", "subtract"}, CUDNN_POINTWISE_SUB, Reads::kTensor},
    {{"div", "divide"}, CUDNN_POINTWISE_DIV, Reads::kTensor},
    {{"max", "maximum"}, CUDNN_POINTWISE_MAX, Reads::kTensor},
    {{"min", "minimum"}, CUDNN_POINTWISE_MIN, Reads::kTensor},
    {{"mod", "fmod"}, CUDNN_POINTWISE_MOD, Reads::kTensor},
    {{"pow"}, CUDNN_POINTWISE_POW, Reads::kTensor},
    {{"atan2"}, CUDNN_POINTWISE_ATAN2, Reads::kTensor},
    {{"add_square"}, CUDNN_POINTWISE_ADD_SQUARE, Reads::kTensor},

    {{"eq", "cmp_eq"}, CUDNN_POINTWISE_CMP_EQ, Reads::kTensor},
    {{"ne", "neq", "cmp_neq"}, CUDNN_POINTWISE_CMP_NEQ, Reads::kTensor},
    {{"gt", "cmp_gt"}, CUDNN_POINTWISE_CMP_GT, Reads::kTensor},
    {{"ge", "cmp_ge"}, CUDNN_POINTWISE_CMP_GE, Reads::kTensor},
    {{"lt", "cmp_lt"}, CUDNN_POINTWISE_CMP_LT, Reads::kTensor},
    {{"le", "cmp_le"}, CUDNN_POINTWISE_CMP_LE, Reads::kTensor},
    {{"and", "logical_and"}, CUDNN_POINTWISE_LOGICAL_AND, Reads::kMask},
    {{"or", "logical_or"}, CUDNN_POINTWISE_LOGICAL_OR, Reads::kMask},
    {{"not", "logical_not"}, CUDNN_POINTWISE_LOGICAL_NOT},
    {{"where", "select", "binary_select"}, CUDNN_POINTWISE_BINARY_SELECT, Reads::kTensorAndMask},

    {{"relu_bwd"}, CUDNN_POINTWISE_RELU_BWD, Reads::kForwardInput},
    {{"sigmoid_bwd"}, CUDNN_POINTWISE_SIGMOID_BWD, Reads::kForwardInput},
    {{"tanh_bwd"}, CUDNN_POINTWISE_TANH_BWD, Reads::kForwardInput},
    {{"gelu_bwd"}, CUDNN_POINTWISE_GELU_BWD, Reads::kForwardInput},
    {{"gelu_tanh_bwd", "gelu_approx_tanh_bwd"},
     CUDNN_POINTWISE_GELU_APPROX_TANH_BWD,
     Reads::kForwardInput},
    {{"leaky_relu_bwd"}, CUDNN_POINTWISE_RELU_BWD, Reads::kForwardInput, kLeak},
    {{"relu6_bwd"}, CUDNN_POINTWISE_RELU_BWD, Reads::kForwardInput, kCeiling},
    {{"elu_bwd"}, CUDNN_POINTWISE_ELU_BWD, Reads::kForwardInput, kEluAlpha},
    {{"softplus_bwd"}, CUDNN_POINTWISE_SOFTPLUS_BWD, Reads::kForwardInput, kSoftplusBeta},
    {{"silu_bwd", "swish_bwd"}, CUDNN_POINTWISE_SWISH_BWD, Reads::kForwardInput, kSwishBeta}};

inline const StepForm& formOf(ChainStep step) { return kStepForms.at(size_t(step)); }

}  // namespace course
