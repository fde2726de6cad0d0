"""Pointwise operations."""

from collections.abc import Callable

import torch
from torch import Tensor

from course.replay.graph import Operation, ReplayError, Settings, replays

UNARY: dict[str, Callable[[Tensor], Tensor]] = {
    "IDENTITY": torch.clone,
    "SIGMOID_FWD": torch.sigmoid,
    "TANH_FWD": torch.tanh,
    "GELU_FWD": torch.nn.functional.gelu,
    "GELU_APPROX_TANH_FWD": lambda x: torch.nn.functional.gelu(x, approximate="tanh"),
    "ABS": torch.abs,
    "CEIL": torch.ceil,
    "COS": torch.cos,
    "ERF": torch.erf,
    "EXP": torch.exp,
    "FLOOR": torch.floor,
    "LOG": torch.log,
    "NEG": torch.neg,
    "RECIPROCAL": torch.reciprocal,
    "RSQRT": torch.rsqrt,
    "SIN": torch.sin,
    "SQRT": torch.sqrt,
    "TAN": torch.tan,
    "LOGICAL_NOT": torch.logical_not,
}
BINARY: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "ADD": torch.add,
    "SUB": torch.sub,
    "MUL": torch.mul,
    "DIV": torch.div,
    "ADD_SQUARE": lambda x, b: x + b * b,
    "MOD": torch.fmod,
    "POW": torch.pow,
    "ATAN2": torch.atan2,
    "MAX": torch.maximum,
    "MIN": torch.minimum,
    "CMP_EQ": torch.eq,
    "CMP_NEQ": torch.ne,
    "CMP_GT": torch.gt,
    "CMP_GE": torch.ge,
    "CMP_LT": torch.lt,
    "CMP_LE": torch.le,
    "LOGICAL_AND": torch.logical_and,
    "LOGICAL_OR": torch.logical_or,
}


def _unary(mode: str, math: Settings) -> Callable[[Tensor], Tensor] | None:
    """Reads only the mode's own parameters, so that one set on another mode is refused."""
    if mode == "RELU_FWD":
        math.ignore_default("NAN_PROPAGATION", "CUDNN_PROPAGATE_NAN")
        lower, slope = math.one("RELU_LOWER_CLIP", 0.0), math.one("RELU_LOWER_CLIP_SLOPE", 0.0)
        upper = math.one("RELU_UPPER_CLIP", torch.inf)
        if not slope:  # 0 times -inf would be NaN
            return lambda x: torch.nn.functional.hardtanh(x, lower, upper)
        return lambda x: torch.where(x <= lower, lower + slope * (x - lower), x).clamp(max=upper)
    if mode == "ELU_FWD":
        alpha = math.one("ELU_ALPHA", 1.0)
        return lambda x: torch.where(x > 0, x, alpha * torch.expm1(x.clamp(max=0)))
    if mode == "SOFTPLUS_FWD":
        beta = math.one("SOFTPLUS_BETA", 1.0)
        return lambda x: torch.logaddexp(beta * x, x.new_zeros(())) / beta
    if mode == "SWISH_FWD":
        beta = math.one("SWISH_BETA", 1.0)
        return lambda x: x * torch.sigmoid(beta * x)
    return UNARY.get(mode)


@replays("POINTWISE", outputs=("YDESC", "DXDESC"))
def pointwise(operation: Operation) -> dict[str, Tensor]:
    math = operation.child("PW_DESCRIPTOR")
    mode = math.one("MODE").removeprefix("CUDNN_POINTWISE_")
    counts = mode == "GEN_INDEX" and math.one("MATH_PREC", "") == "CUDNN_DATA_INT32"
    if not counts:
        operation.computes_in(math, "MATH_PREC")
    x = operation.one("ALPHA1", 1.0) * operation.tensor("XDESC")
    operation.ignore_default("ALPHA2", 1.0)
    if mode.endswith("_BWD") and (forward := _unary(mode.replace("_BWD", "_FWD"), math)):
        x.requires_grad_()
        return {"DXDESC": torch.autograd.grad(forward(x), x, operation.tensor("DYDESC"))[0]}
    if mode == "GEN_INDEX":
        axis = math.one("AXIS")
        index = torch.arange(x.shape[axis], dtype=x.dtype)
        return {"YDESC": index.view(-1, *[1] * (x.dim() - axis - 1)).expand_as(x)}
    if mode == "BINARY_SELECT":
        return {"YDESC": x.where(operation.tensor("TDESC") != 0, operation.tensor("BDESC"))}
    if function := _unary(mode, math):
        return {"YDESC": function(x)}
    if mode in BINARY:
        return {"YDESC": BINARY[mode](x, operation.one("ALPHA2", 1.0) * operation.tensor("BDESC"))}
    raise ReplayError(f"the replay does not know CUDNN_POINTWISE_{mode}")
