"""The frontend's nodes that are one backend operation each, and that operation's fields."""

import struct
from dataclasses import dataclass, field
from typing import Any

from course.graphs.cudnn_json import Json, refuse_unknown

# The frontend leaves these out of NVIDIA's enum names.
ENUM_PREFIXES = {
    "pointwiseMode": "CUDNN_POINTWISE_",
    "reductionOp": "CUDNN_REDUCE_TENSOR_",
    "fmode": "CUDNN_NORM_FWD_",
    "paddingMode": "CUDNN_",
}
NUMBERS = (
    *("lowerClip", "upperClip", "lowerClipSlope", "alpha", "softplusBeta", "swishBeta"),
    "paddingValue",
)


def number_in(value: str | float) -> float:
    """The frontend writes an fp32 or narrower number as the hexadecimal digits of an fp32."""
    number: float = (
        struct.unpack(">f", bytes.fromhex(value))[0] if isinstance(value, str) else value
    )
    return float(number)


@dataclass(frozen=True)
class Node:
    kind: str
    ports: dict[str, str]  # from the frontend's names to cuDNN's
    settings: dict[str, str]  # likewise; "" for one that the tensors already tell
    fixed: Json = field(default_factory=dict)

    def translated(self, tag: str, node: Json, ports: Json) -> tuple[str, Json]:
        node = {key: value for key, value in node.items() if value not in (None, [], "NOT_SET")}
        refuse_unknown(node, {"name", *self.settings}, tag)
        refuse_unknown(ports, set(self.ports), tag)
        fields = {self.settings[key]: node[key] for key in node if self.settings.get(key)}
        fields = {key: self._in_cudnns_words(key, value) for key, value in fields.items()}
        names = BACKWARD_PORTS if fields.get("pointwiseMode", "").endswith("_BWD") else self.ports
        if self.kind == "RESAMPLE_FWD":
            fields["nbSpatialDims"] = len(fields["windowDim"])
        return self.kind, self.fixed | fields | {names[port]: key for port, key in ports.items()}

    def _in_cudnns_words(self, key: str, value: Any) -> Any:
        resamples = self.kind == "RESAMPLE_FWD"
        if key in NUMBERS:
            return number_in(value)
        if key == "mode" and self.kind == "RESHAPE":
            return f"CUDNN_RESHAPE_{value}"
        if key == "mode":
            return ("CUDNN_RESAMPLE_" if resamples else "CUDNN_") + value
        if resamples and isinstance(value, list):
            return [[numerator, 1] for numerator in value]  # it prints no denominator
        return ENUM_PREFIXES[key] + value if key in ENUM_PREFIXES else value


def _convolution(kind: str, **ports: str) -> Node:
    settings = {"compute_data_type": "mathPrec", "math_mode": "mode", "stride": "stride"}
    settings |= {"pre_padding": "pad_lower", "post_padding": "pad_upper", "dilation": "dilation"}
    fixed = {"mode": "CUDNN_CROSS_CORRELATION", "alpha": 1.0, "beta": 0.0}
    return Node(f"CONVOLUTION_{kind}", ports, settings, fixed)


NORM_PORTS = {
    **{"X": "X", "Y": "Y", "SCALE": "Scale", "BIAS": "Bias", "EPSILON": "epsilonDesc"},
    **{"MEAN": "Mean", "INV_VARIANCE": "InvVariance", "MOMENTUM": "expavgfactorDesc"},
    **{"PREV_RUNNING_MEAN": "InRunningMean", "PREV_RUNNING_VAR": "InRunningVar"},
    **{"NEXT_RUNNING_MEAN": "OutRunningMean", "NEXT_RUNNING_VAR": "OutRunningVar"},
    **{"DY": "DY", "DX": "DX", "DSCALE": "DScale", "DBIAS": "DBias"},
}


def _norm(mode: str, phase: str = "TRAINING") -> Node:
    fixed = {"mode": f"CUDNN_{mode}_NORM", "fmode": f"CUDNN_NORM_FWD_{phase}"}
    settings = {"compute_data_type": "", "forward_phase": "fmode"}
    return Node("NORM_FORWARD", NORM_PORTS, settings, fixed)


def _norm_backward(mode: str) -> Node:
    fixed = {"mode": f"CUDNN_{mode}_NORM"}
    return Node("NORM_BACKWARD", NORM_PORTS, {"compute_data_type": ""}, fixed)


