"""The operations that the general form knows: each field of cuDNN's JSON, with its attribute."""

from dataclasses import dataclass

TENSOR = "BACKEND_DESCRIPTOR"
PER_AXIS = ("pad_lower", "pad_upper", "stride", "dilation", "windowDim", "prePad", "postPad")


@dataclass(frozen=True)
class Field:
    attribute: str  # its short name
    tag: str  # without CUDNN_TYPE_
    in_math: bool = False  # set on the descriptor of the mathematics, not on the operation
    written: bool = False


@dataclass(frozen=True)
class Kind:
    prefix: str  # the attributes are CUDNN_ATTR_OPERATION_<prefix>_<short name>
    fields: dict[str, Field]
    math: str = ""  # the kind of the descriptor of its mathematics
    math_link: str = "DESC"

    def attribute(self, field: Field) -> str:
        return f"{self.math if field.in_math else f'OPERATION_{self.prefix}'}_{field.attribute}"


def reads(**attributes: str) -> dict[str, Field]:
    return {key: Field(name, TENSOR) for key, name in attributes.items()}


def writes(**attributes: str) -> dict[str, Field]:
    return {key: Field(name, TENSOR, written=True) for key, name in attributes.items()}


def own(tag: str, **attributes: str) -> dict[str, Field]:
    return {key: Field(name, tag) for key, name in attributes.items()}


def math(tag: str, **attributes: str) -> dict[str, Field]:
    return {key: Field(name, tag, in_math=True) for key, name in attributes.items()}


def _convolution(prefix: str, tensors: dict[str, Field]) -> Kind:
    fields = (
        math("DATA_TYPE", mathPrec="COMP_TYPE")
        | math("CONVOLUTION_MODE", mode="CONV_MODE")
        | math("INT64", nbDims="SPATIAL_DIMS", pad_lower="PRE_PADDINGS", pad_upper="POST_PADDINGS")
        | math("INT64", stride="FILTER_STRIDES", dilation="DILATIONS")
        | tensors
        | own("FLOAT", alpha="ALPHA", beta="BETA")
    )
    return Kind(f"CONVOLUTION_{prefix}", fields, "CONVOLUTION", "CONV_DESC")


def _resample(prefix: str, tensors: dict[str, Field]) -> Kind:
    fields = (
        math("RESAMPLE_MODE", mode="MODE")
        | math("PADDING_MODE", paddingMode="PADDING_MODE")
        | math("DATA_TYPE", compType="COMP_TYPE")
        | math("NAN_PROPOGATION", nanOpt="NAN_PROPAGATION")
        | math("INT64", nbSpatialDims="SPATIAL_DIMS")
        | math("FRACTION", windowDim="WINDOW_DIMS", stride="STRIDES")
        | math("FRACTION", prePad="PRE_PADDINGS", postPad="POST_PADDINGS")
        | tensors
        | own("DOUBLE", alpha="ALPHA", beta="BETA")
    )
    return Kind(prefix, fields, "RESAMPLE")