FINALIZE_PORTS = {
    **{"SUM": "ySum", "SQ_SUM": "ySqSum", "ACCUM_COUNT": "accumCntValTensor"},
    **{"SCALE": "bnScale", "BIAS": "bnBias", "EPSILON": "epsilonValTensor"},
    **{"EQ_SCALE": "bnEqScale", "EQ_BIAS": "bnEqBias", "MOMENTUM": "expAverageFactorValTensor"},
    **{"MEAN": "bnSavedMean", "INV_VARIANCE": "bnSavedInvStd"},
    **{"PREV_RUNNING_MEAN": "bnPrevRunningMean", "PREV_RUNNING_VAR": "bnPrevRunningVar"},
    **{"NEXT_RUNNING_MEAN": "bnUpdatedRunningMean", "NEXT_RUNNING_VAR": "bnUpdatedRunningVar"},
}
WEIGHT_PORTS = {
    **{"X": "xDesc", "DY": "dyDesc", "SCALE": "BNscaleDesc", "MEAN": "BNmeanDesc"},
    **{"INV_VARIANCE": "BNinvstdDesc", "DSCALE": "dGammaDesc", "DBIAS": "dBetaDesc"},
    **{"EQ_SCALE_DY": "eqDyScaleDesc", "EQ_SCALE_X": "eqXScaleDesc", "EQ_BIAS": "eqBiasDesc"},
}
IN_FP32 = {"mathPrec": "CUDNN_DATA_FLOAT"}
BACKWARD_PORTS = {"IN_0": "dY", "IN_1": "X", "OUT_0": "dX"}
NODES = {
    "CONV_FPROP": _convolution("FORWARD", X="X", W="W", Y="Y"),
    "CONV_DGRAD": _convolution("BACKWARD_DATA", DY="dY", W="W", DX="dX"),
    "CONV_WGRAD": _convolution("BACKWARD_FILTER", DY="dY", X="X", DW="dW"),
    "POINTWISE": Node(
        "POINTWISE",
        {"IN_0": "X", "IN_1": "B", "IN_2": "T", "OUT_0": "Y"},
        {
            "compute_data_type": "mathPrec",
            "mode": "pointwiseMode",
            "axis": "axis",
            "relu_lower_clip": "lowerClip",
            "relu_upper_clip": "upperClip",
            "relu_lower_clip_slope": "lowerClipSlope",
            "elu_alpha": "alpha",
            "softplus_beta": "softplusBeta",
            "swish_beta": "swishBeta",
        },
    ),
    "MATMUL": Node(
        "MATMUL",
        {
            "A": "matA",
            "B": "matB",
            "C": "matC",
            "M_override": "mOverride",
            "N_override": "nOverride",
            "K_override": "kOverride",
        },
        {"compute_data_type": "mathPrec", "padding_value": "paddingValue"},
    ),
    "REDUCTION": Node(
        "REDUCTION",
        {"X": "X", "Y": "Y"},
        {
            "compute_data_type": "mathPrec",
            "mode": "reductionOp",
            "is_deterministic": "isDeterministic",
        },
    ),
    "RESHAPE": Node(
        "RESHAPE",
        {"X": "X", "Y": "Y"},
        {"compute_data_type": "", "dim": "", "stride": "", "reshape_mode": "mode"},
    ),
    "RESAMPLE": Node(
        "RESAMPLE_FWD",
        {"X": "X", "Y": "Y", "Index": "Idx"},
        {
            "compute_data_type": "compType",
            "resample_mode": "mode",
            "padding_mode": "paddingMode",
            "window": "windowDim",
            "stride": "stride",
            "pre_padding": "prePad",
            "post_padding": "postPad",
            "generate_index": "",
            "is_inference": "",
        },
        {"nanOpt": "CUDNN_PROPAGATE_NAN"},
    ),
    "BATCHNORM": _norm("BATCH"),
    "BATCHNORM_INFERENCE": _norm("BATCH", "INFERENCE"),
    "LAYER_NORM": _norm("LAYER"),
    "RMS_NORM": _norm("RMS"),
    "INSTANCE_NORM": _norm("INSTANCE"),
    "GENSTATS": Node(
        "GEN_STATS",
        {"X": "X", "SUM": "Sum", "SQ_SUM": "SqSum"},
        {"compute_data_type": "mathPrec"},
        {"mode": "CUDNN_GENSTATS_SUM_SQSUM"},
    ),
    "BN_FINALIZE": Node(
        "BN_FINALIZE_STATISTICS",
        FINALIZE_PORTS,
        {"compute_data_type": ""},
        IN_FP32 | {"mode": "CUDNN_BN_FINALIZE_STATISTICS_TRAINING"},
    ),
    "DBN_WEIGHT": Node("BN_BWD_WEIGHTS", WEIGHT_PORTS, {"compute_data_type": ""}, IN_FP32),
    "DBN": _norm_backward("BATCH"),
    "LAYER_NORM_BPROP": _norm_backward("LAYER"),
    "RMS_NORM_BPROP": _norm_backward("RMS"),
    "INSTANCE_NORM_BPROP": _norm_backward("INSTANCE"),
}