POINTWISE = (
    math("POINTWISE_MODE", pointwiseMode="MODE")
    | math("DATA_TYPE", mathPrec="MATH_PREC")
    | math("NAN_PROPOGATION", nanOpt="NAN_PROPAGATION")
    | math("DOUBLE", lowerClip="RELU_LOWER_CLIP", upperClip="RELU_UPPER_CLIP")
    | math("DOUBLE", lowerClipSlope="RELU_LOWER_CLIP_SLOPE", alpha="ELU_ALPHA")
    | math("DOUBLE", softplusBeta="SOFTPLUS_BETA", swishBeta="SWISH_BETA")  # both logged as beta
    | math("INT64", axis="AXIS")
    | reads(X="XDESC", B="BDESC", T="TDESC", dY="DYDESC")
    | writes(Y="YDESC", dX="DXDESC")
    | own("FLOAT", alpha1="ALPHA1", alpha2="ALPHA2")
)
MATMUL = (
    math("DATA_TYPE", mathPrec="COMP_TYPE")
    | math("DOUBLE", paddingValue="PADDING_VALUE")
    | reads(matA="ADESC", matB="BDESC", mOverride="GEMM_M_OVERRIDE_DESC")
    | reads(nOverride="GEMM_N_OVERRIDE_DESC", kOverride="GEMM_K_OVERRIDE_DESC")
    | writes(matC="CDESC")
)
REDUCTION = (
    math("REDUCTION_OPERATOR_TYPE", reductionOp="OPERATOR")
    | math("DATA_TYPE", mathPrec="COMP_TYPE")
    | math("BOOLEAN", isDeterministic="IS_DETERMINISTIC")
    | reads(X="XDESC")
    | writes(Y="YDESC")
)
NORM_FORWARD = (
    own("NORM_MODE", mode="MODE")
    | own("NORM_FWD_PHASE", fmode="PHASE")
    | reads(X="XDESC", Scale="SCALE_DESC", Bias="BIAS_DESC", epsilonDesc="EPSILON_DESC")
    | reads(InRunningMean="INPUT_RUNNING_MEAN_DESC", InRunningVar="INPUT_RUNNING_VAR_DESC")
    | reads(expavgfactorDesc="EXP_AVG_FACTOR_DESC")
    | writes(Y="YDESC", Mean="MEAN_DESC", InvVariance="INV_VARIANCE_DESC")
    | writes(OutRunningMean="OUTPUT_RUNNING_MEAN_DESC", OutRunningVar="OUTPUT_RUNNING_VAR_DESC")
)
NORM_BACKWARD = (
    own("NORM_MODE", mode="MODE")
    | reads(X="XDESC", DY="DYDESC", Scale="SCALE_DESC", epsilonDesc="EPSILON_DESC")
    | reads(Mean="MEAN_DESC", InvVariance="INV_VARIANCE_DESC")
    | writes(DX="DXDESC", DScale="DSCALE_DESC", DBias="DBIAS_DESC")
)
GEN_STATS = (
    own("GENSTATS_MODE", mode="MODE")
    | own("DATA_TYPE", mathPrec="MATH_PREC")
    | reads(X="XDESC")
    | writes(Sum="SUMDESC", SqSum="SQSUMDESC")
)
BN_FINALIZE = (
    own("BN_FINALIZE_STATS_MODE", mode="STATS_MODE")
    | own("DATA_TYPE", mathPrec="MATH_PREC")
    | reads(ySum="Y_SUM_DESC", ySqSum="Y_SQ_SUM_DESC", accumCntValTensor="ACCUM_COUNT_DESC")
    | reads(bnScale="SCALE_DESC", bnBias="BIAS_DESC", epsilonValTensor="EPSILON_DESC")
    | reads(bnPrevRunningMean="PREV_RUNNING_MEAN_DESC", bnPrevRunningVar="PREV_RUNNING_VAR_DESC")
    | reads(expAverageFactorValTensor="EXP_AVERATE_FACTOR_DESC")
    | writes(bnEqScale="EQ_SCALE_DESC", bnEqBias="EQ_BIAS_DESC")
    | writes(bnSavedMean="SAVED_MEAN_DESC", bnSavedInvStd="SAVED_INV_STD_DESC")
    | writes(bnUpdatedRunningMean="UPDATED_RUNNING_MEAN_DESC")
    | writes(bnUpdatedRunningVar="UPDATED_RUNNING_VAR_DESC")
)
BN_BWD_WEIGHTS = (
    own("DATA_TYPE", mathPrec="MATH_PREC")
    | reads(xDesc="X_DESC", dyDesc="DY_DESC", BNscaleDesc="BN_SCALE_DESC")
    | reads(BNmeanDesc="MEAN_DESC", BNinvstdDesc="INVSTD_DESC")
    | writes(dGammaDesc="DBN_SCALE_DESC", dBetaDesc="DBN_BIAS_DESC")
    | writes(eqDyScaleDesc="EQ_DY_SCALE_DESC", eqXScaleDesc="EQ_X_SCALE_DESC", eqBiasDesc="EQ_BIAS")
)
RNG = (
    math("RNG_DISTRIBUTION", distribution="DISTRIBUTION")
    | math("DOUBLE", bernoulli_dist_probability="BERNOULLI_DIST_PROBABILITY")
    | reads(seedTensor="SEED", offset="OFFSET_DESC")
    | writes(Y="YDESC")
)
SDPA = (
    reads(Q="QDESC", K="KDESC", V="VDESC", scale="SCALEDESC")
    | reads(seqLenQ="SEQ_LEN_QDESC", seqLenKV="SEQ_LEN_KVDESC", blockMask="BLOCK_MASK_DESC")
    | reads(pageTableK="PAGE_TABLE_KDESC", pageTableV="PAGE_TABLE_VDESC")
    | writes(O="ODESC", stats="STATSDESC")
)
PAGED_LOAD = reads(
    container="CONTAINER_DESC", sequence="SEQUENCE_DESC", pageTable="PAGE_TABLE_DESC"
) | writes(Y="YDESC")
GROUPED_MATMUL = (
    own("MOE_GROUPED_MATMUL_MODE", mode="MODE")
    | own("DATA_TYPE", mathPrec="MATH_PREC")
    | reads(token="TOKEN_DESC", weight="WEIGHT_DESC", firstTokenOffset="FIRST_TOKEN_OFFSET_DESC")
    | reads(tokenIndex="TOKEN_INDEX_DESC", tokenKs="TOKEN_KS_DESC")
    | writes(output="OUTPUT_DESC")
    | own("INT32", topK="TOP_K")
)
DEQUANTIZE = (
    reads(X="XDESC", scale="SCALE_DESC")
    | writes(Y="YDESC")
    | own("DATA_TYPE", mathPrec="MATH_PREC")
    | own("INT32", block_size="BLOCK_SIZE")
)

# By the middle of CUDNN_BACKEND_OPERATION_<kind>_DESCRIPTOR.
KINDS = {
    "CONVOLUTION_FORWARD": _convolution("FORWARD", reads(X="X", W="W") | writes(Y="Y")),
    "CONVOLUTION_BACKWARD_DATA": _convolution("BWD_DATA", reads(dY="DY", W="W") | writes(dX="DX")),
    "CONVOLUTION_BACKWARD_FILTER": _convolution(
        "BWD_FILTER", reads(X="X", dY="DY") | writes(dW="DW")
    ),
    "POINTWISE": Kind("POINTWISE", POINTWISE, "POINTWISE", "PW_DESCRIPTOR"),
    "MATMUL": Kind("MATMUL", MATMUL, "MATMUL"),
    "REDUCTION": Kind("REDUCTION", REDUCTION, "REDUCTION"),
    "RESHAPE": Kind("RESHAPE", reads(X="XDESC") | writes(Y="YDESC")),
    "RESAMPLE_FWD": _resample("RESAMPLE_FWD", reads(X="XDESC") | writes(Y="YDESC", Idx="IDXDESC")),
    "RESAMPLE_BWD": _resample(
        "RESAMPLE_BWD",
        reads(dY="DYDESC", X="XDESC", Y="YDESC", Idx="IDXDESC") | writes(dX="DXDESC"),
    ),
    "NORM_FORWARD": Kind("NORM_FWD", NORM_FORWARD),
    "NORM_BACKWARD": Kind("NORM_BWD", NORM_BACKWARD),
    "GEN_STATS": Kind("GENSTATS", GEN_STATS),
    "BN_FINALIZE_STATISTICS": Kind("BN_FINALIZE", BN_FINALIZE),
    "BN_BWD_WEIGHTS": Kind("BN_BWD_WEIGHTS", BN_BWD_WEIGHTS),
    "RNG": Kind("RNG", RNG, "RNG"),
    "SDPA_FWD": Kind("SDPA_FWD", SDPA),
    "PAGED_CACHE_LOAD": Kind("PAGED_CACHE_LOAD", PAGED_LOAD),
    "MOE_GROUPED_MATMUL": Kind("MOE_GROUPED_MATMUL", GROUPED_MATMUL),
    "BLOCK_SCALE_DEQUANTIZE": Kind("BLOCK_SCALE_DEQUANTIZE", DEQUANTIZE),
}
